/* Convolution and its two gradients. Each is bilinear, and their rules need only the three. */
#include "ops/ops.h"

static tensor emit(const struct op_def *op, const struct conv_attrs *conv, tensor a, tensor b,
                   tensor bias)
{
    const struct window *w = &conv->window;
    struct shape shape = SHAPE(DT_F32, w->batch, conv->out_channels, w->out[0], w->out[1]);
    if (op == &op_conv_grad_input)
        shape = SHAPE(DT_F32, w->batch, conv->in_channels, w->in[0], w->in[1]);
    if (op == &op_conv_grad_weight)
        shape = SHAPE(DT_F32, conv->out_channels, conv->in_channels / conv->groups, w->kernel[0],
                      w->kernel[1]);
    return graph_add(a.graph,
                     &(struct node_spec){op, WITH_ATTRS(conv), .in = {a, b, bias}, .out = {shape}});
}

tensor convolve(tensor x, tensor filter, tensor bias, struct window_args args, int groups)
{
    struct conv_attrs conv = {
        .in_channels = (int)dim(x, 1), .out_channels = (int)dim(filter, 0), .groups = groups};
    if (!window_over(x, args, &conv.window))
        return graph_fail(x.graph, "no window");
    if (dim(filter, 1) * groups != conv.in_channels || conv.out_channels % groups != 0 ||
        dim(filter, 2) != args.kernel[0] || dim(filter, 3) != args.kernel[1])
        return graph_fail(x.graph, "the filter does not fit %d channels in %d groups",
                          conv.in_channels, groups);
    return emit(&op_conv, &conv, x, filter, bias);
}

static double conv_flops(const struct call *call)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, call);
    const struct window *w = &conv->window;
    const int depth = conv->in_channels / conv->groups;
    return 2.0 * w->batch * w->out[0] * w->out[1] * conv->out_channels * w->kernel[0] *
           w->kernel[1] * depth;
}

static void conv_gradient(const struct gradient_rule *rule)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, rule->call);
    const tensor x = rule->in[0], filter = rule->in[1], dy = rule->d_out[0];
    rule->d_in[2] = bias_gradient(dy, rule->in[2]);
    rule->d_in[1] = emit(&op_conv_grad_weight, conv, x, dy, NO_TENSOR);
    rule->d_in[0] = emit(&op_conv_grad_input, conv, dy, filter, NO_TENSOR);
}

static void grad_input_gradient(const struct gradient_rule *rule)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, rule->call);
    const tensor dy = rule->in[0], filter = rule->in[1], d_dx = rule->d_out[0];
    rule->d_in[1] = emit(&op_conv_grad_weight, conv, d_dx, dy, NO_TENSOR);
    rule->d_in[0] = emit(&op_conv, conv, d_dx, filter, NO_TENSOR);
}

static void grad_weight_gradient(const struct gradient_rule *rule)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, rule->call);
    const tensor x = rule->in[0], dy = rule->in[1], d_dfilter = rule->d_out[0];
    rule->d_in[1] = emit(&op_conv, conv, x, d_dfilter, NO_TENSOR);
    rule->d_in[0] = emit(&op_conv_grad_input, conv, dy, d_dfilter, NO_TENSOR);
}

const struct op_def op_conv = {
    .name = "conv",
    PLAIN(conv_plain),
    .gradient = conv_gradient,
    .flops = conv_flops,
    .epilogues = EPILOGUE_ALL,
    .narrow_inputs = 1U << 0 | 1U << 1 | 1U << 2,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_conv_grad_input = {
    .name = "conv_grad_input",
    PLAIN(conv_grad_input_plain),
    .gradient = grad_input_gradient,
    .flops = conv_flops,
    .epilogues = EPILOGUE_ALL,
    .narrow_inputs = 1U << 0 | 1U << 1,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_conv_grad_weight = {
    .name = "conv_grad_weight",
    PLAIN(conv_grad_weight_plain),
    .gradient = grad_weight_gradient,
    .flops = conv_flops,
    .narrow_inputs = 1U << 0 | 1U << 1,
    .narrow_outputs = 1U << 0,
};
