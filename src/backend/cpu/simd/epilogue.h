/* The vector form of a call's epilogue, which graph/plain.h defines. */
#pragma once

#include "backend/cpu/simd/kernels.h"

struct epilogue {
    const element *addend, *gate;
    enum activation activation;
};

INLINE struct epilogue epilogue_of(const struct call *call, const struct operands *operands)
{
    return (struct epilogue){operands->in[IN_ADDEND], operands->in[IN_GATE], call->activation};
}

/* Both of these let NaN through. */
INLINE vec activate_vec(enum activation activation, vec value)
{
    if (activation == ACTIVATION_NONE)
        return value;
    if (activation == ACTIVATION_RELU6)
        value = smaller(value, splat(6));
    return larger(value, (vec){0});
}

INLINE vec gate_vec(enum activation activation, vec activated, vec value)
{
    if (activation == ACTIVATION_NONE)
        return value;
    if (activation == ACTIVATION_RELU6)
        value = zero_where(activated >= 6.0F, value);
    return zero_where(activated <= 0.0F, value);
}

/* Finishes n elements and stores them at out + at. */
INLINE void finish_and_store(struct epilogue epilogue, element *out, int64_t at, vec value,
                             int64_t n)
{
    if (epilogue.addend)
        value += load_n(epilogue.addend + at, n);
    if (epilogue.gate)
        value = gate_vec(epilogue.activation, load_n(epilogue.gate + at, n), value);
    else
        value = activate_vec(epilogue.activation, value);
    store_n(out + at, value, n);
}
