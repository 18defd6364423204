#include "base/statistics.h"
#include "data/average_precision.h"
#include "workloads/feed/upload.h"
#include "workloads/quality/evaluate.h"

#include <inttypes.h>

struct detecting {
    const struct plan *plan;
    struct evaluation *evaluation;
    struct detection_tally tally;
    float *detections; /* of a batch */
};

/* In the pixels of the image as it is stored. */
static enum status write_detections(struct row_writer *outputs, float *rows, int64_t room,
                                    const int64_t *sizes, struct error *error)
{
    for (int64_t row = 0; row < room; row++)
        for (int i = 0; i < BOX_FLOATS; i++)
            rows[row * DETECTION_FLOATS + i] *=
                (float)sizes[STORED_WIDTH + i % 2] / (float)sizes[FILLED_WIDTH + i % 2];
    return row_writer_add(outputs, rows, NULL, error);
}

static enum status score_batch(struct detecting *run, const struct batch *batch,
                               struct error *error)
{
    const struct loading *loading = &run->evaluation->loading;
    const struct shape *shape = plan_shape(run->plan, "output");
    const int64_t room = shape->dim[1], objects = loading->dataset->most_objects;
    plan_upload(run->plan, batch);
    plan_run(run->plan);
    TRY(device_copy_now(run->plan->engine->device, run->detections,
                        plan_address(run->plan, "output"), shape_bytes(shape), error));
    for (int64_t slot = 0; slot < loading->batch; slot++) {
        float *rows = run->detections + slot * room * DETECTION_FLOATS;
        if (!batch->is_real[slot])
            continue;
        if (!all_finite(rows, (size_t)room * DETECTION_FLOATS))
            return FAIL(error, ST_WRONG_RESULT,
                        "the model's outputs on the %s split are not finite",
                        split_names[loading->split]);
        detection_tally_add(&run->tally, batch->indices[slot], rows, room,
                            batch->real_targets + slot * objects * OBJECT_FLOATS, objects);
        run->evaluation->tally.samples++;
        if (run->evaluation->outputs)
            TRY(write_detections(run->evaluation->outputs, rows, room,
                                 batch->lengths + slot * IMAGE_SIZES, error));
    }
    return ST_OK;
}

static enum status run_pass(struct detecting *run, struct job *job, struct progress *progress,
                            struct error *error)
{
    const struct loading *loading = &run->evaluation->loading;
    struct loader loader;
    enum status status = loader_start(&loader, loading, &job->feed.unreadable, error);
    for (int64_t first = 0; first < loading->samples && status == ST_OK;
         first += loading->batch * loading->shard.ranks) {
        const struct batch *batch;
        report_testing(job, loading, first, progress);
        status = loader_next(&loader, &batch, error);
        if (status == ST_OK)
            status = score_batch(run, batch, error);
    }
    loader_release(&loader);
    return status;
}

/* A precision needs the detections of all images in one order. */
static enum status gather_verdicts(struct team *team, struct detection_tally *tally,
                                   struct error *error)
{
    const struct ballot *all;
    size_t room = 1;
    TRY(team_vote(team, &(struct ballot){ST_OK, {(double)tally->count}}, &all, error));
    for (int rank = 0; rank < team->size; rank++)
        room = MAX(room, (size_t)all[rank].values[0]);
    struct verdict *own = xrealloc(tally->verdicts, room, sizeof *own);
    for (size_t i = tally->count; i < room; i++)
        own[i] = (struct verdict){.label = tally->classes};
    tally->verdicts = team_gather(team, own, room * sizeof *own);
    tally->count = room * (size_t)team->size;
    free(own);
    return ST_OK;
}

enum status evaluate_detection(struct job *job, const struct engine *engine,
                               struct evaluation *evaluation, struct progress *progress,
                               struct error *error)
{
    const struct plan *plan = job_plan(job, engine, PLAN_SCORING, 0);
    const size_t classes = (size_t)job->settings.classes;
    struct team *team = evaluation->loading.shard.ranks > 1 ? job->team : NULL;
    struct detecting run = {plan,
                            evaluation,
                            {(int)classes, xcalloc(classes, sizeof(double))},
                            xcalloc(shape_bytes(plan_shape(plan, "output")), 1)};
    enum status status =
        team_add_up(team, run_pass(&run, job, progress, error), run.tally.objects, classes, error);
    if (status == ST_OK && team)
        status = gather_verdicts(team, &run.tally, error);
    if (status == ST_OK && team_rank(team) == 0)
        evaluation->tally.precisions = mean_average_precision(&run.tally);
    free(run.tally.objects);
    free(run.tally.verdicts);
    free(run.detections);
    return status;
}
