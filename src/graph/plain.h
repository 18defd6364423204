/*
 * What a plain kernel sees: shapes, attributes and typed elements.
 *
 * This header and those in ops/plain/ use no system header, so that NVRTC can compile them.
 * Axes are PyTorch's. A tensor of rank 4 is stored with axis 1 last (NHWC; OHWI for filters), any
 * other in row-major order. An index always counts in storage order.
 */
#pragma once

#include "base/portable.h"

enum dtype { DT_ABSENT, DT_F32, DT_BF16, DT_F16, DT_F64, DT_I64, DT_I32, DT_U8 };

enum { MAX_RANK = 6 };

struct shape {
    enum dtype dtype;
    int rank;
    int64_t dim[MAX_RANK];
};

enum activation { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_RELU6 };

/* An operator's own inputs come first. The last two belong to the epilogue. */
enum { OWN_INPUTS = 9, IN_ADDEND = OWN_INPUTS, IN_GATE, MAX_INPUTS, MAX_OUTPUTS = 3 };

/*
 * Everything that a kernel depends on, apart from addresses. It has no padding and unused bytes
 * are zero, so equal calls compare equal with memcmp and share one kernel.
 *
 * The epilogue finishes output 0: add IN_ADDEND if present; then apply `activation` or, when
 * IN_GATE is present, keep the value only where that activation's output IN_GATE has slope 1.
 */
struct call {
    struct shape in[MAX_INPUTS], out[MAX_OUTPUTS];
    int64_t attrs[10]; /* the operator's own struct */
    enum activation activation;
    int outputs;
    int64_t has_fixed_weights; /* input 1 never changes, so a kernel may pack it once */
};

#define ATTRS(type, call) ((const struct type *)(call)->attrs)

/* Computes element `index` of every output, before the epilogue, if they are equally long. An
 * operator whose outputs are not has a kernel for each, which sets out[0]. */
#define PLAIN_KERNEL(name)                                                                         \
    PORTABLE void name(const struct call *call, void *const *in, int64_t index, double *out)

/* Inside a plain kernel: element `at` of input `slot`. */
#define INPUT(slot, at) element_load(call->in[slot].dtype, in[slot], (at))
/* Inside a recurrence's: an element of one of its own outputs, from an earlier step. */
#define EARLIER_OUTPUT(slot, at) element_load(call->out[slot].dtype, in[MAX_INPUTS + (slot)], (at))

PORTABLE bool has_input(const struct call *call, int slot)
{
    return call->in[slot].dtype != DT_ABSENT;
}

PORTABLE int64_t shape_elements(const struct shape *shape)
{
    int64_t elements = shape->dtype != DT_ABSENT;
    for (int axis = 0; axis < shape->rank; axis++)
        elements *= shape->dim[axis];
    return elements;
}

/* The length of the axis that is contiguous in storage: channels, for an image. */
PORTABLE int64_t shape_columns(const struct shape *shape)
{
    return shape->rank == 0 ? 1 : shape->dim[shape->rank == 4 ? 1 : shape->rank - 1];
}

PORTABLE int64_t shape_rows(const struct shape *shape)
{
    return shape_elements(shape) / shape_columns(shape);
}

/* Between storage order and PyTorch's row-major order, which differ only at rank 4. */
PORTABLE int64_t storage_to_logical(const struct shape *shape, int64_t index)
{
    if (shape->rank != 4)
        return index;
    const int64_t channels = shape->dim[1], pixels = shape->dim[2] * shape->dim[3];
    const int64_t within = index % (channels * pixels);
    return index - within + within % channels * pixels + within / channels;
}

PORTABLE int64_t logical_to_storage(const struct shape *shape, int64_t index)
{
    if (shape->rank != 4)
        return index;
    const int64_t channels = shape->dim[1], pixels = shape->dim[2] * shape->dim[3];
    const int64_t within = index % (channels * pixels);
    return index - within + within % pixels * channels + within / pixels;
}

