/* Launches kernels/pointwise.h, layout.h, pool.h and optimizer.h. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/launches.h"
#include "base/memory.h"
#include "ops/ops.h"

static struct node_arguments *cover(struct kernel *kernel, struct coverage coverage)
{
    return &add_launch(kernel, launch_over_packs(kernel, coverage))->arguments;
}

static struct node_arguments *cover_output(struct kernel *kernel, const char *file,
                                           const char *name)
{
    return cover(kernel, all_packs(file, name, &kernel->call->out[0]));
}

/* These kernels have their operator's name. */
static bool prepare_pointwise(struct kernel *kernel)
{
    return dtype_is_real(kernel->call->out[0].dtype) &&
           cover_output(kernel, "pointwise.h", kernel->op->name);
}

static bool prepare_standardize(struct kernel *kernel)
{
    cover_output(kernel, "pointwise.h", "standardize")->columns =
        shape_columns(&kernel->call->in[0]);
    return true;
}

static bool prepare_pool(struct kernel *kernel)
{
    return cover(kernel, packs_by_row("pool.h", kernel->op->name, &kernel->call->out[0]));
}

static bool prepare_update(struct kernel *kernel)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, kernel->call);
    struct node_arguments *arguments = cover_output(kernel, "optimizer.h", kernel->op->name);
    arguments->adam.log_momentum = (float)log(attrs->momentum);
    arguments->adam.log_decay = (float)log(attrs->decay);
    return true;
}

static bool prepare_cast(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const bool widens = call->out[0].dtype == DT_F32;
    return cover(kernel, all_packs("pointwise.h", widens ? "widen" : "narrow",
                                   widens ? &call->in[0] : &call->out[0]));
}

static bool prepare_increment(struct kernel *kernel)
{
    return cover(kernel, (struct coverage){"pointwise.h", "increment", DT_F32, 1,
                                           shape_elements(&kernel->call->out[0]), 1});
}

static bool prepare_dropout(struct kernel *kernel)
{
    cover_output(kernel, "pointwise.h", "dropout")->drop_below =
        drop_threshold(ATTRS(dropout_attrs, kernel->call)->probability);
    return true;
}

static bool prepare_smooth(struct kernel *kernel)
{
    return cover_output(kernel, "pointwise.h", kernel->op == &op_smooth ? "smooth" : "smooth_grad");
}

static struct shape as_rows(const struct shape *shape, int64_t rows)
{
    return SHAPE(shape->dtype, rows, shape_elements(shape) / rows);
}

static bool prepare_mask(struct kernel *kernel)
{
    const struct shape *x = &kernel->call->out[0];
    const struct shape by_step = as_rows(x, x->dim[0] * shape_steps(x));
    cover(kernel, packs_by_row("pointwise.h", "mask_steps", &by_step))->sequence.steps =
        shape_steps(x);
    return true;
}

static bool prepare_slice(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const struct slice_attrs *attrs = ATTRS(slice_attrs, call);
    const struct shape to = as_rows(&call->out[0], attrs->rows);
    return add_launch(kernel, launch_slice(kernel, &to, shape_elements(&call->in[0]) / attrs->rows,
                                           attrs->first_column));
}

static bool prepare_concat(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    int64_t first_column = 0;
    for (int slot = 0; slot < OWN_INPUTS && has_input(call, slot); slot++) {
        struct coverage part = packs_by_row("layout.h", "place_columns", &call->in[slot]);
        part.divisible |= first_column | shape_columns(&call->out[0]);
        struct launch *launch = add_launch(kernel, launch_over_packs(kernel, part));
        launch->first_input = slot;
        launch->arguments.other.columns = shape_columns(&call->out[0]);
        launch->arguments.other.first_column = first_column;
        first_column += part.columns;
    }
    return true;
}

static bool is_in_logical_order(const struct shape *shape)
{
    return shape->rank != 4 || shape->dim[1] == 1 || shape->dim[2] * shape->dim[3] == 1;
}

static bool prepare_reshape(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    if (is_in_logical_order(&call->in[0]) && is_in_logical_order(&call->out[0]))
        return cover_output(kernel, "pointwise.h", "pointwise");
    struct node_arguments *arguments = cover_output(kernel, "layout.h", "reorder");
    arguments->reshape.from = call->in[0];
    arguments->reshape.to = call->out[0];
    return true;
}

static bool prepare_repeat(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const int64_t length = MAX(shape_elements(&call->in[0]), 1);
    const struct shape copies =
        SHAPE(call->out[0].dtype, shape_elements(&call->out[0]) / length, length);
    return cover(kernel, packs_by_row("layout.h", "repeat_row", &copies));
}

static bool prepare_embedding(struct kernel *kernel)
{
    return cover(kernel, packs_by_row("layout.h", "embedding", &kernel->call->out[0]));
}

static bool prepare_embedding_grad(struct kernel *kernel)
{
    struct coverage elements = all_packs("layout.h", "embedding_grad", &kernel->call->in[0]);
    elements.divisible = 1;
    kernel->varies = true;
    return cover(kernel, elements);
}

static void run_embedding_grad(const struct kernel *kernel, const struct operands *operands)
{
    struct device *device = kernel->device;
    const size_t bytes = shape_bytes(&kernel->call->out[0]);
    if (operands->in[IN_ADDEND])
        device->backend->copy(device, STREAM_COMPUTE, operands->out[0], operands->in[IN_ADDEND],
                              bytes);
    else
        device->backend->set(device, STREAM_COMPUTE, operands->out[0], 0, bytes);
    run_launches(kernel, operands);
}

const struct kernel_def cuda_elementwise_kernels[] = {
    OWN_KERNEL(op_pointwise, prepare_pointwise),
    OWN_KERNEL(op_fill, prepare_pointwise),
    OWN_KERNEL(op_standardize, prepare_standardize),
    OWN_KERNEL(op_cast, prepare_cast),
    OWN_KERNEL(op_increment, prepare_increment),
    OWN_KERNEL(op_dropout, prepare_dropout),
    OWN_KERNEL(op_smooth, prepare_smooth),
    OWN_KERNEL(op_smooth_grad, prepare_smooth),
    OWN_KERNEL(op_mask_steps, prepare_mask),
    OWN_KERNEL(op_slice, prepare_slice),
    OWN_KERNEL(op_concat, prepare_concat),
    OWN_KERNEL(op_reshape, prepare_reshape),
    OWN_KERNEL(op_repeat_row, prepare_repeat),
    OWN_KERNEL(op_embedding, prepare_embedding),
    {&op_embedding_grad, "trainmark", prepare_embedding_grad, run_embedding_grad},
    OWN_KERNEL(op_max_pool, prepare_pool),
    OWN_KERNEL(op_max_pool_grad, prepare_pool),
    OWN_KERNEL(op_avg_pool, prepare_pool),
    OWN_KERNEL(op_avg_pool_grad, prepare_pool),
    OWN_KERNEL(op_sgd, prepare_update),
    OWN_KERNEL(op_adam, prepare_update),
    OWN_KERNEL(op_rmsprop, prepare_update),
    {0},
};
