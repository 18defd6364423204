/* What a generator draws. */
#pragma once

#include "workloads/job/job.h"

/* Gives a generator's scoring plan the noise of that batch. */
enum status send_noise(const struct job *, const struct plan *, int64_t batch, struct error *);
/* Puts a grid of its images into the record. */
enum status record_generated(const struct job *, const struct engine *, json_t *record,
                             struct error *);
