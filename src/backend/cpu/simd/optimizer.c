/* Each update is one pass over a bucket. ops/plain/optimizer.h states the rules. */
#include "backend/cpu/simd/kernels.h"

struct update {
    float *weights, *state_1, *state_2;
    const float *gradients;
    float rate, clip, momentum, decay, epsilon, weight_decay;
    float fresh_share; /* 1 - decay, which loses digits if it is worked out in float */
    struct span mine;
};

/* For the calling thread of a parallel region. */
static struct update update_of(const struct kernel *kernel, const struct operands *operands)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, kernel->call);
    return (struct update){
        .weights = operands->out[UPDATE_WEIGHT],
        .state_1 = operands->out[UPDATE_STATE_1],
        .state_2 = operands->out[UPDATE_STATE_2],
        .gradients = operands->in[UPDATE_GRADIENT],
        .rate = *(const float *)operands->in[UPDATE_RATE],
        .clip = operands->in[UPDATE_CLIP] ? *(const float *)operands->in[UPDATE_CLIP] : 1,
        .momentum = (float)attrs->momentum,
        .decay = (float)attrs->decay,
        .epsilon = (float)attrs->epsilon,
        .weight_decay = attrs->decoupled ? 0 : (float)attrs->weight_decay,
        .fresh_share = (float)(1 - attrs->decay),
        .mine = my_share(shape_elements(&kernel->call->out[0]), LINE),
    };
}

INLINE vec decayed(const struct update *u, vec weight, int64_t at, int64_t n)
{
    return multiply_add(weight, splat(u->weight_decay), u->clip * load_n(u->gradients + at, n));
}

/* state = keep * state + fresh */
INLINE vec advance(float *state, float keep, vec fresh, int64_t n)
{
    const vec next = multiply_add(load_n(state, n), splat(keep), fresh);
    store_n(state, next, n);
    return next;
}

static void run_sgd(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    {
        const struct update u = update_of(kernel, operands);
        const bool nesterov = ATTRS(update_attrs, kernel->call)->nesterov;
        FOR_VECTORS(at, n, u.mine.first, u.mine.end, {
            const vec weight = load_n(u.weights + at, n);
            vec change = decayed(&u, weight, at, n);
            if (u.state_1) {
                const vec velocity = advance(u.state_1 + at, u.momentum, change, n);
                change = nesterov ? multiply_add(velocity, splat(u.momentum), change) : velocity;
            }
            store_n(u.weights + at, multiply_add(change, splat(-u.rate), weight), n);
        });
    }
}

static void run_adam(const struct kernel *kernel, const struct operands *operands)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, kernel->call);
    const double step = (double)*(const int64_t *)operands->in[UPDATE_STEP] + 1;
#pragma omp parallel
    {
        const struct update u = update_of(kernel, operands);
        const float size = (float)(u.rate / (1 - pow(attrs->momentum, step)));
        const float root_scale = (float)(1 / sqrt(1 - pow(attrs->decay, step)));
        const float shrink = attrs->decoupled ? (float)(1 - u.rate * attrs->weight_decay) : 1;
        const float mean_share = (float)(1 - attrs->momentum);
        FOR_VECTORS(at, n, u.mine.first, u.mine.end, {
            const vec weight = load_n(u.weights + at, n), gradient = decayed(&u, weight, at, n);
            const vec mean = advance(u.state_1 + at, u.momentum, mean_share * gradient, n);
            const vec square =
                advance(u.state_2 + at, u.decay, u.fresh_share * gradient * gradient, n);
            const vec change = mean / (square_root(square) * root_scale + u.epsilon);
            store_n(u.weights + at, multiply_add(change, splat(-size), shrink * weight), n);
        });
    }
}

static void run_rmsprop(const struct kernel *kernel, const struct operands *operands)
{
#pragma omp parallel
    {
        const struct update u = update_of(kernel, operands);
        FOR_VECTORS(at, n, u.mine.first, u.mine.end, {
            const vec weight = load_n(u.weights + at, n), gradient = decayed(&u, weight, at, n);
            const vec square =
                advance(u.state_1 + at, u.decay, u.fresh_share * gradient * gradient, n);
            vec change = gradient / (square_root(square) + u.epsilon);
            if (u.state_2)
                change = advance(u.state_2 + at, u.momentum, change, n);
            store_n(u.weights + at, multiply_add(change, splat(-u.rate), weight), n);
        });
    }
}

enum { SQUARES_STRETCH = 4096 };

static bool prepare_squares(struct kernel *kernel)
{
    kernel->workspace_bytes =
        (size_t)divide_up(shape_elements(&kernel->call->in[0]), SQUARES_STRETCH) * sizeof(float);
    return true;
}

/* In fixed stretches, so that ranks with different numbers of threads clip alike. */
static void run_squares(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t elements = shape_elements(&kernel->call->in[0]),
                  stretches = divide_up(elements, SQUARES_STRETCH);
    const float *x = operands->in[0], *addend = operands->in[IN_ADDEND];
    float *sums = operands->workspace;
#pragma omp parallel for
    for (int64_t i = 0; i < stretches; i++) {
        vec sum = {0};
        FOR_VECTORS(at, n, i * SQUARES_STRETCH, MIN((i + 1) * SQUARES_STRETCH, elements),
                    { sum = multiply_add(load_n(x + at, n), load_n(x + at, n), sum); });
        sums[i] = lane_sum(sum);
    }
    double total = addend ? *addend : 0;
    for (int64_t i = 0; i < stretches; i++)
        total += sums[i];
    *(float *)operands->out[0] = (float)total;
}

VECTOR_KERNEL(sum_squares, op_sum_squares, "vector", .prepare = prepare_squares,
              .run = run_squares);
VECTOR_KERNEL(sgd, op_sgd, "vector", .run = run_sgd);
VECTOR_KERNEL(adam, op_adam, "vector", .run = run_adam);
VECTOR_KERNEL(rmsprop, op_rmsprop, "vector", .run = run_rmsprop);
