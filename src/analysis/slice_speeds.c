#include "analysis/slice_speeds.h"

#include "analysis/groups.h"
#include "analysis/queueing.h"

#include <inttypes.h>

/* What CUDA's context and libraries take, which peak_memory leaves out. */
static const double CONTEXT_BYTES = 0.75 * 0x1p30;

/* Runs that are further apart than this measured different things. */
static const double MOST_SPREAD = 1.2;

/* One run. A GPU without MIG counts as one more profile, after the last. */
struct finding {
    int profile;
    double batch;
    double seconds, bytes; /* of a batch, and in all; either may be NaN */
    double tail;           /* the p99 of a batch's time over its mean, or NaN */
    bool has_failed;       /* for want of memory */
};

struct evidence {
    const struct speed_source *source;
    const struct tenant_config *tenant;
    json_t *work; /* the settings that a record must not contradict */
    int64_t batch;
    struct finding *findings;
    int count;
};

static int whole_card(const struct evidence *evidence)
{
    return evidence->source->geometry->count;
}

static const struct mig_profile *profile_of(const struct evidence *evidence, int profile)
{
    return &evidence->source->geometry->profiles[MIN(profile, whole_card(evidence) - 1)];
}

static const char *name_of(const struct evidence *evidence, int profile)
{
    return profile == whole_card(evidence) ? "the whole GPU" : profile_of(evidence, profile)->name;
}

/* -1 for a run on anything else. A 1g.10gb is another thing on each kind of card. */
static int find_profile(const struct evidence *evidence, const json_t *config)
{
    const struct speed_source *source = evidence->source;
    const char *gpu = text_at(config, "gpu"), *mark = strstr(gpu, " MIG "),
               *slice = mark ? mark + strlen(" MIG ") : text_at(config, "slice");
    struct mig_geometry theirs;
    const bool is_of_kind = mig_geometry_for(gpu, &theirs) ? theirs.kind == source->geometry->kind
                            : *gpu ? source->card && starts_with(gpu, source->card)
                                   : *slice != '\0';
    const struct mig_profile *profile = mig_find_profile(source->geometry, slice);
    return !is_of_kind ? -1
           : profile   ? (int)(profile - source->geometry->profiles)
           : *slice    ? -1
                       : whole_card(evidence);
}

static bool is_same_work(const struct evidence *evidence, const char *task, const json_t *config)
{
    const char *key;
    json_t *value;
    json_object_foreach (evidence->work, key, value)
        if (json_at(config, key) &&
            strcmp(value_phrase(json_at(config, key)).text, value_phrase(value).text) != 0)
            return false;
    return strcmp(task, tenant_task_names[evidence->tenant->role]) == 0 &&
           json_at(config, "model") && number_at(config, "batch") >= 1 &&
           !json_at(config, "rate") && !json_at(config, "max_batch") && !json_at(config, "url") &&
           !json_at(config, "accumulate");
}

/* `run` has the config, the status and the memory, and `timed` the throughput. */
static void consider(struct evidence *evidence, const char *task, const json_t *run,
                     const json_t *timed)
{
    const json_t *config = json_at(run, "config");
    const int profile = is_same_work(evidence, task, config) ? find_profile(evidence, config) : -1;
    const double batch = number_at(config, "batch"), throughput = record_value(timed, "throughput"),
                 bytes = record_value(run, "peak_memory") + CONTEXT_BYTES;
    const bool has_failed = !record_ok(run) && strstr(text_at(run, "message"), "memory");
    if (profile >= 0 && (has_failed || (record_ok(run) && throughput > 0)))
        APPEND(evidence->findings, evidence->count,
               (struct finding){
                   profile, batch, has_failed ? NAN : batch / throughput, has_failed ? NAN : bytes,
                   record_value(timed, "latency_p99") * throughput / batch, has_failed});
}

static void gather(struct evidence *evidence)
{
    FOR_EACH (record, evidence->source->records) {
        if (is_estimate(record))
            continue;
        if (!record_is(record, "share"))
            consider(evidence, text_at(record, "command"), record, record);
        /* Green contexts and capped MPS give a tenant less than its device. */
        const json_t *tenants =
            strstr(" mig timeslice ", format_phrase(" %s ", text_at(record, "config.mode")).text)
                ? json_at(record, "tenants")
                : NULL;
        FOR_EACH (tenant, tenants)
            consider(evidence, text_at(tenant, "config.task"), tenant,
                     json_array_size(tenants) > 1 ? json_at(tenant, "alone") : tenant);
    }
}

/* The mean of the runs at the nearest batch on one side. `profile` may be -1 for any. */
struct neighbour {
    double batch, value, runs, least, most;
};

