#include "system/gpu_sampler.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>
#include <signal.h>

/* The driver refreshes its counters only ten times a second. */
static const double PAUSE_SECONDS = 0.2;

static void take_sample(struct gpu_sampler *sampler, bool marks)
{
    /* The energy is read first, since it is set against the time. */
    struct gpu_sample sample = {clock_seconds()};
    sample.values[GAUGE_ENERGY] = monitor_read(sampler->monitor, GAUGE_ENERGY);
    if (marks)
        monitor_mark(sampler->monitor);
    for (enum gauge gauge = 0; gauge < CHANGING_GAUGES; gauge++)
        if (gauge != GAUGE_ENERGY)
            sample.values[gauge] =
                marks || gauge < GAUGE_SM_ACTIVITY ? monitor_read(sampler->monitor, gauge) : NAN;
    APPEND(sampler->samples, sampler->count, sample);
}

static bool pause_unless_stopped(struct gpu_sampler *sampler)
{
    const double until = clock_seconds() + PAUSE_SECONDS;
    pthread_mutex_lock(&sampler->lock);
    while (!sampler->must_stop && clock_wait_until(&sampler->wake, &sampler->lock, until))
        continue;
    const bool goes_on = !sampler->must_stop;
    pthread_mutex_unlock(&sampler->lock);
    return goes_on;
}

static void *keep_sampling(void *sampler)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (pause_unless_stopped(sampler))
        take_sample(sampler, true);
    return NULL;
}

enum status gpu_sampler_start(struct gpu_sampler *sampler, struct monitor *monitor,
                              struct error *error)
{
    *sampler = (struct gpu_sampler){monitor, .lock = PTHREAD_MUTEX_INITIALIZER};
    clock_condition_init(&sampler->wake);
    take_sample(sampler, true);
    const int failure = pthread_create(&sampler->thread, NULL, keep_sampling, sampler);
    if (failure)
        return FAIL(error, ST_UNSUPPORTED, "no thread could be started to read NVML: %s",
                    strerror(failure));
    return ST_OK;
}

void gpu_sampler_stop(struct gpu_sampler *sampler)
{
    pthread_mutex_lock(&sampler->lock);
    sampler->must_stop = true;
    pthread_cond_signal(&sampler->wake);
    pthread_mutex_unlock(&sampler->lock);
    pthread_join(sampler->thread, NULL);
    pthread_cond_destroy(&sampler->wake);
    /* The last mark may be too recent for another. */
    take_sample(sampler, false);
}
