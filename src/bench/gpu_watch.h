/* What a GPU did during timed steps: the gpu_* metrics of docs/telemetry.md. */
#pragma once

#include "backend/backend.h"
#include "bench/timing.h"

struct gpu_facts;
struct gpu_watch;

/* NULL for a device that is no GPU, and the other calls then do nothing. */
struct gpu_watch *gpu_watch_start(const struct device *);
struct gpu_watch *gpu_watch_start_on(const struct gpu_facts *);
/* For the keeper of so many processes on it. Power and energy are the whole card's. */
struct gpu_watch *gpu_watch_start_shared(const struct gpu_facts *, int processes);

/* Names the steps that the figures are about, in place of any before. `samples` is what this GPU
 * takes in a step, or NaN for work that has none. */
void gpu_watch_cover(struct gpu_watch *, const struct timing *, double samples);

/* The same for one stretch of time, with all its samples. */
void gpu_watch_cover_span(struct gpu_watch *, struct span, double samples);

/* Records the metrics and frees the watch. Passes `status` on, unless that is ST_OK and the GPU was
 * lost or corrupted its memory. */
enum status gpu_watch_finish(struct gpu_watch *, enum status status, json_t *record,
                             struct error *);
