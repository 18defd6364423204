/*
 * Pillow's result follows from three facts: a triangle filter that widens when shrinking, weights
 * with 22 fractional bits, and rounding to bytes after the horizontal pass.
 *
 * Both passes blend vectors of eight pixels. The vertical one finds them side by side, and the
 * horizontal one first turns eight rows into columns.
 */
#include "data/images/resize.h"

#include <math.h>

enum { FRACTION_BITS = 22, LANES = 8 };

typedef uint32_t pixels __attribute__((vector_size(LANES * sizeof(uint32_t)), aligned(4)));

/* For each output position: its first source position, and then its weights. All have as many,
 * padded with zeros, since a loop whose length varies is mispredicted at every pixel. */
struct taps {
    int32_t *all;
    int length;
    int count, first, end; /* output positions; the source positions that they use */
};

static double triangle(int position, double centre, double reach)
{
    const double height = 1 - fabs((position - centre + 0.5) * (1 / reach));
    return MAX(height, 0);
}

struct filter {
    double centre;
    int low, high;
};

static struct filter filter_at(int position, double scale, double reach, int source)
{
    const double centre = (position + 0.5) * scale;
    return (struct filter){centre, MAX((int)(centre - reach + 0.5), 0),
                           MIN((int)(centre + reach + 0.5), source)};
}

static int32_t *tap_at(const struct taps *taps, int index)
{
    return taps->all + (ptrdiff_t)index * (taps->length + 1);
}

static struct taps make_taps(struct buffer *buffer, int source, int64_t resized, int first,
                             int count)
{
    const double scale = (double)source / (double)resized, reach = fmax(scale, 1);
    struct taps taps = {.count = count, .first = filter_at(first, scale, reach, source).low};
    for (int i = 0; i < count; i++) {
        const struct filter filter = filter_at(first + i, scale, reach, source);
        taps.length = MAX(taps.length, filter.high - filter.low);
        taps.end = filter.high;
    }
    const size_t bytes = (size_t)count * (size_t)(taps.length + 1) * sizeof *taps.all;
    taps.all = memset(buffer_reserve(buffer, bytes), 0, bytes);
    for (int i = 0; i < count; i++) {
        const struct filter filter = filter_at(first + i, scale, reach, source);
        const int start = MIN(filter.low, taps.end - taps.length);
        int32_t *tap = tap_at(&taps, i);
        double total = 0;
        for (int at = filter.low; at < filter.high; at++)
            total += triangle(at, filter.centre, reach);
        for (int at = filter.low; at < filter.high; at++)
            tap[1 + at - start] =
                (int32_t)(0.5 + triangle(at, filter.centre, reach) / total * (1 << FRACTION_BITS));
        tap[0] = start - taps.first;
    }
    return taps;
}

/* Weights are never negative and sum to one, so nothing needs clipping. */
static inline __attribute__((always_inline)) void
blend(const int32_t *tap, int length, const pixels *source, ptrdiff_t stride, pixels *to)
{
    pixels red = (pixels){0} + (1U << (FRACTION_BITS - 1)), green = red, blue = red;
    source += tap[0] * stride;
    for (int i = 1; i <= length; i++, source += stride) {
        const uint32_t weight = (uint32_t)tap[i];
        red += (*source & 0xff) * weight;
        green += (*source >> 8 & 0xff) * weight;
        blue += (*source >> 16 & 0xff) * weight;
    }
    *to = red >> FRACTION_BITS | green >> FRACTION_BITS << 8 | blue >> FRACTION_BITS << 16;
}

/* The loader picks a clone before ThreadSanitizer has started, which it does not survive. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_ISA __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_ISA
#endif

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (pixels){__VA_ARGS__})
#endif

/* Reads eight rows of eight pixels at from[i] + `at`, and writes their transpose. */
static inline __attribute__((always_inline)) void
transpose(const uint32_t *const *from, ptrdiff_t at, pixels *to, ptrdiff_t stride)
{
    pixels pairs[LANES], quads[LANES];
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 2) {
        const pixels a = *(const pixels *)(from[i] + at), b = *(const pixels *)(from[i + 1] + at);
        pairs[i] = SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 2) {
        const int first = (i & 4) + (i & 2) / 2;
        const pixels a = pairs[first], b = pairs[first + 2];
        quads[i] = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
        quads[i + 1] = SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < LANES / 2; i++) {
        const pixels a = quads[i], b = quads[i + 4];
        to[i * stride] = SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
        to[(i + 4) * stride] = SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

/* `to` has room for a whole number of vectors, both ways. */
FOR_EACH_ISA static void resize_across(struct image source, const struct taps *taps,
                                       pixels *columns, struct image to)
{
    for (int top = 0; top < source.height; top += LANES) {
        const uint32_t *rows[LANES];
        for (int i = 0; i < LANES; i++)
            rows[i] = source.pixels + MIN(top + i, source.height - 1) * source.stride;
        int x = 0;
        for (; x + LANES <= source.width; x += LANES)
            transpose(rows, x, columns + x, 1);
        for (; x < source.width; x++)
            for (int i = 0; i < LANES; i++)
                columns[x][i] = rows[i][x];

        for (x = 0; x < taps->count; x += LANES) {
            pixels block[LANES];
            for (int i = 0; i < LANES; i++) {
                blend(tap_at(taps, MIN(x + i, taps->count - 1)), taps->length, columns, 1,
                      &block[i]);
                rows[i] = (const uint32_t *)&block[i];
            }
            transpose(rows, 0, (pixels *)(to.pixels + top * to.stride + x), to.stride / LANES);
        }
    }
}

FOR_EACH_ISA static void resize_down(struct image source, const struct taps *taps, struct image to)
{
    for (int y = 0; y < taps->count; y++)
        for (int x = 0; x < to.width; x += LANES)
            blend(tap_at(taps, y), taps->length, (const pixels *)(source.pixels + x),
                  source.stride / LANES, (pixels *)(to.pixels + y * to.stride + x));
}

struct image resize(struct resizer *resizer, struct image source, int64_t width, int64_t height,
                    struct box window)
{
    if (width == source.width && height == source.height)
        return image_part(source, window);
    const struct taps across =
        make_taps(&resizer->taps[0], source.width, width, window.left, window.width);
    const struct taps down =
        make_taps(&resizer->taps[1], source.height, height, window.top, window.height);
    const struct image used =
        image_part(source, (struct box){across.first, down.first, across.end - across.first,
                                        down.end - down.first});

    const int padded = (int)round_up(window.width, LANES);
    const struct image between =
        image_in(&resizer->across, padded, (int)round_up(used.height, LANES));
    const struct image result = image_in(&resizer->result, padded, window.height);
    resize_across(used, &across,
                  buffer_reserve(&resizer->columns, (size_t)used.width * sizeof(pixels)), between);
    resize_down(between, &down, result);
    return image_part(result, (struct box){0, 0, window.width, window.height});
}

void resizer_release(struct resizer *resizer)
{
    struct buffer *all[] = {&resizer->taps[0], &resizer->taps[1], &resizer->columns,
                            &resizer->across, &resizer->result};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        buffer_release(all[i]);
}
