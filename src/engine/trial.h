/*
 * A trial runs a kernel on random scratch data, times it, and compares sampled outputs with the
 * plain kernel's. It never touches the store. A recurrence is checked by induction: a sample must
 * follow from what the kernel itself gave for the step before.
 */
#pragma once

#include "backend/backend.h"

enum { TRIAL_MAX_SAMPLES = 512 };

/* Borrowed device memory. Its front holds random numbers that trial after trial reads. */
struct scratch {
    struct device *device;
    char *memory;
    char *host; /* a mirror for the plain kernels, or `memory` itself */
    size_t bytes, random_bytes;
    uint64_t draw; /* another value samples other elements */
};

void scratch_init(struct scratch *, struct device *, void *memory, size_t bytes);
void scratch_release(struct scratch *);

/* How much scratch a trial of this call needs. */
size_t trial_bytes(const struct op_def *, const struct call *);

struct expectation {
    double value[TRIAL_MAX_SAMPLES][MAX_OUTPUTS];
    double scale[MAX_OUTPUTS]; /* the typical size of each output */
};

struct trial {
    struct scratch *scratch;
    const struct op_def *op;
    const struct call *call;
    size_t in_at[MAX_INPUTS], out_at[MAX_OUTPUTS];
    int samples;
    int64_t index[TRIAL_MAX_SAMPLES][MAX_OUTPUTS];
    struct expectation expected;
};

/* Makes the inputs and the expected values. A scratch serves one trial at a time. */
enum status trial_init(struct trial *, struct scratch *, const struct op_def *, const struct call *,
                       struct error *);

struct trial_result {
    double seconds;
    bool correct, was_refused; /* the second by a library, which would not run it */
    struct phrase mismatch;    /* the first, if not correct */
    uint64_t digest; /* of the samples' bits or, if the kernel varies, of which were right */
};

/* Whether the device can run a trial as it runs a step, without the host's cost of each launch. */
bool trial_can_replay(const struct device *);
/* Fails only if the device does. A kernel must have run once before it is replayed. */
enum status trial_run(const struct trial *, const struct kernel *, void *workspace, bool replays,
                      struct trial_result *, struct error *);

/* What a trial feeds that input. */
struct range trial_range(const struct op_def *, const struct call *, int slot);
/* The relative error that a precision below fp32 adds to that output. */
double trial_rounding(enum precision, const struct op_def *, const struct call *, int slot);