static struct neighbour nearest(const struct evidence *evidence, int profile, bool of_memory,
                                double batch, int side)
{
    struct neighbour best = {side * (double)INFINITY};
    for (const struct finding *finding = evidence->findings;
         finding < evidence->findings + evidence->count; finding++) {
        const double value = of_memory ? finding->bytes : finding->seconds;
        if (isnan(value) || (profile >= 0 && finding->profile != profile) ||
            side * (finding->batch - batch) < 0 || side * (finding->batch - best.batch) > 0)
            continue;
        if (finding->batch != best.batch)
            best = (struct neighbour){finding->batch, .least = value};
        best.least = fmin(best.least, value);
        best.most = fmax(best.most, value);
        best.value += (value - best.value) / ++best.runs;
    }
    return best;
}

/* Time and memory are a fixed part and one in proportion to the batch. So a line joins two runs,
 * and beyond them it errs on the high side. NaN without a run. */
static double interpolate(const struct evidence *evidence, int profile, bool of_memory,
                          double batch)
{
    const struct neighbour below = nearest(evidence, profile, of_memory, batch, -1),
                           above = nearest(evidence, profile, of_memory, batch, 1);
    if (below.runs == 0 || above.batch == batch)
        return above.runs > 0 ? above.value : NAN;
    if (above.runs == 0)
        return below.value * batch / below.batch;
    return below.value +
           (above.value - below.value) * (batch - below.batch) / (above.batch - below.batch);
}

static bool has_runs(const struct evidence *evidence, int profile)
{
    return !isnan(interpolate(evidence, profile, false, 1));
}

/* A smaller slice is no faster, and a larger one gains at most in proportion to its size. */
static double slowing_from(const struct evidence *evidence, int from, int to)
{
    const struct mig_profile *known = profile_of(evidence, from),
                             *wanted = profile_of(evidence, to);
    /* With MIG on, an A100 has 98 of its 108 multiprocessors. */
    const double unsliced = from == whole_card(evidence) ? 108.0 / 98 : 1;
    return unsliced * fmax(fmax((double)known->multiprocessors / wanted->multiprocessors,
                                known->memory / wanted->memory),
                           1);
}

/* Itself, or else the profile that promises the most. */
static int best_source(const struct evidence *evidence, int profile)
{
    double least = INFINITY;
    int best = profile;
    for (int from = 0; from <= whole_card(evidence) && !has_runs(evidence, profile); from++) {
        const double seconds = interpolate(evidence, from, false, (double)evidence->batch) *
                               slowing_from(evidence, from, profile);
        best = seconds < least ? from : best;
        least = fmin(least, seconds);
    }
    return best;
}

/* Empty if it is known to fit. */
static struct phrase memory_obstacle(const struct evidence *evidence, int profile)
{
    const double room = profile_of(evidence, profile)->memory, batch = (double)evidence->batch;
    const struct finding *failure = NULL;
    if (room < (double)evidence->tenant->memory)
        return format_phrase("it asks for %s", format_bytes((double)evidence->tenant->memory).text);
    for (const struct finding *finding = evidence->findings;
         finding < evidence->findings + evidence->count; finding++) {
        const double its_room = profile_of(evidence, finding->profile)->memory;
        if (!finding->has_failed && finding->batch >= batch && its_room <= room)
            return (struct phrase){""};
        failure =
            finding->has_failed && finding->batch <= batch && its_room >= room ? finding : failure;
    }
    if (failure)
        return format_phrase("a batch of %.0f ran out of memory on %s", failure->batch,
                             name_of(evidence, failure->profile));
    const double bytes =
        fmax(evidence->tenant->memory != UNSET ? (double)evidence->tenant->memory : NAN,
             interpolate(evidence, -1, true, batch));
    return isnan(bytes)   ? format_phrase("no record shows that a batch of %.0f fits", batch)
           : bytes > room ? format_phrase("it needs about %s", format_bytes(bytes).text)
                          : (struct phrase){""};
}

static void find_open_rate(const struct evidence *evidence, int from, double slowing,
                           struct slice_speed *speed)
{
    const struct tenant_config *tenant = evidence->tenant;
    struct queue_model queue = {batching_resolve(tenant->batching, tenant->job.batch),
                                tenant->load.arrivals};
    double *seconds = xcalloc((size_t)evidence->batch + 1, sizeof *seconds);
    for (int64_t batch = 1; batch <= evidence->batch; batch++)
        seconds[batch] = slowing * interpolate(evidence, from, false, (double)batch);
    queue.seconds = seconds;
    speed->rate = queue_capacity(&queue, tenant->load.limit);
    if (speed->rate == 0)
        speed->basis = format_phrase("one request alone takes %s",
                                     format_seconds(seconds[1] + queue.batching.max_wait).text);
    free(seconds);
}

/* For a tenant that takes batch after batch. */
static void hold_to_limit(const struct evidence *evidence, int from, double seconds,
                          struct slice_speed *speed)
{
    const double batch = nearest(evidence, from, false, (double)evidence->batch, 1).batch;
    double tail = NAN;
    for (const struct finding *finding = evidence->findings;
         finding < evidence->findings + evidence->count; finding++)
        if (finding->profile == from && (finding->batch == batch || isinf(batch)))
            tail = fmax(tail, finding->tail);
    if (seconds * fmax(tail, 1) > evidence->tenant->load.limit) {
        *speed = (struct slice_speed){
            .basis = format_phrase("%s takes %s", tail > 1 ? "one batch in 100" : "a batch",
                                   format_seconds(seconds * fmax(tail, 1)).text)};
    } else if (isnan(tail)) {
        speed->is_estimate = true;
        text_append(speed->basis.text, sizeof speed->basis.text, ", with no p99");
    }
}

