#include "workloads/quality/decoding.h"

#include "base/statistics.h"
#include "nn/stepping.h"

int64_t best_of(const float *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

int decode_transcript(const float *logits, int64_t steps, int64_t *letters)
{
    int count = 0;
    for (int64_t step = 0, before = 0; step < steps; step++) {
        const int64_t letter = best_of(logits + step * ALPHABET_SIZE, ALPHABET_SIZE);
        if (letter != 0 && letter != before)
            letters[count++] = letter;
        before = letter;
    }
    return count;
}

static void send(const struct plan *to, const char *input, const void *from)
{
    struct device *device = to->engine->device;
    device->backend->copy(device, STREAM_COMPUTE, plan_address(to, input), from,
                          shape_bytes(plan_shape(to, input)));
}

static void hand_over(const struct plan *from, const char *output_role, const struct plan *to,
                      const char *input_role)
{
    for (int i = 0; graph_find(&to->graph, stepping_name(input_role, i).text); i++)
        send(to, stepping_name(input_role, i).text,
             plan_address(from, stepping_name(output_role, i).text));
}

static enum status clear_states(const struct plan *plan, struct error *error)
{
    for (int i = 0; graph_find(&plan->graph, stepping_name("state", i).text); i++) {
        const struct phrase name = stepping_name("state", i);
        const size_t bytes = shape_bytes(plan_shape(plan, name.text));
        void *zeros = xcalloc(bytes, 1);
        const enum status status = device_copy_now(
            plan->engine->device, plan_address(plan, name.text), zeros, bytes, error);
        free(zeros);
        TRY(status);
    }
    return ST_OK;
}

/* By sample. */
struct cursor {
    int64_t *token, *step, *seen, *limit; /* the limit is 0 once a sentence has ended */
    float *logits;
};

/* Sets `*open` to the sentences that go on. */
static enum status take_step(const struct plan *plan, const struct cursor *cursor,
                             struct translations *found, int64_t *open, struct error *error)
{
    const struct shape *shape = plan_shape(plan, "output");
    const int64_t vocabulary = shape_columns(shape);
    send(plan, "prefix", cursor->token);
    send(plan, "step", cursor->step);
    send(plan, "seen", cursor->seen);
    plan_run(plan);
    hand_over(plan, "next_state", plan, "state");
    TRY(device_copy_now(plan->engine->device, cursor->logits, plan_address(plan, "output"),
                        shape_bytes(shape), error));
    if (!all_finite(cursor->logits, (size_t)shape_elements(shape)))
        return FAIL(error, ST_WRONG_RESULT, "the model's outputs are not finite while it decodes");
    *open = 0;
    for (int64_t i = 0; i < shape->dim[0]; i++) {
        cursor->step[i] = cursor->seen[i]++;
        if (found->lengths[i] >= cursor->limit[i])
            continue;
        cursor->token[i] = best_of(cursor->logits + i * vocabulary, vocabulary);
        if (cursor->token[i] == TOKEN_END)
            cursor->limit[i] = 0;
        else
            found->tokens[i * found->room + found->lengths[i]++] = cursor->token[i];
        *open += found->lengths[i] < cursor->limit[i];
    }
    return ST_OK;
}

enum status translate_batch(const struct job *job, const struct engine *engine,
                            const struct batch *batch, struct translations *found,
                            struct error *error)
{
    const struct plan *encoder = job_plan(job, engine, PLAN_ENCODING, batch->bucket);
    const struct plan *decoder = job_plan(job, engine, PLAN_DECODING, batch->bucket);
    const int64_t samples = job->batch,
                  room = job_translation_limit(job, plan_shape(encoder, "input")->dim[1]);
    *found = (struct translations){room, xcalloc((size_t)(samples * room), sizeof(int64_t)),
                                   xcalloc((size_t)samples, sizeof(int))};
    send(encoder, "input", batch->input);
    send(encoder, "lengths", batch->lengths);
    plan_run(encoder);
    hand_over(encoder, "fixed", decoder, "fixed");
    send(decoder, "lengths", batch->lengths);
    enum status status = clear_states(decoder, error);

    int64_t *numbers = xcalloc(4 * (size_t)samples, sizeof *numbers);
    const struct cursor cursor = {numbers, numbers + samples, numbers + 2 * samples,
                                  numbers + 3 * samples,
                                  xcalloc(shape_bytes(plan_shape(decoder, "output")), 1)};
    for (int64_t i = 0; i < samples; i++) {
        cursor.token[i] = TOKEN_START;
        cursor.seen[i] = 1;
        cursor.limit[i] = batch->is_real[i] ? job_translation_limit(job, batch->lengths[i]) : 0;
    }
    for (int64_t open = samples; open && status == ST_OK;)
        status = take_step(decoder, &cursor, found, &open, error);
    free(numbers);
    free(cursor.logits);
    return status;
}

void translations_release(struct translations *translations)
{
    free(translations->tokens);
    free(translations->lengths);
}
