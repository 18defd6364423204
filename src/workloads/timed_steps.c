#include "workloads/timed_steps.h"

#include "base/clock.h"
#include "bench/gpu_watch.h"

enum status timed_steps_run(struct timed_steps *steps, const struct supply *supply,
                            const struct timing_policy *policy, struct timed_work work,
                            json_t *record, struct error *error)
{
    const struct device *device = supply->engine->device;
    struct team *others = job_others(steps->job);
    struct watched_progress watched;
    work.clock = clock_seconds;
    work.size = &supply->size;
    work.own_seconds = supply_own_seconds(supply);
    TRY(team_agree(others, ST_OK, error));
    if (others)
        traffic_begin(&steps->scaling.traffic, others);
    struct gpu_watch *gpu = gpu_watch_start(device);
    steps->progress = watched_progress_init(&watched, steps->progress);
    const enum status status = timing_run(&steps->timing, policy, &work, error);
    watched.telemetry.has_neighbours = job_shares_cores(steps->job);
    telemetry_finish(&watched.telemetry, device->threads, record);
    if (others)
        traffic_end(&steps->scaling.traffic, others);
    steps->progress = watched.next;
    gpu_watch_cover(gpu, &steps->timing, (double)job_step_samples(steps->job));
    return gpu_watch_finish(gpu, status, record, error);
}

void timed_steps_note(struct timed_steps *steps, struct supply *supply, struct step_times times)
{
    supply_note_step(supply);
    if (job_others(steps->job))
        scaling_note_step(&steps->scaling, times);
}

void timed_steps_finish(struct timed_steps *steps, enum status status, json_t *record)
{
    feed_record_unreadable(&steps->job->feed, record);
    if (status == ST_OK && job_others(steps->job))
        scaling_record(&steps->scaling, steps->job, &steps->timing, record);
    scaling_release(&steps->scaling);
    timing_release(&steps->timing);
}