static struct slice_speed speed_on(const struct evidence *evidence, int profile)
{
    const struct tenant_config *tenant = evidence->tenant;
    const struct mig_geometry *geometry = evidence->source->geometry;
    const double batch = (double)evidence->batch;
    struct slice_speed speed = {.basis = memory_obstacle(evidence, profile)};
    if (tenant->slice && mig_find_profile(geometry, tenant->slice) != &geometry->profiles[profile])
        speed.basis = format_phrase("it asks for %s", tenant->slice);
    if (*speed.basis.text)
        return speed;
    const int from = best_source(evidence, profile);
    const double slowing = from == profile ? 1 : slowing_from(evidence, from, profile),
                 seconds = slowing * interpolate(evidence, from, false, batch);
    const struct neighbour runs = nearest(evidence, from, false, batch, 1);
    const bool has_batch = runs.batch == batch, is_unsteady = runs.most > MOST_SPREAD * runs.least,
               is_simulated = tenant_is_open(tenant) && !isnan(tenant->load.limit);
    speed = (struct slice_speed){batch / seconds,
                                 from != profile || !has_batch || is_simulated || is_unsteady};
    speed.basis = format_phrase("%s%s%s%s", from == profile ? "measured" : "scaled from ",
                                from == profile ? "" : name_of(evidence, from),
                                has_batch ? "" : " at other batches",
                                is_simulated ? ", with a simulated tail" : "");
    if (is_unsteady)
        text_append(speed.basis.text, sizeof speed.basis.text, ", in runs %.1fx apart",
                    runs.most / runs.least);
    if (is_simulated)
        find_open_rate(evidence, from, slowing, &speed);
    else if (!isnan(tenant->load.limit))
        hold_to_limit(evidence, from, seconds, &speed);
    return speed;
}

static json_t *work_of(const struct job_config *job, const struct model *model)
{
    json_t *work = json_pack("{s:s, s:s, s:s, s:i, s:s}", "model", job->model, "framework",
                             "native", "precision", precision_names[job->device.precision], "ranks",
                             1, "size", size_names[job->size && model->tiny]);
    /* A run on real data may have waited for it. */
    record_set(work, "data", json_string("synthetic"));
    model = job->size && model->tiny ? model->tiny : model;
    if (task_takes_sequences(model->task))
        record_set(work, "seq",
                   json_integer(job->sequence != UNSET ? job->sequence : model->length));
    else
        record_set(work, "image_size",
                   json_integer(job->image_size != UNSET ? job->image_size : model->image_size));
    return work;
}

static enum status lack_records(const struct evidence *evidence, struct error *error)
{
    const struct job_config *job = &evidence->tenant->job;
    const bool has_length = json_at(evidence->work, "seq");
    return FAIL(error, ST_INVALID,
                "no record has its speed on this kind of GPU. There, run: trainmark share %s "
                "--task %s --tenants 1 "
                "--batch %s%" PRId64 " --%s %.0f --precision %s%s",
                job->model, tenant_task_names[evidence->tenant->role],
                tenant_is_open(evidence->tenant) && evidence->batch > 1 ? "1," : "",
                evidence->batch, has_length ? "seq" : "image-size",
                number_at(evidence->work, has_length ? "seq" : "image_size"),
                precision_names[job->device.precision], job->size ? " --size tiny" : "");
}

enum status slice_speeds(const struct speed_source *source, const struct tenant_config *tenant,
                         struct slice_speed *speeds, struct error *error)
{
    const struct job_config *job = &tenant->job;
    const struct model *model;
    TRY(model_find(job->model, &model, error));
    if (tenant->slice && !mig_find_profile(source->geometry, tenant->slice))
        return FAIL(error, ST_INVALID, "this GPU has no slice %s", tenant->slice);
    const int64_t usual = (job->size && model->tiny ? model->tiny : model)->batch;
    struct evidence evidence = {source, tenant, work_of(job, model),
                                tenant_is_open(tenant)
                                    ? batching_resolve(tenant->batching, job->batch).max_batch
                                : job->batch != UNSET ? job->batch
                                                      : usual};
    gather(&evidence);
    const enum status status =
        tenant_is_open(tenant) && evidence.batch > MOST_SIMULATED_BATCH
            ? FAIL(error, ST_INVALID, "a plan takes batches of requests up to %d",
                   MOST_SIMULATED_BATCH)
        : has_runs(&evidence, -1) ? ST_OK
                                  : lack_records(&evidence, error);
    for (int profile = 0; profile < source->geometry->count && status == ST_OK; profile++)
        speeds[profile] = speed_on(&evidence, profile);
    json_decref(evidence.work);
    free(evidence.findings);
    return status;
}
