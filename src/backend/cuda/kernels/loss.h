#include "backend/cuda/kernels/common.h"
#include "ops/plain/loss.h"

/* One block. */
NODE_KERNEL(count_targets)
{
    float count = 0;
    FOR_ITEMS (i, a.count)
        count += load_number(a.in[0], i) != IGNORED_TARGET;
    count = block_sum(count);
    if (threadIdx.x == 0)
        store_float(a.out[0], 0, count);
}

/* The sum of exponentials is kept relative to the largest logit so far, so one pass is enough. */
struct running_softmax {
    float largest, exponentials, logits;
};

PORTABLE void raise_to(struct running_softmax *running, float largest)
{
    largest = fmaxf(largest, running->largest);
    running->exponentials *= __expf(running->largest - largest);
    running->largest = largest;
}

PORTABLE void take_in(struct running_softmax *running, float logit)
{
    running->exponentials += __expf(logit - running->largest);
    running->logits += logit;
}

/* Rows of any length: the packs that lie wholly inside, and single elements at both ends. */
PORTABLE struct running_softmax over_row(const void *logits, int64_t start, int64_t end)
{
    const int64_t first_pack = (start + WIDTH - 1) / WIDTH;
    const int64_t packs = end / WIDTH > first_pack ? end / WIDTH - first_pack : 0;
    struct running_softmax running = {-3e38F, 0, 0};
    for (int64_t i = threadIdx.x; i < packs; i += blockDim.x) {
        const struct pack x = load(logits, first_pack + i);
        float largest = x.at[0];
        EACH (k)
            largest = fmaxf(largest, x.at[k]);
        raise_to(&running, largest);
        EACH (k)
            take_in(&running, x.at[k]);
    }
    const int64_t single = start + threadIdx.x,
                  at = single < first_pack * WIDTH ? single : single + packs * WIDTH;
    if (at < end) {
        raise_to(&running, load_one(logits, at));
        take_in(&running, load_one(logits, at));
    }
    return running;
}

PORTABLE int64_t classes_in(const struct node_arguments *a)
{
    return a->columns - ATTRS(cross_entropy_attrs, a)->padding;
}

/* A block for each row. */
NODE_KERNEL(cross_entropy)
{
    const float smoothing = (float)ATTRS(cross_entropy_attrs, &a)->smoothing;
    const int64_t row = blockIdx.x, start = row * a.columns, classes = classes_in(&a);
    struct running_softmax running = over_row(a.in[CE_LOGITS], start, start + classes);
    raise_to(&running, block_max(running.largest));
    const float log_sum = running.largest + logf(block_sum(running.exponentials));
    const float mean = smoothing == 0 ? 0 : block_sum(running.logits) / (float)classes;
    if (threadIdx.x != 0)
        return;
    const int64_t target = load_number(a.in[CE_TARGET], row);
    const float loss = target == IGNORED_TARGET
                           ? 0
                           : log_sum - (1 - smoothing) * load_one(a.in[CE_LOGITS], start + target) -
                                 smoothing * mean;
    store_float(a.out[0], row, loss / load_float(a.in[CE_COUNT], 0));
    store_float(a.out[1], row, log_sum);
}

struct scored_row {
    int64_t target;
    float log_sum, share;
};

PORTABLE struct scored_row scored_row_of(const struct node_arguments *a, int64_t row)
{
    const int64_t target = load_number(a->in[CE_TARGET], row);
    const float share = load_float(a->in[CE_D_LOSS], row) / load_float(a->in[CE_COUNT], 0);
    const struct scored_row scored = {target, load_float(a->in[CE_LOG_SUM], row),
                                      target == IGNORED_TARGET ? 0 : share};
    return scored;
}

/* A pack may span rows. */
NODE_KERNEL(cross_entropy_grad)
{
    const int64_t classes = classes_in(&a);
    const float smoothing = (float)ATTRS(cross_entropy_attrs, &a)->smoothing,
                spread = smoothing / (float)classes;
    FOR_ITEMS (i, a.count) {
        int64_t row = i * WIDTH / a.columns, column = i * WIDTH - row * a.columns;
        struct scored_row scored = scored_row_of(&a, row);
        struct pack x = load(a.in[CE_LOGITS], i);
        EACH (k) {
            if (column == a.columns) {
                scored = scored_row_of(&a, ++row);
                column = 0;
            }
            const float wanted = column == scored.target ? 1 - smoothing + spread : spread;
            x.at[k] =
                column++ < classes ? scored.share * (__expf(x.at[k] - scored.log_sum) - wanted) : 0;
        }
        store(a.out[0], i, x);
    }
}