PORTABLE float float_from_bits(uint32_t bits)
{
    union {
        uint32_t bits;
        float value;
    } pun = {bits};
    return pun.value;
}

PORTABLE uint32_t float_bits(float value)
{
    union {
        float value;
        uint32_t bits;
    } pun = {value};
    return pun.bits;
}

/* Both round to the nearest, and ties to even. */
PORTABLE uint16_t float_to_bfloat(float value)
{
    const uint32_t bits = float_bits(value);
    return (uint16_t)(isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

PORTABLE uint16_t float_to_half(float value)
{
    const uint32_t bits = float_bits(value) & 0x7fffffff, sign = float_bits(value) >> 16 & 0x8000;
    if (isnan(value))
        return 0x7fff;
    if (fabsf(value) >= 65520)
        return (uint16_t)(sign | 0x7c00);
    /* Below the normal numbers, the bits count steps of 2^-24. */
    if (fabsf(value) < 1.0F / 16384)
        return (uint16_t)(sign | (uint32_t)rintf(fabsf(value) * 16777216));
    return (uint16_t)(sign | (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

PORTABLE double half_to_double(uint16_t half)
{
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    double magnitude = ldexp((double)(fraction + 1024), exponent - 25);
    if (exponent == 0)
        magnitude = ldexp((double)fraction, -24);
    if (exponent == 31)
        magnitude = float_from_bits(0x7f800000U | (uint32_t)fraction << 13);
    return half & 0x8000 ? -magnitude : magnitude;
}

PORTABLE double element_load(enum dtype dtype, const void *data, int64_t index)
{
    if (dtype == DT_F32)
        return ((const float *)data)[index];
    switch (dtype) {
    case DT_BF16:
        return float_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
    case DT_F16:
        return half_to_double(((const uint16_t *)data)[index]);
    case DT_F64:
        return ((const double *)data)[index];
    case DT_I64:
        return (double)((const int64_t *)data)[index];
    case DT_I32:
        return ((const int32_t *)data)[index];
    case DT_U8:
        return ((const uint8_t *)data)[index];
    default:
        return 0;
    }
}

/* For the types that operators produce. */
PORTABLE void element_store(enum dtype dtype, void *data, int64_t index, double value)
{
    if (dtype == DT_F32)
        ((float *)data)[index] = (float)value;
    else if (dtype == DT_BF16)
        ((uint16_t *)data)[index] = float_to_bfloat((float)value);
    else if (dtype == DT_F16)
        ((uint16_t *)data)[index] = float_to_half((float)value);
    else if (dtype == DT_I64)
        ((int64_t *)data)[index] = (int64_t)value;
    else if (dtype == DT_U8)
        ((uint8_t *)data)[index] = (uint8_t)value;
}

PORTABLE double minus_infinity(void)
{
    return float_from_bits(0xff800000U);
}

/* NaN passes through, as in PyTorch, so that a diverged run shows in its loss. */
PORTABLE double activate(enum activation activation, double value)
{
    if (activation != ACTIVATION_NONE && value < 0)
        return 0;
    return activation == ACTIVATION_RELU6 && value > 6 ? 6 : value;
}

/* Whether the slope is 1 rather than 0. It reads the same from the input as from the output. */
PORTABLE bool activation_passes(enum activation activation, double value)
{
    if (activation != ACTIVATION_NONE && value <= 0)
        return false;
    return !(activation == ACTIVATION_RELU6 && value >= 6);
}

PORTABLE double apply_epilogue(const struct call *call, void *const *in, int64_t index,
                               double value)
{
    if (has_input(call, IN_ADDEND))
        value += INPUT(IN_ADDEND, index);
    if (has_input(call, IN_GATE))
        return activation_passes(call->activation, INPUT(IN_GATE, index)) ? value : 0;
    return activate(call->activation, value);
}
