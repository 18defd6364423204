/* Pools and their gradients. Lanes are channels; gradients gather, so threads never collide. */
#include "backend/cpu/simd/epilogue.h"
#include "backend/cpu/sweep.h"

/* The pixels along one axis of the other image that a pixel is tied to. */
struct reach {
    int first, end;
    int origin; /* of a forward window, which may lie in the padding */
    int length; /* of a forward window, padding included */
};

/* For each output coordinate its window, and for each input coordinate the outputs that read it. */
struct reaches {
    struct reach *windows[2], *readers[2];
    struct reach storage[];
};

static bool prepare_pool(struct kernel *kernel)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, kernel->call);
    const struct window *w = &pool->window;
    const size_t count =
        (size_t)w->in[0] + (size_t)w->in[1] + (size_t)w->out[0] + (size_t)w->out[1];
    struct reaches *reaches = xcalloc(1, sizeof *reaches + count * sizeof(struct reach));
    kernel->state = reaches;
    struct reach *next = reaches->storage;
    for (int axis = 0; axis < 2; axis++) {
        struct reach *windows = reaches->windows[axis] = next;
        struct reach *readers = reaches->readers[axis] = next + w->out[axis];
        next = readers + w->in[axis];
        for (int at = 0; at < w->out[axis]; at++) {
            const struct pool_span span = pool_span_of(pool, axis, at);
            windows[at] = (struct reach){(int)span.first, (int)span.end,
                                         at * w->stride[axis] - w->pad[axis], (int)span.length};
            for (int64_t i = span.first; i < span.end; i++) {
                readers[i].first = readers[i].end ? readers[i].first : at;
                readers[i].end = at + 1;
            }
        }
    }
    return true;
}

/* One pixel of the result, and the rectangle of the other image that it is made from. */
struct pixel {
    const struct reaches *reaches;
    struct grid_point point;
    struct reach rows, columns;
    int64_t channels, row_stride, image, target;
    int kernel_width;
    const element *source;
    uint8_t *winners;
    element *out;
    struct epilogue epilogue;
};

#define FOR_RECTANGLE(pixel, i, j)                                                                 \
    for (int i = (pixel)->rows.first; i < (pixel)->rows.end; i++)                                  \
        for (int j = (pixel)->columns.first; j < (pixel)->columns.end; j++)

INLINE int64_t source_at(const struct pixel *p, int i, int j, int64_t channel)
{
    return p->image + i * p->row_stride + j * p->channels + channel;
}

typedef void pixel_function(const struct pixel *, int64_t channel, int64_t n);

INLINE void for_my_pixels(const struct kernel *kernel, const struct operands *operands,
                          bool backward, pixel_function *compute)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, kernel->call);
    const int *size = backward ? pool->window.in : pool->window.out;
    const int *other = backward ? pool->window.out : pool->window.in;
    /* A global pool has one pixel for each sample, so spare threads divide the channels. */
    const int64_t pixels = shape_rows(&kernel->call->out[0]), thread = omp_get_thread_num();
    const int64_t threads = omp_get_num_threads(), teams = MAX(MIN(pixels, threads), 1);
    const int64_t team = MAX(threads / teams, 1);
    if (thread >= teams * team)
        return;
    const struct span mine = span_part(pixels, 1, thread / team, teams);
    const struct span channels = span_part(pool->channels, LINE, thread % team, team);
    struct pixel p = {
        .reaches = kernel->state,
        .point = grid_point_at(size, mine.first),
        .channels = pool->channels,
        .row_stride = (int64_t)other[1] * pool->channels,
        .kernel_width = pool->window.kernel[1],
        .source = operands->in[0],
        .winners = backward ? operands->in[1] : operands->out[1],
        .out = operands->out[0],
        .epilogue = epilogue_of(kernel->call, operands),
    };
    struct reach *const *ties = backward ? p.reaches->readers : p.reaches->windows;
    for (int64_t index = mine.first; index < mine.end; index++) {
        p.rows = ties[0][p.point.row];
        p.columns = ties[1][p.point.column];
        p.image = p.row_stride * other[0] * p.point.sample;
        p.target = index * p.channels;
        FOR_VECTORS(channel, n, channels.first, channels.end, compute(&p, channel, n););
        grid_point_advance(&p.point, size);
    }
}

INLINE void max_pixel(const struct pixel *p, int64_t channel, int64_t n)
{
    const int first_tap = -p->rows.origin * p->kernel_width - p->columns.origin;
    vec best = splat(-INFINITY);
    ivec winner = (ivec){0} + (first_tap + p->rows.first * p->kernel_width + p->columns.first);
    FOR_RECTANGLE (p, i, j) {
        const vec value = load_n(p->source + source_at(p, i, j, channel), n);
        const ivec wins = (value > best) | (value != value); // NOLINT(misc-redundant-expression)
        best = choose(wins, value, best);
        winner = (wins & (first_tap + i * p->kernel_width + j)) | (~wins & winner);
    }
    store_n(p->out + p->target + channel, best, n);
    store_bytes_n(p->winners + p->target + channel, winner, n);
}

INLINE void max_gradient_pixel(const struct pixel *p, int64_t channel, int64_t n)
{
    vec sum = {0};
    FOR_RECTANGLE (p, i, j) {
        const int tap = (p->point.row - p->reaches->windows[0][i].origin) * p->kernel_width +
                        p->point.column - p->reaches->windows[1][j].origin;
        const int64_t at = source_at(p, i, j, channel);
        sum += zero_where(load_bytes_n(p->winners + at, n) != tap, load_n(p->source + at, n));
    }
    finish_and_store(p->epilogue, p->out, p->target + channel, sum, n);
}

INLINE void average_pixel(const struct pixel *p, int64_t channel, int64_t n)
{
    vec sum = {0};
    FOR_RECTANGLE (p, i, j)
        sum += load_n(p->source + source_at(p, i, j, channel), n);
    store_n(p->out + p->target + channel, sum / (float)(p->rows.length * p->columns.length), n);
}

INLINE void average_gradient_pixel(const struct pixel *p, int64_t channel, int64_t n)
{
    vec sum = {0};
    FOR_RECTANGLE (p, i, j) {
        const int area = p->reaches->windows[0][i].length * p->reaches->windows[1][j].length;
        sum += load_n(p->source + source_at(p, i, j, channel), n) / (float)area;
    }
    finish_and_store(p->epilogue, p->out, p->target + channel, sum, n);
}

static void run_max(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    for_my_pixels(kernel, operands, false, max_pixel);
}

static void run_max_gradient(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    for_my_pixels(kernel, operands, true, max_gradient_pixel);
}

static void run_average(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    for_my_pixels(kernel, operands, false, average_pixel);
}

static void run_average_gradient(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    for_my_pixels(kernel, operands, true, average_gradient_pixel);
}

VECTOR_KERNEL(max_pool, op_max_pool, "vector", .prepare = prepare_pool, .run = run_max);
VECTOR_KERNEL(max_pool_grad, op_max_pool_grad, "vector", .prepare = prepare_pool,
              .run = run_max_gradient);
VECTOR_KERNEL(avg_pool, op_avg_pool, "vector", .prepare = prepare_pool, .run = run_average);
VECTOR_KERNEL(avg_pool_grad, op_avg_pool_grad, "vector", .prepare = prepare_pool,
              .run = run_average_gradient);
