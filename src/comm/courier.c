#include "comm/courier.h"

#include "base/clock.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

static const double WATCH_SECONDS = 0.05, SUSPENDED_SECONDS = 1, LINGER_SECONDS = 1,
                    LEAVE_SECONDS = 5;
/* The thread shares its core with the arithmetic, so it sleeps for longer as less is happening. */
static const double SHORTEST_NAP = 50e-6, LONGEST_NAP = 1e-3;
/* The main thread spins while the wait may be short, and then gives way to others on its core. */
static const double SPIN_SECONDS = 50e-6, YIELD_SECONDS = 5e-3;
/* A rank with no part in a case must not disturb those that have one. */
static const double IDLE_SECONDS = 0.5, IDLE_NAP = 2e-3;

static void nap(double seconds)
{
    clock_sleep_until(clock_seconds() + seconds);
}

static _Noreturn void end_job(struct courier *courier, const struct fault *fault)
{
    enum { EXIT_FAILED = 1, EXIT_INTERRUPTED = 130, ABORT_SECONDS = 2 };
    struct watchdog *watchdog = &courier->watchdog;
    const int code = fault->error.status == ST_INTERRUPTED ? EXIT_INTERRUPTED : EXIT_FAILED;
    courier->on_fault(courier->fault_context, fault);
    /* From here on, MPI may hang on the rank that is gone. */
    alarm(ABORT_SECONDS);
    if (fault->is_mine_to_tell) {
        watchdog->own.kind = PULSE_ABORT;
        watchdog_exchange(watchdog);
        nap(WATCH_SECONDS);
        watchdog_exchange(watchdog);
        /* Only this ends a rank that is stopped, under a launcher that would wait for it. */
        watchdog->mpi->abort_all(code);
    }
    /* A launcher kills all as soon as one exits, so the one that tells must have time. */
    nap(LINGER_SECONDS);
    _exit(code);
}

static void note_failure(struct courier *courier, const struct error *error)
{
    struct pulse *own = &courier->watchdog.own;
    if (!*own->failure)
        text_append(own->failure, sizeof own->failure, "%s", error->text);
}

static void watch_device(struct courier *courier)
{
    const double since = atomic_load(&courier->on_device_since);
    struct error error;
    courier->watchdog.own.on_device = since ? courier->watched_at - since : 0;
    if (courier->check_device && courier->check_device(courier->device, &error) != ST_OK)
        note_failure(courier, &error);
}

static void watch(struct courier *courier)
{
    struct watchdog *watchdog = &courier->watchdog;
    struct fault fault;
    /* A job that was suspended has not been let down by anyone. */
    if (clock_seconds() - courier->watched_at > SUSPENDED_SECONDS) {
        courier->moved_at = clock_seconds();
        watchdog_forgive_silence(watchdog);
        double since = atomic_load(&courier->on_device_since);
        if (since)
            atomic_compare_exchange_strong(&courier->on_device_since, &since, courier->moved_at);
    }
    courier->watched_at = clock_seconds();
    watchdog->own.awaited = lanes_awaited(&courier->lanes);
    watchdog->own.stuck = courier->lanes.last ? courier->watched_at - courier->moved_at : 0;
    snprintf(watchdog->own.phase, sizeof watchdog->own.phase, "%s", atomic_load(&courier->phase));
    watch_device(courier);
    watchdog_exchange(watchdog);
    /* Between cases, rank 0 has nothing to record a fault for. The next case finds it. */
    if ((watchdog->active || watchdog->rank) &&
        watchdog_judge(watchdog, courier->lanes.broken_peer, &fault))
        end_job(courier, &fault);
}

/* With the lock held. Returns the seconds since anything moved. */
static double poll_once(struct courier *courier)
{
    const bool moved = lanes_advance(&courier->lanes);
    const double now = clock_seconds();
    courier->moved_at = moved ? now : courier->moved_at;
    if (now - courier->watched_at >= WATCH_SECONDS)
        watch(courier);
    return now - courier->moved_at;
}

