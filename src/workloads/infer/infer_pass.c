#include "workloads/infer/infer_pass.h"

#include "workloads/quality/generated.h"

#include <inttypes.h>

static void record_quality(const struct infer_job *job, const struct tally *tally, json_t *record)
{
    const struct dataset *dataset = job->base.feed.dataset;
    const enum task task = job->base.model->task;
    const int classes = job->base.settings.classes;
    for (enum quality quality = 0; quality < QUALITIES; quality++)
        if (task_has_quality(task, quality))
            record_tested(record, task, qualities[quality].metric,
                          tally_quality(tally, task, quality));
    record_beside_quality(record, task, tally);
    if (dataset->names_splits && job->base.feed.split == SPLIT_TRAIN && job->config->split == UNSET)
        record_warn(record,
                    "The %s is that of the training split: the data has no other that can be used.",
                    qualities[task_quality(task)].words);
    if (dataset->attributes || task != TASK_IMAGES)
        return;
    record_metric(record, "accuracy_top5", tally->in_top_five / tally->targets, "1");
    if (dataset->labels_name_classes && dataset->largest_label + 1 < classes)
        record_warn(record,
                    "The data has %" PRId64 " classes and the model %d, so their numbers may "
                    "not mean the same. --labels numbers class folders as the model does.",
                    dataset->largest_label + 1, classes);
}

static int64_t pass_length(const struct infer_job *job)
{
    const struct dataset *dataset = job->base.feed.dataset;
    const int64_t all =
        dataset->repeats_one_batch ? job->base.batch : dataset->samples[job->base.feed.split];
    return job->config->limit == UNSET ? all : MIN(all, job->config->limit);
}

/* Rank 0 then takes the whole pass, so that the file is in order. */
static enum status open_file(const struct infer_job *job, const struct engine *engine,
                             struct pass_files *files, struct evaluation *pass, struct error *error)
{
    pass->loading.shard.ranks = 1;
    if (job->config->decoded) {
        TRY(atomic_file_open(&files->decoded, job->config->decoded, error));
        pass->decoded = files->decoded.stream;
        return ST_OK;
    }
    const struct plan *longest =
        job_timed_plan(&job->base, engine, job_bucket_count(&job->base) - 1);
    files->outputs = (struct row_writer){"output", *plan_shape(longest, "output")};
    files->outputs.rows.dim[0] = pass->loading.samples;
    pass->outputs = &files->outputs;
    return row_writer_open(&files->outputs, job->config->outputs, error);
}

enum status infer_pass(struct infer_job *job, const struct engine *engine, struct pass_files *files,
                       json_t *record, struct progress *progress, struct error *error)
{
    if (job->base.model->task == TASK_GENERATE)
        return record_generated(&job->base, engine, record, error);
    const char *obstacle = infer_job_obstacle(job);
    const bool writes = job->config->outputs || job->config->decoded;
    struct evaluation pass = {feed_pass(&job->base.feed, job->base.feed.split, job->base.batch)};
    pass.loading.samples = pass_length(job);
    if (obstacle)
        record_no_quality(record, job->base.model->task, obstacle);
    if (writes ? team_rank(job->base.team) > 0 : obstacle != NULL)
        return ST_OK;
    if (writes)
        TRY(open_file(job, engine, files, &pass, error));
    TRY(evaluate(&job->base, engine, &pass, progress, error));
    record_count(record, "samples", pass.tally.samples, "1");
    if (obstacle)
        return ST_OK;
    record_quality(job, &pass.tally, record);
    if (job->base.model->task != TASK_TRANSLATE)
        return ST_OK;
    if (job->base.ranks > 1 || pass.translated == 0)
        record_unknown(record, "decoding_throughput", "samples/s",
                       job->base.ranks > 1 ? "it is measured with one rank" : "no batch was full");
    else
        record_metric(record, "decoding_throughput", pass.translated / pass.translating_seconds,
                      "samples/s");
    return ST_OK;
}

enum status pass_files_finish(struct pass_files *files, enum status status, struct error *error)
{
    if (files->outputs.file.stream)
        return row_writer_finish(&files->outputs, status, error);
    if (files->decoded.stream && status == ST_OK)
        return atomic_file_commit(&files->decoded, error);
    atomic_file_discard(&files->decoded);
    return status;
}
