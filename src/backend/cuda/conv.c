/* Convolutions by cuDNN, with the bias and epilogue either in its graph or in a kernel of ours. */
#include "backend/cuda/candidates.h"
#include "backend/cuda/dnn_graph.h"
#include "backend/cuda/launches.h"
#include "base/memory.h"
#include "ops/ops.h"

/* A variant is dnn_plan's choice, plus this. */
enum { FUSED = DNN_CHOICES };

struct convolving {
    struct dnn_graph graph;
    struct launch finish;
};

/* A bias is an image of one pixel. */
static struct dnn_shape channels_last(const struct shape *shape)
{
    const int64_t *d = shape->rank == 4 ? shape->dim : (const int64_t[]){1, shape->dim[0], 1, 1};
    return (struct dnn_shape){dnn_type(shape->dtype),
                              {d[0], d[1], d[2], d[3]},
                              {d[1] * d[2] * d[3], 1, d[3] * d[1], d[1]}};
}

static struct dnn_tensor input(struct dnn_graph *graph, const struct call *call, int slot)
{
    return dnn_tensor(graph, channels_last(&call->in[slot]), (struct dnn_place){DNN_INPUT, slot});
}

/* The addend before the bias, which is the order that cuDNN has ready-made engines for. */
static void add_epilogue(struct dnn_graph *graph, const struct call *call, struct dnn_tensor y,
                         struct dnn_tensor result)
{
    const struct dnn_tensor none = {0};
    const bool activates = call->activation != ACTIVATION_NONE;
    if (has_input(call, IN_ADDEND))
        y = POINTWISE(graph, ADD, y, input(graph, call, IN_ADDEND),
                      .result = activates || has_input(call, 2) ? none : result);
    if (has_input(call, 2))
        y = POINTWISE(graph, ADD, y, input(graph, call, 2), .result = activates ? none : result);
    if (has_input(call, IN_GATE))
        POINTWISE(graph, RELU_BWD, y, input(graph, call, IN_GATE), .result = result);
    else if (activates)
        POINTWISE(graph, RELU_FWD, y, .result = result,
                  .upper_clip = call->activation == ACTIVATION_RELU6 ? 6 : 0);
}

static bool prepare(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const struct window *w = &ATTRS(conv_attrs, call)->window;
    const bool fuses = kernel->def->variant >= FUSED,
               has_more = call_epilogues(call) || has_input(call, 2);
    struct convolving *convolving = kernel->state = xcalloc(1, sizeof *convolving);
    struct dnn_graph *graph = &convolving->graph;
    graph->gpu = gpu_of(kernel);
    /* cuDNN does not say what its gradient is at ReLU6's upper corner. */
    if (fuses && (!has_more || (has_input(call, IN_GATE) && call->activation == ACTIVATION_RELU6)))
        return false;

    const struct dnn_tensor first = input(graph, call, 0), second = input(graph, call, 1);
    const struct dnn_tensor result =
        dnn_tensor(graph, channels_last(&call->out[0]), (struct dnn_place){DNN_OUTPUT});
    const struct dnn_tensor bare =
        fuses ? dnn_virtual(graph, result.shape, CUDNN_DATA_FLOAT) : result;
    struct dnn_convolution op = {DNN_FORWARD, first, second, bare};
    if (kernel->op == &op_conv_grad_input)
        op = (struct dnn_convolution){DNN_BACKWARD_DATA, bare, second, first};
    if (kernel->op == &op_conv_grad_weight)
        op = (struct dnn_convolution){DNN_BACKWARD_FILTER, first, bare, second};
    for (int axis = 0; axis < 2; axis++) {
        op.stride[axis] = w->stride[axis];
        op.pad[axis] = w->pad[axis];
    }
    dnn_convolution(graph, op);
    if (fuses)
        add_epilogue(graph, call, bare, result);
    if (!dnn_plan(graph, kernel, kernel->def->variant % FUSED))
        return false;
    if (has_more && !fuses)
        convolving->finish = launch_epilogue(kernel);
    return true;
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const struct convolving *convolving = kernel->state;
    dnn_run(&convolving->graph, operands);
    if (convolving->finish.function)
        run_epilogue(kernel, &convolving->finish, operands, true);
}

static void release(struct kernel *kernel)
{
    dnn_release(&((struct convolving *)kernel->state)->graph);
    free(kernel->state);
}

#define CONV(op, name, which)                                                                      \
    {                                                                                              \
        &(op), (name), prepare, run, release, .variant = (which)                                   \
    }
#define BY_HEURISTIC(op)                                                                           \
    CONV(op, "cudnn 1", 0), CONV(op, "cudnn 2", 1), CONV(op, "cudnn 3", 2),                        \
        CONV(op, "cudnn 4", DNN_LATER_CHOICE)
#define WITH_EPILOGUE(op) CONV(op, "cudnn fused 1", FUSED), CONV(op, "cudnn fused 2", FUSED + 1)
#define FALLBACKS(op)                                                                              \
    CONV(op, "cudnn fallback 1", DNN_FALLBACK), CONV(op, "cudnn fallback 2", DNN_LATER_FALLBACK)

/* A fused gradient is compiled on the spot, which takes long, so it only challenges. */
const struct kernel_def cuda_conv_kernels[] = {
    WITH_EPILOGUE(op_conv),
    BY_HEURISTIC(op_conv),
    FALLBACKS(op_conv),
    BY_HEURISTIC(op_conv_grad_input),
    WITH_EPILOGUE(op_conv_grad_input),
    FALLBACKS(op_conv_grad_input),
    BY_HEURISTIC(op_conv_grad_weight),
    FALLBACKS(op_conv_grad_weight),
    {0},
};
