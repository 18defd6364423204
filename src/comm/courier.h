/*
 * Keeps operations moving and the watchdog awake. MPI works only while it is being called, so a
 * thread of its own calls it while the main thread computes, and the main thread while it waits.
 */
#pragma once

#include "comm/lanes.h"
#include "comm/watchdog.h"

#include <pthread.h>
#include <stdatomic.h>

struct courier {
    struct lanes lanes;
    struct watchdog watchdog;
    /* Called once, from either thread, before the process ends. */
    void (*on_fault)(void *context, const struct fault *);
    void *fault_context;

    pthread_mutex_t lock; /* over all of the above, and over MPI */
    pthread_cond_t has_work;
    pthread_t thread;
    _Atomic(const char *) phase;
    _Atomic double on_device_since; /* 0 unless the main thread waits for collectives there */
    enum status (*check_device)(void *device, struct error *);
    void *device;
    bool must_stop;
    double moved_at, watched_at;
};

/* Once MPI has started and the first group is filled in. The courier must not move. */
enum status courier_start(struct courier *, struct error *);
/* Takes leave of the other ranks, and releases. Returns false if they do not answer. */
bool courier_stop(struct courier *);

/* For a case of that many ranks, or with 0 for the time between cases. `timeout` may be NaN. */
void courier_watch_case(struct courier *, int ranks, double timeout);

/* Has `check` asked from time to time whether the device's collectives are sound. NULL ends that.
 */
void courier_watch_device(struct courier *, enum status (*check)(void *device, struct error *),
                          void *device);
void courier_await_device(struct courier *, bool is_waiting);
/* Has rank 0 end the job, for this rank's error. */
_Noreturn void courier_give_up(struct courier *, const struct error *);

void courier_send(struct courier *, struct operation *);
/* Returns when the operation has finished. After a fault it does not return. */
void courier_wait(struct courier *, const struct operation *);
/* Both at once, without waking the thread. */
void courier_run(struct courier *, struct operation *);
double courier_bytes_sent(struct courier *);
