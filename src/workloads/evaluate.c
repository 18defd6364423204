#include "workloads/evaluate.h"

#include "base/statistics.h"
#include "ops/plain/loss.h"

#include <inttypes.h>

static void score(struct evaluation *evaluation, const float *logits, int64_t classes,
                  const int64_t *targets)
{
    int64_t count = 0;
    if (evaluation->loading.dataset->attributes) {
        for (int64_t i = 0; i < classes; i++)
            count += (logits[i] > 0) == targets[i];
        evaluation->right += (double)count / (double)classes;
    } else if (*targets != IGNORED_TARGET) {
        /* Of equal logits the first wins, as in argmax. */
        for (int64_t i = 0; i < classes; i++)
            count += i < *targets ? logits[i] >= logits[*targets] : logits[i] > logits[*targets];
        evaluation->right += count == 0;
        evaluation->in_top_five += count < 5;
    }
    evaluation->samples += *targets != IGNORED_TARGET;
}

static enum status evaluate_batch(const struct plan *plan, struct loader *loader, float *logits,
                                  struct evaluation *evaluation, struct error *error)
{
    const struct shape *shape = plan_shape(plan, "output");
    const int64_t classes = shape->dim[1], labels = MAX(loader->loading.dataset->attributes, 1);
    const struct batch *batch;
    TRY(loader_next(loader, &batch, error));
    plan_upload(plan, batch);
    plan_run(plan);
    TRY(device_copy_now(plan->engine->device, logits, plan_address(plan, "output"),
                        shape_bytes(shape), error));
    for (int64_t slot = 0; slot < shape->dim[0]; slot++, logits += classes) {
        if (!batch->is_real[slot])
            continue;
        if (!all_finite(logits, (size_t)classes))
            return FAIL(error, ST_WRONG_RESULT,
                        "the model's outputs on the %s split are not finite",
                        split_names[loader->loading.split]);
        score(evaluation, logits, classes, batch->targets + slot * labels);
        if (evaluation->outputs)
            TRY(row_writer_add(evaluation->outputs, logits, NULL, error));
    }
    return ST_OK;
}

static enum status add_up_ranks(struct team *team, enum status status,
                                struct evaluation *evaluation, struct error *error)
{
    const struct ballot mine = {status,
                                {(double)evaluation->samples, evaluation->right,
                                 evaluation->in_top_five}},
                        *all;
    TRY(team_vote(team, &mine, &all, error));
    evaluation->right = evaluation->in_top_five = 0;
    evaluation->samples = 0;
    for (int rank = 0; rank < team_size(team); rank++) {
        evaluation->samples += (int64_t)all[rank].values[0];
        evaluation->right += all[rank].values[1];
        evaluation->in_top_five += all[rank].values[2];
    }
    return ST_OK;
}

enum status evaluate(struct job *job, const struct plan *plan, struct evaluation *evaluation,
                     struct progress *progress, struct error *error)
{
    const struct loading *loading = &evaluation->loading;
    struct loader loader;
    float *logits = xcalloc(shape_bytes(plan_shape(plan, "output")), 1);
    enum status status = loader_start(&loader, loading, &job->feed.unreadable, error);
    for (int64_t first = 0; first < loading->samples && status == ST_OK;
         first += loading->batch * loading->shard.ranks) {
        progress->report(
            progress, "testing", job->trains ? NAN : (double)first / (double)loading->samples,
            format_phrase("%" PRId64 " of %" PRId64 " samples", first, loading->samples).text);
        status = evaluate_batch(plan, &loader, logits, evaluation, error);
    }
    loader_release(&loader);
    free(logits);
    TRY(add_up_ranks(job->team, status, evaluation, error));
    if (evaluation->samples == 0)
        return FAIL(error, ST_IO, "no sample of the %s split could be read",
                    split_names[loading->split]);
    return ST_OK;
}

void record_untested(const struct feed *feed, json_t *record)
{
    const struct dataset *dataset = feed->dataset;
    const char *reason = dataset->repeats_one_batch ? "the data is synthetic"
                         : dataset->is_unlabelled   ? "the data has no labels"
                         : feed->config->shards > 0 ? "--shards packs no test split for training"
                         : dataset_has_test_split(dataset)
                             ? "the test would take longer than the run did: see --epochs"
                             : "the data has no test split";
    record_unknown(record, "accuracy", "1", reason);
}
