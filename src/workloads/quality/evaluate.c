#include "workloads/quality/evaluate.h"

#include "base/clock.h"
#include "base/statistics.h"
#include "workloads/feed/upload.h"
#include "workloads/quality/decoding.h"

#include <inttypes.h>

bool task_has_quality(enum task task, enum quality quality)
{
    const bool gives_tokens = task == TASK_CONTINUE || task == TASK_TRANSLATE;
    const bool has[QUALITIES] = {task <= TASK_TRANSLATE, gives_tokens,
                                 task == TASK_TRANSLATE, task == TASK_TRANSCRIBE,
                                 task == TASK_DETECT,    task == TASK_PLAY};
    return has[quality];
}

enum quality task_quality(enum task task)
{
    enum quality quality = QUALITIES - 1;
    while (quality > 0 && !task_has_quality(task, quality))
        quality--;
    return quality;
}

bool job_can_test(const struct job *job)
{
    const enum task task = job->model->task;
    return task_has_quality(task, task_quality(task)) && dataset_has_test_split(job->feed.dataset);
}

double tally_quality(const struct tally *tally, enum task task, enum quality quality)
{
    if (!task_has_quality(task, quality))
        return NAN;
    const double values[QUALITIES] = {
        tally->right / tally->targets,     exp(tally->loss / tally->targets),
        bleu_score(&tally->bleu),          tally->edits / tally->letters,
        tally->precisions.over_all_points, tally->points / tally->samples};
    return values[quality];
}

static void score_attributes(struct tally *tally, const float *logits, int64_t count,
                             const int64_t *targets)
{
    int64_t right = 0;
    for (int64_t i = 0; i < count; i++)
        right += (logits[i] > 0) == targets[i];
    tally->right += (double)right / (double)count;
    tally->targets++;
}

static void score_classes(struct tally *tally, const float *logits, int64_t classes, int64_t target,
                          bool wants_loss)
{
    if (target == IGNORED_TARGET)
        return;
    int64_t ahead = 0;
    /* Of equal logits the first wins, as in argmax. */
    for (int64_t i = 0; i < classes; i++)
        ahead += i < target ? logits[i] >= logits[target] : logits[i] > logits[target];
    tally->right += ahead == 0;
    tally->in_top_five += ahead < 5;
    tally->targets++;
    if (!wants_loss)
        return;
    const float largest = logits[best_of(logits, classes)];
    double sum = 0;
    for (int64_t i = 0; i < classes; i++)
        sum += expf(logits[i] - largest);
    tally->loss += largest + log(sum) - logits[target];
}

struct scoring {
    const struct job *job;
    const struct engine *engine;
    struct evaluation *evaluation;
    const struct batch *batch;
    float *logits, *padded;     /* a batch's, and one sample's in the last bucket's shape */
    int64_t *guess, *reference; /* of one sample */
};

static void score_guess(const struct scoring *scoring, int64_t slot, const int64_t *guess,
                        int length)
{
    struct evaluation *evaluation = scoring->evaluation;
    const struct dataset *dataset = evaluation->loading.dataset;
    const int wanted = sequence_reference(dataset, (int)evaluation->loading.split,
                                          scoring->batch->indices[slot], scoring->reference);
    if (dataset->sequences->task == TASK_TRANSLATE) {
        bleu_add(&evaluation->tally.bleu, guess, length, scoring->reference, wanted);
    } else {
        evaluation->tally.edits += edit_distance(guess, length, scoring->reference, wanted);
        evaluation->tally.letters += wanted;
    }
    if (!evaluation->decoded)
        return;
    char *texts[] = {sequence_text(dataset, guess, length),
                     sequence_text(dataset, scoring->reference, wanted)};
    fprintf(evaluation->decoded, "%s\t%s\n", texts[0], texts[1]);
    free(texts[0]);
    free(texts[1]);
}

static void score_sample(const struct scoring *scoring, int64_t slot, const float *logits,
                         int64_t rows, int64_t classes)
{
    struct tally *tally = &scoring->evaluation->tally;
    const enum task task = scoring->job->model->task;
    const int64_t *targets = scoring->batch->targets;
    const double before = tally->targets;
    if (task == TASK_TRANSCRIBE)
        score_guess(scoring, slot, scoring->guess,
                    decode_transcript(logits,
                                      divide_up(scoring->batch->lengths[slot], FRAMES_PER_OUTPUT),
                                      scoring->guess));
    else if (scoring->job->feed.dataset->attributes)
        score_attributes(tally, logits, classes, targets + slot * classes);
    else
        for (int64_t row = 0; row < rows; row++)
            score_classes(tally, logits + row * classes, classes, targets[slot * rows + row],
                          task_has_quality(task, QUALITY_PERPLEXITY));
    tally->samples += task == TASK_TRANSCRIBE || tally->targets > before;
}

static enum status score_batch(const struct scoring *scoring, struct error *error)
{
    const struct plan *plan =
        job_plan(scoring->job, scoring->engine, PLAN_SCORING, scoring->batch->bucket);
    const struct shape *shape = plan_shape(plan, "output");
    const int64_t classes = shape_columns(shape), each = shape_elements(shape) / shape->dim[0];
    struct row_writer *outputs = scoring->evaluation->outputs;
    plan_upload(plan, scoring->batch);
    plan_run(plan);
    TRY(device_copy_now(plan->engine->device, scoring->logits, plan_address(plan, "output"),
                        shape_bytes(shape), error));
    for (int64_t slot = 0; slot < shape->dim[0]; slot++) {
        const float *logits = scoring->logits + slot * each;
        if (!scoring->batch->is_real[slot])
            continue;
        if (!all_finite(logits, (size_t)each))
            return FAIL(error, ST_WRONG_RESULT,
                        "the model's outputs on the %s split are not finite",
                        split_names[scoring->evaluation->loading.split]);
        score_sample(scoring, slot, logits, each / classes, classes);
        if (!outputs)
            continue;
        memset(scoring->padded, 0, shape_bytes(&outputs->rows) / (size_t)outputs->rows.dim[0]);
        TRY(row_writer_add(outputs, memcpy(scoring->padded, logits, (size_t)each * sizeof *logits),
                           NULL, error));
    }
    return ST_OK;
}

