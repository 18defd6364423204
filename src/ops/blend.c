#include "ops/ops.h"

tensor blend(struct shape shape, struct blend_attrs attrs, tensor x, tensor factors, tensor offsets)
{
    return graph_add(x.id ? x.graph : offsets.graph,
                     &(struct node_spec){&op_blend, WITH_ATTRS(&attrs), .in = {x, factors, offsets},
                                         .out = {shape}});
}

tensor sample_sums(struct shape shape, struct blend_attrs attrs, tensor a, tensor b)
{
    return graph_add(a.graph,
                     &(struct node_spec){&op_sample_sums, WITH_ATTRS(&attrs), .in = {a, b},
                                         .out = {shape, b.id ? shape : (struct shape){0}}});
}

tensor scaled(tensor x, double scale)
{
    return blend(shape_of(x), (struct blend_attrs){1, 1, scale}, x, NO_TENSOR, NO_TENSOR);
}

tensor multiply_each(tensor a, tensor b, double scale)
{
    const struct shape shape = shape_of(a);
    return blend(shape, (struct blend_attrs){1, shape_elements(&shape), scale}, a, b, NO_TENSOR);
}

tensor mean_of_all(tensor x, double scale)
{
    const struct shape shape = shape_of(x);
    const struct blend_attrs attrs = {1, 1, scale / (double)shape_elements(&shape)};
    return sample_sums(SCALAR(DT_F32), attrs, x, NO_TENSOR);
}

tensor power(tensor x, struct power_attrs attrs)
{
    return graph_add(x.graph, &(struct node_spec){&op_power, WITH_ATTRS(&attrs), .in = {x},
                                                  .out = {shape_of(x)}});
}

static void blend_gradient(const struct gradient_rule *rule)
{
    const struct blend_attrs attrs = *ATTRS(blend_attrs, rule->call);
    const tensor x = rule->in[BLEND_X], factors = rule->in[BLEND_FACTORS],
                 offsets = rule->in[BLEND_OFFSETS], dy = rule->d_out[0];
    if (factors.id) {
        rule->d_in[BLEND_FACTORS] = sample_sums(shape_of(factors), attrs, dy, x);
        rule->d_in[BLEND_OFFSETS] = sibling_output(rule->d_in[BLEND_FACTORS], 1);
    } else if (offsets.id) {
        rule->d_in[BLEND_OFFSETS] = sample_sums(shape_of(offsets), attrs, dy, NO_TENSOR);
    }
    if (x.id)
        rule->d_in[BLEND_X] = blend(shape_of(x), attrs, dy, factors, NO_TENSOR);
}

static void sample_sums_gradient(const struct gradient_rule *rule)
{
    const struct blend_attrs attrs = *ATTRS(blend_attrs, rule->call);
    const struct shape shape = rule->call->in[0];
    const tensor a = rule->in[0], b = rule->in[1], of_products = rule->d_out[0],
                 of_sums = rule->d_out[b.id ? 1 : 0];
    if (!b.id || !of_products.id) {
        rule->d_in[0] = blend(shape, attrs, NO_TENSOR, NO_TENSOR, of_sums);
    } else if (a.id == b.id) {
        rule->d_in[0] = blend(shape, attrs, a, scaled(of_products, 2), of_sums);
    } else {
        rule->d_in[0] = blend(shape, attrs, b, of_products, of_sums);
        rule->d_in[1] = blend(shape, attrs, a, of_products, NO_TENSOR);
    }
}

static void power_gradient(const struct gradient_rule *rule)
{
    const struct power_attrs *attrs = ATTRS(power_attrs, rule->call);
    const tensor slope = power(rule->in[0], (struct power_attrs){attrs->exponent - 1, attrs->shift,
                                                                 attrs->scale * attrs->exponent});
    rule->d_in[0] = multiply_each(rule->d_out[0], slope, 1);
}

static void restrict_base(const struct call *call, struct range *by_slot)
{
    const double shift = ATTRS(power_attrs, call)->shift;
    by_slot[0] = (struct range){0.5 - shift, 4 - shift};
}

const struct op_def op_blend = {
    .name = "blend",
    PLAIN(blend_plain),
    .gradient = blend_gradient,
    .epilogues = EPILOGUE_ALL,
    .may_overwrite = 1U << BLEND_X | 1U << IN_ADDEND | 1U << IN_GATE,
    .narrow_inputs = 1U << BLEND_X,
    .narrow_outputs = 1U << 0,
};

const struct op_def op_sample_sums = {
    .name = "sample_sums",
    PLAIN(sample_sums_plain),
    .gradient = sample_sums_gradient,
    .narrow_inputs = 1U << 0 | 1U << 1,
};

const struct op_def op_power = {
    .name = "power",
    PLAIN(power_plain),
    .gradient = power_gradient,
    .restrict_inputs = restrict_base,
};
