#include "analysis/queueing.h"

#include "base/memory.h"
#include "workloads/serving/trial.h"

#include <math.h>

enum { REQUESTS = 50000, HALVINGS = 10 };

/* `moments` are the arrivals at a rate of 1. */
static bool meets_limit(const struct queue_model *model, const double *moments, double rate,
                        double limit)
{
    struct batcher batcher = {model->batching};
    struct ticket *requests = xcalloc(REQUESTS, sizeof *requests);
    int late = 0, next = 0;
    for (double free_at = 0; next < REQUESTS || batcher.first;) {
        const double start = fmax(free_at, batcher_due(&batcher));
        if (next < REQUESTS && moments[next] / rate <= start) {
            requests[next] = (struct ticket){1, .arrived = moments[next] / rate};
            if (batcher_is_full(&batcher))
                late++;
            else
                batcher_add(&batcher, &requests[next]);
            next++;
            free_at = fmax(free_at, requests[next - 1].arrived);
            continue;
        }
        const int64_t size = MIN(batcher.samples, model->batching.max_batch);
        free_at = start + model->seconds[size];
        for (const struct ticket *request = batcher_take(&batcher, size); request;
             request = request->next)
            late += free_at - request->arrived > limit;
    }
    free(requests);
    return 100 * late <= REQUESTS;
}

double queue_capacity(const struct queue_model *model, double limit)
{
    const struct load load = {1, model->arrivals};
    double met = 0, failing = 0, *moments = xcalloc(REQUESTS, sizeof *moments);
    for (int i = 1; i < REQUESTS; i++)
        moments[i] = moments[i - 1] + arrival_gap(&load, i);
    for (int64_t batch = 1; batch <= model->batching.max_batch; batch++)
        failing = fmax(failing, (double)batch / model->seconds[batch]);
    for (int i = 0; i < HALVINGS; i++) {
        const double rate = (met + failing) / 2;
        *(meets_limit(model, moments, rate, limit) ? &met : &failing) = rate;
    }
    free(moments);
    return met;
}
