/* All in float. A row is one step of one sample. */
#include "backend/cuda/kernels/common.h"
#include "ops/plain/ctc.h"

#define IMPOSSIBLE float_from_bits(0xff800000U)

NODE_KERNEL(log_softmax)
{
    FOR_ROWS (row, a.rows) {
        const float *logits = (const float *)a.in[0] + row * a.columns;
        float largest = IMPOSSIBLE, sum = 0;
        FOR_LANES (c, a.columns)
            largest = fmaxf(largest, logits[c]);
        largest = warp_max(largest);
        FOR_LANES (c, a.columns)
            sum += expf(logits[c] - largest);
        const float log_sum = largest + logf(warp_sum(sum));
        FOR_LANES (c, a.columns)
            store_float(a.out[0], row * a.columns + c, logits[c] - log_sum);
    }
}

struct transcript {
    const int64_t *labels;
    int states, length;
};

PORTABLE struct transcript transcript_of(const struct node_arguments *a, int64_t sample)
{
    const struct transcript transcript = {
        (const int64_t *)a->in[CTC_LABELS] + sample * a->sequence.labels,
        2 * (int)load_number(a->in[CTC_LABEL_LENGTHS], sample) + 1,
        (int)load_number(a->in[CTC_LENGTHS], sample)};
    return transcript;
}

PORTABLE int label_of(const struct transcript *transcript, int state, bool reverse)
{
    state = reverse ? transcript->states - 1 - state : state;
    return state % 2 ? (int)transcript->labels[state / 2] : 0;
}

PORTABLE float arriving(const struct transcript *transcript, const float *before, int state,
                        bool reverse)
{
    const bool may_skip = state >= 2 && label_of(transcript, state, reverse) !=
                                            label_of(transcript, state - 2, reverse);
    const float stay = before[state], move = state ? before[state - 1] : IMPOSSIBLE,
                skip = may_skip ? before[state - 2] : IMPOSSIBLE;
    const float best = fmaxf(stay, fmaxf(move, skip));
    return best == IMPOSSIBLE
               ? best
               : best + logf(expf(stay - best) + expf(move - best) + expf(skip - best));
}

/* A block for each sample, whose threads meet after every step. */
NODE_KERNEL(ctc_paths)
{
    const bool reverse = ATTRS(ctc_attrs, &a)->reverse;
    const struct transcript transcript = transcript_of(&a, blockIdx.x);
    const int64_t first_row = blockIdx.x * a.sequence.steps, room = a.sequence.states;
    for (int step = 0; step < a.sequence.steps; step++) {
        float *paths = (float *)a.out[0] + (first_row + step) * room;
        const int64_t row = first_row + (reverse ? transcript.length - 1 - step : step);
        for (int state = (int)threadIdx.x; state < room; state += (int)blockDim.x) {
            float path = IMPOSSIBLE;
            if (step < transcript.length && state < transcript.states && (step > 0 || state < 2))
                path = (step ? arriving(&transcript, paths - room, state, reverse) : 0) +
                       load_float(a.in[CTC_SCORES],
                                  row * a.columns + label_of(&transcript, state, reverse));
            paths[state] = path;
        }
        __syncthreads();
    }
}

struct crossing {
    struct transcript transcript;
    const float *scores, *forward, *backward;
};

PORTABLE float through(const struct crossing *at, int state)
{
    return at->forward[state] + at->backward[at->transcript.states - 1 - state] -
           at->scores[label_of(&at->transcript, state, false)];
}

NODE_KERNEL(ctc_grad)
{
    const int64_t steps = a.sequence.steps, room = a.sequence.states, batch = a.rows / steps;
    FOR_ROWS (row, a.rows) {
        const int64_t sample = row / steps;
        const struct transcript transcript = transcript_of(&a, sample);
        const int64_t steps_left = transcript.length - 1 - row % steps;
        if (steps_left < 0) {
            FOR_LANES (c, a.columns)
                store_float(a.out[0], row * a.columns + c, 0);
            continue;
        }
        const struct crossing at = {transcript, (const float *)a.in[CTC_SCORES] + row * a.columns,
                                    (const float *)a.in[CTC_FORWARD] + row * room,
                                    (const float *)a.in[CTC_BACKWARD] +
                                        (sample * steps + steps_left) * room};
        float best = IMPOSSIBLE, all = 0;
        FOR_LANES (state, transcript.states)
            best = fmaxf(best, through(&at, state));
        best = warp_max(best);
        FOR_LANES (state, transcript.states)
            all += expf(through(&at, state) - best);
        all = warp_sum(all);
        FOR_LANES (c, a.columns) {
            float own = 0;
            for (int state = c != 0; state < transcript.states; state += 2)
                own +=
                    label_of(&transcript, state, false) == c ? expf(through(&at, state) - best) : 0;
            store_float(a.out[0], row * a.columns + c,
                        (expf(at.scores[c]) - own / all) * load_float(a.in[CTC_D_LOSS], sample) /
                            (float)batch);
        }
    }
}