static enum status score_translations(const struct scoring *scoring, struct error *error)
{
    struct translations found;
    const double start = clock_seconds();
    const enum status status =
        translate_batch(scoring->job, scoring->engine, scoring->batch, &found, error);
    const size_t samples = (size_t)scoring->job->batch;
    if (!memchr(scoring->batch->is_real, false, samples)) {
        scoring->evaluation->translated += (double)samples;
        scoring->evaluation->translating_seconds += clock_seconds() - start;
    }
    for (int64_t slot = 0; status == ST_OK && slot < scoring->job->batch; slot++)
        if (scoring->batch->is_real[slot])
            score_guess(scoring, slot, found.tokens + slot * found.room, found.lengths[slot]);
    translations_release(&found);
    return status;
}

void report_testing(const struct job *job, const struct loading *loading, int64_t done,
                    struct progress *progress)
{
    progress->report(
        progress, "testing", job->trains ? NAN : (double)done / (double)loading->samples,
        format_phrase("%" PRId64 " of %" PRId64 " samples", done, loading->samples).text);
}

static enum status run_pass(struct scoring *scoring, struct loader *loader,
                            struct progress *progress, struct error *error)
{
    const struct loading *loading = &loader->loading;
    for (int64_t first = 0; first < loading->samples;
         first += loading->batch * loading->shard.ranks) {
        report_testing(scoring->job, loading, first, progress);
        TRY(loader_next(loader, &scoring->batch, error));
        TRY(score_batch(scoring, error));
        if (scoring->job->plan_kinds & 1U << PLAN_DECODING)
            TRY(score_translations(scoring, error));
    }
    return ST_OK;
}

static enum status evaluate_logits(struct job *job, const struct engine *engine,
                                   struct evaluation *evaluation, struct progress *progress,
                                   struct error *error)
{
    const struct loading *loading = &evaluation->loading;
    const struct sequences *sequences = loading->dataset->sequences;
    const int last = job_bucket_count(job) - 1;
    const struct bucket_shape longest =
        sequences ? sequences->buckets[last] : (struct bucket_shape){0};
    const size_t bytes =
        shape_bytes(plan_shape(job_plan(job, engine, PLAN_SCORING, last), "output"));
    struct scoring scoring = {job,
                              engine,
                              evaluation,
                              NULL,
                              xcalloc(bytes, 1),
                              xcalloc(bytes / (size_t)job->batch, 1),
                              xcalloc((size_t)longest.length, sizeof(int64_t)),
                              xcalloc((size_t)longest.target_length, sizeof(int64_t))};
    struct loader loader;
    enum status status = loader_start(&loader, loading, &job->feed.unreadable, error);
    if (status == ST_OK)
        status = run_pass(&scoring, &loader, progress, error);
    loader_release(&loader);
    free(scoring.logits);
    free(scoring.padded);
    free(scoring.guess);
    free(scoring.reference);
    return status;
}

enum status evaluate(struct job *job, const struct engine *engine, struct evaluation *evaluation,
                     struct progress *progress, struct error *error)
{
    const struct loading *loading = &evaluation->loading;
    const enum task task = job->model->task;
    const enum status status =
        (task == TASK_DETECT ? evaluate_detection
         : task == TASK_PLAY ? evaluate_play
                             : evaluate_logits)(job, engine, evaluation, progress, error);
    TRY(team_add_up(loading->shard.ranks > 1 ? job->team : NULL, status,
                    (double *)&evaluation->tally, sizeof evaluation->tally / sizeof(double),
                    error));
    if (evaluation->tally.samples == 0)
        return FAIL(error, ST_IO, "no sample of the %s split could be read",
                    split_names[loading->split]);
    return ST_OK;
}

const char *quality_obstacle(enum task task, double value)
{
    return task == TASK_DETECT && isnan(value)
               ? "the images tested have no object that counts, and difficult ones do not"
               : NULL;
}

void record_tested(json_t *record, enum task task, const char *metric, double value)
{
    const char *obstacle = quality_obstacle(task, value);
    if (obstacle)
        record_unknown(record, metric, "1", obstacle);
    else
        record_metric(record, metric, value, "1");
}

void record_beside_quality(json_t *record, enum task task, const struct tally *tally)
{
    if (task == TASK_DETECT)
        record_tested(record, task, "mean_average_precision_2007",
                      tally->precisions.over_eleven_points);
    if (task == TASK_PLAY)
        record_metric(record, "random_score", tally->random_score, "1");
}

void record_no_quality(json_t *record, enum task task, const char *reason)
{
    for (enum quality quality = 0; quality < QUALITIES; quality++)
        if (task_has_quality(task, quality))
            record_unknown(record, qualities[quality].metric, "1", reason);
}

void record_untested(const struct job *job, json_t *record)
{
    const struct feed *feed = &job->feed;
    const struct dataset *dataset = feed->dataset;
    const char *reason = dataset->repeats_one_batch ? "the data is synthetic"
                         : dataset->is_unlabelled   ? "the data has no labels"
                         : feed->config->shards > 0 ? "--shards packs no test split for training"
                         : dataset_has_test_split(dataset)
                             ? "the test would take longer than the run did: see --epochs"
                             : "the data has no test split";
    record_no_quality(record, job->model->task, reason);
}
