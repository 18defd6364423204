#include "numbers.h"

#include "doubles.h"

#include <math.h>
#include <string.h>

enum { PANEL_ROWS = 256, PANEL_COLUMNS = 32 };

union word {
    float value;
    uint32_t bits;
};

size_t format_bytes(enum format format)
{
    return format == FORMAT_BOOL ? 1 : format == FORMAT_BF16 || format == FORMAT_F16 ? 2 : 4;
}

/* To the nearest, and ties to even. */
static float without_low_bits(float value, int count)
{
    union word word = {value};
    word.bits = (word.bits + (1U << (count - 1)) - 1 + (word.bits >> count & 1)) >> count << count;
    return isnan(value) ? NAN : word.value;
}

static float nearest_half(float value)
{
    if (fabsf(value) < 0x1p-14F)
        return rintf(value * 0x1p24F) * 0x1p-24F;
    value = without_low_bits(value, 13);
    return fabsf(value) > 65504 ? copysignf(INFINITY, value) : value;
}

static float nearest(enum format format, float value)
{
    switch (format) {
    case FORMAT_TF32:
        return without_low_bits(value, 13);
    case FORMAT_BF16:
        return without_low_bits(value, 16);
    case FORMAT_F16:
        return nearest_half(value);
    case FORMAT_I32:
        return rintf(value);
    case FORMAT_BOOL:
        return (float)(value != 0);
    default:
        return value;
    }
}

/* The two exponents differ by 112, and the fractions by 13 bits. */
static float from_half(uint16_t half)
{
    union word word = {.bits = (half & 0x8000U) << 16 | (half & 0x7fffU) << 13};
    if ((half & 0x7c00) == 0x7c00)
        word.bits |= 0x7f800000;
    return word.value * 0x1p112F;
}

static uint16_t to_half(float rounded)
{
    const union word word = {rounded * 0x1p-112F};
    return (uint16_t)((word.bits >> 16 & 0x8000) | (word.bits >> 13 & 0x7fff));
}

static float load(enum format format, const void *memory, int64_t index)
{
    switch (format) {
    case FORMAT_BF16:
        return (union word){.bits = (uint32_t)((const uint16_t *)memory)[index] << 16}.value;
    case FORMAT_F16:
        return from_half(((const uint16_t *)memory)[index]);
    case FORMAT_I32:
        return (float)((const int32_t *)memory)[index];
    case FORMAT_BOOL:
        return ((const uint8_t *)memory)[index];
    default:
        return ((const float *)memory)[index];
    }
}

static void store(enum format format, void *memory, int64_t index, float rounded)
{
    if (format == FORMAT_BF16)
        ((uint16_t *)memory)[index] = (uint16_t)((union word){rounded}.bits >> 16);
    else if (format == FORMAT_F16)
        ((uint16_t *)memory)[index] = to_half(rounded);
    else if (format == FORMAT_I32)
        ((int32_t *)memory)[index] = (int32_t)lrintf(rounded);
    else if (format == FORMAT_BOOL)
        ((uint8_t *)memory)[index] = rounded != 0;
    else
        ((float *)memory)[index] = rounded;
}

void numbers_load(enum format format, const void *memory, int64_t stride, float *values,
                  int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = load(format, memory, i * stride);
}

void numbers_store(enum format format, void *memory, int64_t stride, const float *values,
                   int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        store(format, memory, i * stride, nearest(format, values[i]));
}

void numbers_round(enum format format, float *values, int64_t count)
{
    for (int64_t i = 0; i < count && format != FORMAT_F32; i++)
        values[i] = nearest(format, values[i]);
}

float *numbers_allocate(int64_t count)
{
    return double_allocate((size_t)count * sizeof(float));
}

static struct matrix from(struct matrix matrix, int64_t row, int64_t column)
{
    matrix.at += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

/* With a fixed width, a row's sums stay in vector registers. */
static void add_panel(struct matrix sum, struct matrix left, struct matrix right, int64_t m,
                      int64_t n, int64_t k)
{
    typedef float four __attribute__((vector_size(4 * sizeof(float))));
    union row {
        four vectors[PANEL_COLUMNS / 4];
        float at[PANEL_COLUMNS];
    } panel[PANEL_ROWS];
    memset(panel, 0, (size_t)k * sizeof *panel);
    for (int64_t inner = 0; inner < k; inner++)
        for (int64_t column = 0; column < n; column++)
            panel[inner].at[column] = *from(right, inner, column).at;
    for (int64_t row = 0; row < m; row++) {
        union row sums = {0};
        for (int64_t inner = 0; inner < k; inner++)
            for (int i = 0; i < PANEL_COLUMNS / 4; i++)
                sums.vectors[i] += *from(left, row, inner).at * panel[inner].vectors[i];
        for (int64_t column = 0; column < n; column++)
            *from(sum, row, column).at += sums.at[column];
    }
}

void add_product(struct matrix sum, struct matrix left, struct matrix right, int64_t m, int64_t n,
                 int64_t k)
{
    for (int64_t column = 0; column < n; column += PANEL_COLUMNS)
        for (int64_t inner = 0; inner < k; inner += PANEL_ROWS)
            add_panel(from(sum, 0, column), from(left, 0, inner), from(right, inner, column), m,
                      n - column < PANEL_COLUMNS ? n - column : PANEL_COLUMNS,
                      k - inner < PANEL_ROWS ? k - inner : PANEL_ROWS);
}
