#include "driver/driver.h"

#include <math.h>
#include <time.h>

static CUcontext running_context;
static double claimed_seconds;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

struct step *step_running(void (*run)(const void *), const void *arguments, size_t size)
{
    struct step *step = double_allocate(sizeof *step + size);
    step->run = run;
    if (size)
        memcpy(step->arguments, arguments, size);
    return step;
}

void queue_append(struct queue *queue, struct step *step)
{
    static long steps;
    step->number = ++steps;
    step->enqueued_at = now();
    *(queue->first ? &queue->last->next : &queue->first) = step;
    queue->last = step;
    queue->backlog++;
    if (!queue->pending)
        queue->pending = step;
}

void queue_await(struct queue *queue, struct mark *mark)
{
    struct step *step = double_allocate(sizeof *step);
    step->awaits = mark;
    mark->references++;
    queue_append(queue, step);
}

struct mark *queue_mark(struct queue *queue)
{
    struct step *step = double_allocate(sizeof *step);
    struct mark *mark = step->reaches = double_allocate(sizeof *mark);
    *mark = (struct mark){2, queue};
    queue_append(queue, step);
    return mark;
}

void mark_release(struct mark *mark)
{
    if (mark && --mark->references == 0)
        free(mark);
}

static void drop_first(struct queue *queue)
{
    struct step *step = queue->first;
    queue->first = step->next;
    queue->backlog--;
    mark_release(step->awaits);
    mark_release(step->reaches);
    free(step);
}

void double_fail_context(CUresult failure)
{
    if (running_context && !running_context->failure)
        running_context->failure = failure;
}

void step_claim_seconds(double seconds)
{
    claimed_seconds = seconds;
}

static void run_next(struct queue *queue)
{
    const struct step *step = queue->pending;
    queue->pending = step->next;
    queue->seconds = fmax(queue->seconds, step->awaits ? step->awaits->seconds : step->enqueued_at);
    if (step->reaches) {
        step->reaches->is_reached = true;
        step->reaches->seconds = queue->seconds;
    }
    if (step->run && !queue->context->failure) {
        running_context = queue->context;
        memory_open(queue->context);
        const double start = now();
        claimed_seconds = 0;
        step->run(step->arguments);
        queue->seconds += claimed_seconds > 0 ? claimed_seconds : now() - start;
    }
    if (!queue->is_replayed)
        drop_first(queue);
}

static bool is_ready(const struct queue *queue)
{
    const struct step *step = queue->pending;
    return step && (!step->awaits || step->awaits->is_reached);
}

/* A wait is there to keep later work behind earlier work, so the newest goes first if it may. */
static struct queue *newest_ready(struct queue *siblings)
{
    struct queue *newest = NULL;
    for (struct queue *queue = siblings; queue; queue = queue->sibling)
        if (is_ready(queue) && (!newest || queue->pending->number > newest->pending->number))
            newest = queue;
    return newest;
}

static struct queue *holding_up(struct queue *queue)
{
    while (!is_ready(queue))
        queue = queue->pending->awaits->queue;
    return queue;
}

void queue_drain(struct queue *queue, struct queue *siblings)
{
    static int depth;
    const bool is_lazy = double_setting("LAZY_STREAMS", 0);
    depth++;
    while (queue->pending) {
        struct queue *overtaker = is_lazy ? NULL : newest_ready(siblings);
        run_next(overtaker ? overtaker : holding_up(queue));
    }
    if (--depth == 0)
        memory_close();
}

void queue_rewind(struct queue *queue)
{
    queue->pending = queue->first;
    for (const struct step *step = queue->first; step; step = step->next)
        if (step->reaches)
            step->reaches->is_reached = false;
}

void queue_release(struct queue *queue)
{
    while (queue->first)
        drop_first(queue);
    queue->pending = NULL;
}
