#include "workloads/serving/local.h"

#include "base/clock.h"

#include <math.h>
#include <sys/prctl.h>

struct numbered {
    struct ticket request;
    int64_t number;
};

struct bearing {
    struct served *served;
    struct load_trial *trial;
    struct batcher batcher;
    void *input;
};

/* After a sleep, it is the generator that is late. */
static void admit(struct bearing *bearing, double now, bool has_slept)
{
    struct load_trial *trial = bearing->trial;
    const bool is_closed = isnan(trial->load.rate);
    for (double due; (due = trial_due(trial, now)) <= now;) {
        if (is_closed && bearing->batcher.requests >= trial->load.concurrency)
            return;
        const int64_t number = trial_offer(trial, due, has_slept ? now - due : 0);
        if (batcher_is_full(&bearing->batcher)) {
            trial_fail(trial, "the queue was full");
            continue;
        }
        struct numbered *added = xcalloc(1, sizeof *added);
        *added = (struct numbered){{trial->load.samples, bearing->input, .arrived = due}, number};
        batcher_add(&bearing->batcher, &added->request);
    }
}

static void free_requests(struct ticket *request)
{
    for (struct ticket *next; request; request = next) {
        next = request->next;
        free(request);
    }
}

static enum status run_batch(struct bearing *bearing, struct error *error)
{
    struct load_trial *trial = bearing->trial;
    struct ticket *batch = served_take(bearing->served, &bearing->batcher);
    const enum status status = served_run(bearing->served, batch, error);
    trial->batches++;
    for (const struct ticket *request = batch; request && status == ST_OK;
         request = request->next) {
        trial->queue_seconds += request->started - request->arrived;
        trial->service_seconds += request->ended - request->started;
        trial_serve(trial, ((const struct numbered *)request)->number, request->ended);
    }
    free_requests(batch);
    return status;
}

static enum status bear(struct target *target, struct load_trial *trial, struct error *error)
{
    const struct local_target *local = (struct local_target *)target;
    struct bearing bearing = {
        local->served, trial, {local->batching}, served_invent_input(local->served)};
    enum status status = ST_OK;
    /* Or the kernel may add 50 us to each sleep. */
    prctl(PR_SET_TIMERSLACK, 1);
    trial_begin(trial);
    for (bool has_slept = false; status == ST_OK;) {
        const double now = clock_seconds();
        admit(&bearing, now, has_slept);
        const double due = batcher_due(&bearing.batcher),
                     next = isnan(trial->load.rate) ? due : fmin(due, trial_due(trial, now));
        if (isinf(next))
            break;
        has_slept = due > now;
        if (has_slept)
            clock_sleep_until(next);
        else
            status = run_batch(&bearing, error);
    }
    free_requests(bearing.batcher.first);
    free(bearing.input);
    return status;
}

struct local_target local_target(struct served *served, struct batching batching)
{
    return (struct local_target){{bear}, served, batching};
}
