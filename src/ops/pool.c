#include "ops/ops.h"

/* The winning tap is kept in a byte. */
enum { MAX_POOL_TAPS = 256 };

static struct shape images(enum dtype dtype, const struct pool_attrs *pool, const int size[2])
{
    return SHAPE(dtype, pool->window.batch, pool->channels, size[0], size[1]);
}

tensor pool_max(tensor x, struct window_args args)
{
    struct pool_attrs pool = {.channels = (int)dim(x, 1)};
    if (!window_over(x, args, &pool.window) || args.kernel[0] * args.kernel[1] > MAX_POOL_TAPS)
        return graph_fail(x.graph, "a max pool's window holds at most %d values", MAX_POOL_TAPS);
    return graph_add(x.graph, &(struct node_spec){&op_max_pool, WITH_ATTRS(&pool), .in = {x},
                                                  .out = {images(DT_F32, &pool, pool.window.out),
                                                          images(DT_U8, &pool, pool.window.out)}});
}

static tensor emit_average(tensor x, const struct pool_attrs *pool)
{
    return graph_add(x.graph, &(struct node_spec){&op_avg_pool, WITH_ATTRS(pool), .in = {x},
                                                  .out = {images(DT_F32, pool, pool->window.out)}});
}

tensor pool_average(tensor x, struct window_args args)
{
    struct pool_attrs pool = {.channels = (int)dim(x, 1)};
    if (!window_over(x, args, &pool.window) || args.ceil_mode)
        return graph_fail(x.graph, "an average pool cannot round its size up");
    return emit_average(x, &pool);
}

tensor adaptive_avg_pool(tensor x, int size)
{
    struct pool_attrs pool = {.channels = (int)dim(x, 1), .adaptive = true};
    if (!window_over(x, (struct window_args){.kernel = {1, 1}}, &pool.window) ||
        (dim(x, 2) == size && dim(x, 3) == size))
        return x;
    pool.window.out[0] = pool.window.out[1] = size;
    return emit_average(x, &pool);
}

/* The gradient of a 2x2 average gives each of its pixels a quarter. */
tensor upsample(tensor x)
{
    const int height = (int)dim(x, 2), width = (int)dim(x, 3);
    const struct pool_attrs pool = {
        .window = {(int)dim(x, 0), {2 * height, 2 * width}, {height, width}, {2, 2}, {2, 2}},
        .channels = (int)dim(x, 1)};
    return graph_add(x.graph,
                     &(struct node_spec){&op_avg_pool_grad, WITH_ATTRS(&pool), .in = {scaled(x, 4)},
                                         .out = {images(DT_F32, &pool, pool.window.in)}});
}

static tensor emit_gradient(const struct op_def *op, const struct gradient_rule *rule,
                            tensor winners)
{
    const struct pool_attrs *pool = ATTRS(pool_attrs, rule->call);
    const tensor dy = rule->d_out[0];
    return graph_add(dy.graph, &(struct node_spec){op, WITH_ATTRS(pool), .in = {dy, winners},
                                                   .out = {rule->call->in[0]}});
}

static void max_pool_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = emit_gradient(&op_max_pool_grad, rule, rule->out[1]);
}

static void avg_pool_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = emit_gradient(&op_avg_pool_grad, rule, NO_TENSOR);
}

static void avg_pool_grad_gradient(const struct gradient_rule *rule)
{
    rule->d_in[0] = emit_average(rule->d_out[0], ATTRS(pool_attrs, rule->call));
}

static void restrict_winners(const struct call *call, struct range *by_slot)
{
    const int *kernel = ATTRS(pool_attrs, call)->window.kernel;
    by_slot[1] = (struct range){0, kernel[0] * kernel[1]};
}

const struct op_def op_max_pool = {
    .name = "max_pool",
    PLAIN(max_pool_plain),
    .gradient = max_pool_gradient,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_max_pool_grad = {
    .name = "max_pool_grad",
    PLAIN(max_pool_grad_plain),
    .restrict_inputs = restrict_winners,
    .epilogues = EPILOGUE_ALL,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_avg_pool = {
    .name = "avg_pool",
    PLAIN(avg_pool_plain),
    .gradient = avg_pool_gradient,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_avg_pool_grad = {
    .name = "avg_pool_grad",
    PLAIN(avg_pool_grad_plain),
    .gradient = avg_pool_grad_gradient,
    .epilogues = EPILOGUE_ALL,
    .narrow_inputs = 1U << 0,
    .narrow_outputs = 1U << 0,
};
