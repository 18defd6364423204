#include "data/prefetcher.h"

#include "base/clock.h"
#include "base/memory.h"
#include "system/cpus.h"

#include <omp.h>

int prefetch_threads(const struct prefetch_plan *plan)
{
    return plan->workers ? plan->workers : omp_get_max_threads();
}

/* The batch in use, the next, and enough beyond that for every worker to have something to do. */
int prefetch_depth(const struct prefetch_plan *plan)
{
    return plan->workers ? 2 + (int)divide_up(2 * plan->chunk * plan->workers, plan->batch) : 1;
}

static bool has_work(const struct prefetcher *self)
{
    return self->asked > 0 && self->claimed_step < self->asked - 1 + self->depth &&
           (!self->plan.steps || self->claimed_step < self->plan.steps);
}

/* Called with the lock, which it gives up while filling. */
static void fill_chunk(struct prefetcher *self, int worker)
{
    const struct prefetch_plan *plan = &self->plan;
    const int64_t step = self->claimed_step, first = self->claimed_slot;
    const int64_t end = MIN(first + plan->chunk, plan->batch);
    self->claimed_step += end == plan->batch;
    self->claimed_slot = end % plan->batch;
    pthread_mutex_unlock(&self->lock);
    for (int64_t slot = first; slot < end; slot++)
        plan->fill(plan->context, worker, step, slot);
    pthread_mutex_lock(&self->lock);
    self->slots_filled += end - first;
    self->filled[step % self->depth] += end - first;
    if (self->filled[step % self->depth] == plan->batch)
        pthread_cond_signal(&self->has_batch);
}

static void *work(void *context)
{
    struct prefetcher *self = context;
    pthread_mutex_lock(&self->lock);
    cpus_unpin_this_thread();
    const int worker = self->numbered++;
    const double start = clock_thread_seconds();
    while (!self->stops) {
        if (has_work(self))
            fill_chunk(self, worker);
        else
            pthread_cond_wait(&self->has_room, &self->lock);
    }
    self->cpu_seconds += clock_thread_seconds() - start;
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

enum status prefetcher_start(struct prefetcher *self, const struct prefetch_plan *plan,
                             struct error *error)
{
    *self = (struct prefetcher){*plan, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                PTHREAD_COND_INITIALIZER, .depth = prefetch_depth(plan)};
    self->filled = xcalloc((size_t)self->depth, sizeof *self->filled);
    self->threads = xcalloc((size_t)plan->workers, sizeof *self->threads);
    for (; self->started < plan->workers; self->started++) {
        const int cause = pthread_create(&self->threads[self->started], NULL, work, self);
        if (cause)
            return FAIL(error, ST_NO_MEMORY, "--workers: cannot start thread %d of %d: %s",
                        self->started + 1, plan->workers, strerror(cause));
    }
    return ST_OK;
}

int64_t prefetcher_next(struct prefetcher *self)
{
    const struct prefetch_plan *plan = &self->plan;
    const int64_t step = self->asked;
    if (plan->workers == 0) {
#pragma omp parallel for schedule(dynamic, plan->chunk)
        for (int64_t slot = 0; slot < plan->batch; slot++)
            plan->fill(plan->context, omp_get_thread_num(), step, slot);
        return self->asked++;
    }
    pthread_mutex_lock(&self->lock);
    if (step > 0)
        self->filled[(step - 1) % self->depth] = 0;
    self->asked++;
    pthread_cond_broadcast(&self->has_room);
    while (self->filled[step % self->depth] < plan->batch)
        pthread_cond_wait(&self->has_batch, &self->lock);
    pthread_mutex_unlock(&self->lock);
    return step;
}

void prefetcher_stop(struct prefetcher *self)
{
    if (!self->threads)
        return;
    pthread_mutex_lock(&self->lock);
    self->stops = true;
    pthread_cond_broadcast(&self->has_room);
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; i < self->started; i++)
        pthread_join(self->threads[i], NULL);
    free(self->threads);
    free(self->filled);
    self->threads = NULL;
}
