/* A model that answers requests: a plan for each of a few batch sizes, on one device. */
#pragma once

#include "workloads/feed/upload.h"
#include "workloads/job/job.h"
#include "workloads/serving/batcher.h"

/* It must not move. */
struct served {
    struct job job;
    struct job_config config;
    struct device *device;
    struct engine engine;
    struct uploads uploads;
    struct shape input, output; /* of one sample, whose first axis is 1 */
    double *seconds;            /* that each of the engine's plans takes */
    struct batch staged;
    float *logits;
};

struct served_request {
    const struct job_config *config; /* its data is not used */
    int64_t batch;                   /* the largest; 0 for --batch, or the model's */
    bool varies_batch;
};

/* Finds bad input and fills in the record's config. Release the model even if this fails. */
enum status served_init(struct served *, const struct served_request *, json_t *record,
                        struct progress *, struct error *);
/* Opens the device, and settles `input` and `output`. */
enum status served_open(struct served *, json_t *record, struct error *);
/* Checks and tunes the kernels, loads the weights and times each plan. */
enum status served_start(struct served *, json_t *record, struct error *);
/* Checks the kernels again, and records the memory. */
enum status served_finish(struct served *, json_t *record, struct error *);
void served_release(struct served *);

bool served_takes_tokens(const struct served *);

/* The batch that is to leave now. It leaves some behind if padding it would cost more. */
struct ticket *served_take(const struct served *, struct batcher *);
/* Computes a list of requests, and sets their times. */
enum status served_run(struct served *, struct ticket *, struct error *);

/* Random input for the largest batch. To be freed. */
void *served_invent_input(const struct served *);
