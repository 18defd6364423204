#include "backend/cpu/simd/curves.h"
#include "backend/cpu/simd/kernels.h"

static void run_log_softmax(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t classes = shape_columns(&kernel->call->in[0]);
#pragma omp parallel for
    for (int64_t start = 0; start < shape_elements(&kernel->call->in[0]); start += classes) {
        const float *logits = (const float *)operands->in[0] + start;
        const double log_sum = log_sum_exp(logits, classes);
        for (int64_t c = 0; c < classes; c++)
            ((float *)operands->out[0])[start + c] = (float)(logits[c] - log_sum);
    }
}

/* One thread's workspace, by state. */
struct lattice {
    int32_t *labels;
    float *skip_costs, *row; /* the row has room for two states before its first */
};

static int64_t lattice_room(const struct call *call)
{
    return round_up(2 * call->in[CTC_LABELS].dim[1] + 1, LINE);
}

static bool prepare_lattice(struct kernel *kernel)
{
    kernel->workspace_bytes =
        (size_t)(kernel->device->threads * (3 * lattice_room(kernel->call) + LINE)) * sizeof(float);
    return true;
}

static struct lattice my_lattice(const struct call *call, const struct operands *operands,
                                 int64_t sample, bool reverse)
{
    const int64_t room = lattice_room(call);
    float *mine = (float *)operands->workspace + omp_get_thread_num() * (3 * room + LINE);
    const struct lattice lattice = {(int32_t *)mine, mine + room, mine + 2 * room + LINE};
    for (int64_t state = 0; state < ctc_states(call, operands->in, sample); state++) {
        lattice.labels[state] = (int32_t)ctc_label(call, operands->in, sample, state, reverse);
        lattice.skip_costs[state] =
            ctc_may_skip(call, operands->in, sample, state, reverse) ? 0 : -INFINITY;
    }
    return lattice;
}

INLINE vec log_add_three(vec a, vec b, vec c)
{
    const vec largest = larger(larger(a, b), c);
    const vec sum = exponential(a - largest) + exponential(b - largest) + exponential(c - largest);
    return choose(largest == -INFINITY, largest,
                  largest + choose(sum == 1.0F, splat(0), log_up_to_three(sum)));
}

static void run_paths(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const bool reverse = ATTRS(ctc_attrs, call)->reverse;
    const int64_t steps = call->out[0].dim[1], room = call->out[0].dim[2],
                  classes = call->in[CTC_SCORES].dim[2];
#pragma omp parallel for schedule(dynamic)
    for (int64_t sample = 0; sample < call->out[0].dim[0]; sample++) {
        const struct lattice lattice = my_lattice(call, operands, sample, reverse);
        const int64_t length = ((const int64_t *)operands->in[CTC_LENGTHS])[sample],
                      states = ctc_states(call, operands->in, sample);
        float *paths = (float *)operands->out[0] + sample * steps * room, *before = lattice.row;
        for (int64_t at = 0; at < steps * room; at++)
            paths[at] = -INFINITY;
        /* As if every path had stood on the first blank, which leads to the first two states. */
        for (int64_t state = -2; state < states; state++)
            before[state] = state == 0 ? 0 : -INFINITY;
        for (int64_t step = 0; step < length; step++, paths += room) {
            const float *scores = (const float *)operands->in[CTC_SCORES] +
                                  (sample * steps + (reverse ? length - 1 - step : step)) * classes;
            FOR_VECTORS(s, n, 0, states, {
                const vec skipping = load_n(before + s - 2, n) + load_n(lattice.skip_costs + s, n);
                store_n(paths + s,
                        log_add_three(load_n(before + s, n), load_n(before + s - 1, n), skipping),
                        n);
            });
            for (int64_t state = 0; state < states; state++)
                before[state] = paths[state] += scores[lattice.labels[state]];
        }
    }
}

static void differentiate_step(const struct lattice *lattice, int64_t states, const float *forward,
                               const float *backward, const float *scores, int64_t classes,
                               float *out)
{
    float *through = lattice->row, sum = 0;
    for (int64_t state = 0; state < states; state++)
        through[state] =
            forward[state] + backward[states - 1 - state] - scores[lattice->labels[state]];
    const float largest = row_max(through, states);
    FOR_VECTORS(s, n, 0, states,
                store_n(through + s, exponential(load_logits(through + s, n) - largest), n););
    for (int64_t state = 0; state < states; state++)
        sum += through[state];
    FOR_VECTORS(c, n, 0, classes, store_n(out + c, exponential(load_n(scores + c, n)), n););
    for (int64_t state = 0; state < states; state++)
        out[lattice->labels[state]] -= through[state] / sum;
}

static void run_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const struct call *call = kernel->call;
    const int64_t batch = call->out[0].dim[0], steps = call->out[0].dim[1],
                  classes = call->out[0].dim[2];
    const int64_t room = call->in[CTC_FORWARD].dim[2];
    const float *forward = operands->in[CTC_FORWARD], *backward = operands->in[CTC_BACKWARD],
                *scores = operands->in[CTC_SCORES];
#pragma omp parallel for schedule(dynamic)
    for (int64_t sample = 0; sample < batch; sample++) {
        const struct lattice lattice = my_lattice(call, operands, sample, false);
        const int64_t length = ((const int64_t *)operands->in[CTC_LENGTHS])[sample],
                      first = sample * steps;
        const float share = ((const float *)operands->in[CTC_D_LOSS])[sample] / (float)batch;
        float *out = (float *)operands->out[0] + first * classes;
        for (int64_t step = 0; step < length; step++)
            differentiate_step(&lattice, ctc_states(call, operands->in, sample),
                               forward + (first + step) * room,
                               backward + (first + length - 1 - step) * room,
                               scores + (first + step) * classes, classes, out + step * classes);
        for (int64_t at = 0; at < steps * classes; at++)
            out[at] = at < length * classes ? out[at] * share : 0;
    }
}

VECTOR_KERNEL(log_softmax, op_log_softmax, "vector", .run = run_log_softmax);
VECTOR_KERNEL(ctc_paths, op_ctc_paths, "vector", .prepare = prepare_lattice, .run = run_paths);
VECTOR_KERNEL(ctc_grad, op_ctc_grad, "vector", .prepare = prepare_lattice, .run = run_gradient);
