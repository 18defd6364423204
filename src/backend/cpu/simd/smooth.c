#include "backend/cpu/simd/curves.h"
#include "backend/cpu/simd/kernels.h"

INLINE vec curve_at(enum curve curve, vec x, bool wants_slope)
{
    if (curve == CURVE_TANH) {
        const vec y = tanh_vec(x);
        return wants_slope ? 1.0F - y * y : y;
    }
    const float linear = (float)GELU_LINEAR, cubic = (float)GELU_CUBIC;
    vec share, density;
    if (curve == CURVE_GELU) {
        const vec bell = exponential(-0.5F * x * x);
        share = normal_share(x, bell);
        density = linear / 2 * bell;
    } else {
        share = sigmoid_vec(x * POLYNOMIAL(x * x, 2 * cubic, 2 * linear));
        density = share * (1.0F - share) * POLYNOMIAL(x * x, 6 * cubic, 2 * linear);
    }
    return wants_slope ? multiply_add(x, density, share) : x * share;
}

/* Pass `curve` as a constant. */
INLINE void apply_curve(enum curve curve, const struct operands *operands, struct span mine)
{
    const element *x = operands->in[0], *dy = operands->in[1];
    element *out = operands->out[0];
    for (int64_t at = mine.first; !dy && at < mine.end; at += LANES)
        store_n(out + at, curve_at(curve, load_n(x + at, mine.end - at), false), mine.end - at);
    for (int64_t at = mine.first; dy && at < mine.end; at += LANES) {
        const int64_t n = mine.end - at;
        store_n(out + at, load_n(dy + at, n) * curve_at(curve, load_n(x + at, n), true), n);
    }
}

static void run_smooth(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t curve = ATTRS(smooth_attrs, kernel->call)->curve;
#pragma omp parallel
    {
        const struct span mine = my_share(shape_elements(&kernel->call->out[0]), LINE);
        if (curve == CURVE_GELU)
            apply_curve(CURVE_GELU, operands, mine);
        else if (curve == CURVE_GELU_TANH)
            apply_curve(CURVE_GELU_TANH, operands, mine);
        else
            apply_curve(CURVE_TANH, operands, mine);
    }
}

VECTOR_KERNEL(smooth, op_smooth, "vector", .run = run_smooth);
VECTOR_KERNEL(smooth_grad, op_smooth_grad, "vector", .run = run_smooth);
