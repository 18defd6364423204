/* One pass over weights, gradients and state. A skipped step costs the same as any other. */
#include "backend/cuda/kernels/common.h"
#include "ops/plain/optimizer.h"

struct updating {
    float rate, clip, momentum, decay, epsilon, added_decay;
    bool skips;
};

PORTABLE struct updating updating_of(const struct node_arguments *a)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, a);
    const float clip = a->in[UPDATE_CLIP] ? load_float(a->in[UPDATE_CLIP], 0) : 1;
    const struct updating updating = {load_float(a->in[UPDATE_RATE], 0),
                                      clip,
                                      (float)attrs->momentum,
                                      (float)attrs->decay,
                                      (float)attrs->epsilon,
                                      attrs->decoupled ? 0 : (float)attrs->weight_decay,
                                      clip == SKIP_UPDATE};
    return updating;
}

/* The weight and its states, and the gradient with its decay. */
struct trained {
    struct pack weight, first, second, gradient;
};

PORTABLE struct trained load_trained(const struct node_arguments *a, const struct updating *u,
                                     int64_t i)
{
    struct trained t = {load(a->in[UPDATE_WEIGHT], i),
                        a->in[UPDATE_STATE_1] ? load(a->in[UPDATE_STATE_1], i) : pack_of(0),
                        a->in[UPDATE_STATE_2] ? load(a->in[UPDATE_STATE_2], i) : pack_of(0),
                        load(a->in[UPDATE_GRADIENT], i)};
    EACH (k)
        t.gradient.at[k] = fmaf(u->added_decay, t.weight.at[k], u->clip * t.gradient.at[k]);
    return t;
}

PORTABLE void store_trained(const struct node_arguments *a, int64_t i, struct trained t)
{
    store(a->out[UPDATE_WEIGHT], i, t.weight);
    if (a->out[UPDATE_STATE_1])
        store(a->out[UPDATE_STATE_1], i, t.first);
    if (a->out[UPDATE_STATE_2])
        store(a->out[UPDATE_STATE_2], i, t.second);
}

NODE_KERNEL(sgd)
{
    const struct updating u = updating_of(&a);
    const bool looks_ahead = ATTRS(update_attrs, &a)->nesterov && a.in[UPDATE_STATE_1];
    FOR_ITEMS (i, a.count) {
        const struct trained old = load_trained(&a, &u, i);
        struct trained t = old;
        EACH (k) {
            t.first.at[k] = fmaf(u.momentum, t.first.at[k], t.gradient.at[k]);
            const float change =
                looks_ahead ? fmaf(u.momentum, t.first.at[k], t.gradient.at[k]) : t.first.at[k];
            t.weight.at[k] = fmaf(-u.rate, change, t.weight.at[k]);
        }
        store_trained(&a, i, u.skips ? old : t);
    }
}

NODE_KERNEL(adam)
{
    const struct update_attrs *attrs = ATTRS(update_attrs, &a);
    const struct updating u = updating_of(&a);
    const float step = (float)(load_number(a.in[UPDATE_STEP], 0) + 1);
    const float stride = u.rate / -expm1f(step * a.adam.log_momentum);
    const float unbias = 1 / sqrtf(-expm1f(step * a.adam.log_decay));
    const float shrink = attrs->decoupled ? fmaf(-u.rate, (float)attrs->weight_decay, 1) : 1;
    const float new_mean = (float)(1 - attrs->momentum), new_square = (float)(1 - attrs->decay);
    FOR_ITEMS (i, a.count) {
        const struct trained old = load_trained(&a, &u, i);
        struct trained t = old;
        EACH (k) {
            const float gradient = t.gradient.at[k];
            t.first.at[k] = fmaf(u.momentum, t.first.at[k], new_mean * gradient);
            t.second.at[k] = fmaf(u.decay, t.second.at[k], new_square * gradient * gradient);
            const float change = t.first.at[k] / fmaf(sqrtf(t.second.at[k]), unbias, u.epsilon);
            t.weight.at[k] = fmaf(-stride, change, shrink * t.weight.at[k]);
        }
        store_trained(&a, i, u.skips ? old : t);
    }
}

NODE_KERNEL(rmsprop)
{
    const struct updating u = updating_of(&a);
    const float new_square = (float)(1 - ATTRS(update_attrs, &a)->decay);
    FOR_ITEMS (i, a.count) {
        const struct trained old = load_trained(&a, &u, i);
        struct trained t = old;
        EACH (k) {
            const float gradient = t.gradient.at[k];
            t.first.at[k] = fmaf(u.decay, t.first.at[k], new_square * gradient * gradient);
            t.second.at[k] =
                fmaf(u.momentum, t.second.at[k], gradient / (sqrtf(t.first.at[k]) + u.epsilon));
            t.weight.at[k] = fmaf(-u.rate, t.second.at[k], t.weight.at[k]);
        }
        store_trained(&a, i, u.skips ? old : t);
    }
}