static void *work_in_background(void *context)
{
    struct courier *courier = context;
    pthread_mutex_lock(&courier->lock);
    while (!courier->must_stop) {
        const double still = poll_once(courier);
        const double seconds =
            courier->lanes.last ? fmin(SHORTEST_NAP + still, LONGEST_NAP) : WATCH_SECONDS;
        clock_wait_until(&courier->has_work, &courier->lock, clock_seconds() + seconds);
    }
    pthread_mutex_unlock(&courier->lock);
    return NULL;
}

enum status courier_start(struct courier *courier, struct error *error)
{
    lanes_init(&courier->lanes, courier->watchdog.mpi);
    watchdog_init(&courier->watchdog);
    atomic_init(&courier->phase, "starting");
    pthread_mutex_init(&courier->lock, NULL);
    clock_condition_init(&courier->has_work);
    const int cause = pthread_create(&courier->thread, NULL, work_in_background, courier);
    return cause ? FAIL(error, ST_IO, "cannot start a thread: %s", strerror(cause)) : ST_OK;
}

bool courier_stop(struct courier *courier)
{
    struct watchdog *watchdog = &courier->watchdog;
    pthread_mutex_lock(&courier->lock);
    courier->must_stop = true;
    pthread_cond_signal(&courier->has_work);
    pthread_mutex_unlock(&courier->lock);
    pthread_join(courier->thread, NULL);

    const double deadline = clock_seconds() + LEAVE_SECONDS;
    watchdog->own.kind = PULSE_DONE;
    for (; !watchdog_is_done(watchdog) && clock_seconds() < deadline; nap(LONGEST_NAP))
        watchdog_exchange(watchdog);
    if (!watchdog_is_done(watchdog))
        return false;
    watchdog_release(watchdog);
    lanes_release(&courier->lanes);
    return true;
}

void courier_watch_case(struct courier *courier, int ranks, double timeout)
{
    pthread_mutex_lock(&courier->lock);
    courier->watchdog.active = ranks;
    courier->watchdog.timeout = timeout;
    courier->watchdog.deadline = clock_seconds() + timeout;
    pthread_mutex_unlock(&courier->lock);
}

void courier_watch_device(struct courier *courier,
                          enum status (*check)(void *device, struct error *), void *device)
{
    pthread_mutex_lock(&courier->lock);
    courier->check_device = check;
    courier->device = device;
    pthread_mutex_unlock(&courier->lock);
}

void courier_await_device(struct courier *courier, bool is_waiting)
{
    atomic_store(&courier->on_device_since, is_waiting ? clock_seconds() : 0);
}

void courier_give_up(struct courier *courier, const struct error *error)
{
    pthread_mutex_lock(&courier->lock);
    note_failure(courier, error);
    for (;; nap(IDLE_NAP))
        poll_once(courier);
}

static void add(struct courier *courier, struct operation *operation)
{
    courier->moved_at = courier->lanes.last ? courier->moved_at : clock_seconds();
    lanes_add(&courier->lanes, operation);
}

void courier_send(struct courier *courier, struct operation *operation)
{
    pthread_mutex_lock(&courier->lock);
    add(courier, operation);
    pthread_cond_signal(&courier->has_work);
    pthread_mutex_unlock(&courier->lock);
}

static void finish(struct courier *courier, const struct operation *operation)
{
    while (operation->lanes_left) {
        const double still = poll_once(courier);
        if (still > YIELD_SECONDS)
            nap(still > IDLE_SECONDS ? IDLE_NAP : SHORTEST_NAP);
        else if (still > SPIN_SECONDS)
            sched_yield();
    }
    if (courier->lanes.last)
        pthread_cond_signal(&courier->has_work);
}

void courier_wait(struct courier *courier, const struct operation *operation)
{
    pthread_mutex_lock(&courier->lock);
    finish(courier, operation);
    pthread_mutex_unlock(&courier->lock);
}

void courier_run(struct courier *courier, struct operation *operation)
{
    pthread_mutex_lock(&courier->lock);
    add(courier, operation);
    finish(courier, operation);
    pthread_mutex_unlock(&courier->lock);
}

double courier_bytes_sent(struct courier *courier)
{
    pthread_mutex_lock(&courier->lock);
    const double bytes = courier->lanes.bytes_sent;
    pthread_mutex_unlock(&courier->lock);
    return bytes;
}
