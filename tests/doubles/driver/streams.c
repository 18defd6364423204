/* Streams and events. The default streams are not modelled, so using one is a violation. */
#include "driver/driver.h"

#include <unistd.h>

/* Drivers export both versions. This one has only the first, as those before 12.8 do. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

/* As on a GPU, a host that runs this far ahead has to wait. */
enum { LONGEST_BACKLOG = 1 << 14 };

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    ENTER();
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *created, unsigned flags, int priority)
{
    ENTER();
    (void)priority; /* any number is clamped, and none promises an order */
    REQUIRE(created && flags <= CU_STREAM_NON_BLOCKING);
    CUstream stream = *created = object_create(STREAM, sizeof *stream);
    stream->queue = (struct queue){this_context, this_context->queues};
    this_context->queues = &stream->queue;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    if (stream->capture)
        return capture_forbid(__func__, stream);
    /* Its queue stays in the context, since the work is still to be done. */
    stream->object.kind = DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    /* Outside the lock, which other threads need meanwhile. */
    const long microseconds = double_setting("WAIT_US", 0);
    if (microseconds)
        usleep((useconds_t)microseconds);
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    CHECK(capture_forbid(__func__, stream));
    queue_drain(&stream->queue, this_context->queues);
    return this_context->failure;
}

CUresult double_enqueue(CUstream stream, void (*run)(const void *), const void *arguments,
                        size_t size)
{
    LOCK();
    CHECK(context_check("a launch"));
    CHECK(object_check("a launch", stream, STREAM));
    struct step *step = step_running(run, arguments, size);
    if (stream->capture)
        return capture_add_work(stream, step);
    queue_append(&stream->queue, step);
    if (stream->queue.backlog > LONGEST_BACKLOG)
        queue_drain(&stream->queue, this_context->queues);
    return CUDA_SUCCESS;
}

static void lose_gpu(const void *unused)
{
    (void)unused;
    double_fail_context(CUDA_ERROR_LAUNCH_FAILED);
}

CUresult count_launch(CUstream stream, bool is_graph)
{
    if (!stream->capture &&
        (fault_is_due("lost-gpu", &this_context->launches) ||
         (is_graph && fault_is_due("lost-gpu-in-graph", &this_context->graph_launches))))
        return double_enqueue(stream, lose_gpu, NULL, 0);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *created, unsigned flags)
{
    ENTER();
    REQUIRE(created && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    CUevent event = *created = object_create(EVENT, sizeof *event);
    event->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

static void forget_record(CUevent event)
{
    mark_release(event->mark);
    event->mark = NULL;
    event->capture_number = 0;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER();
    CHECK(object_check(__func__, event, EVENT));
    forget_record(event);
    event->object.kind = DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    CHECK(object_check(__func__, event, EVENT));
    CHECK(object_check(__func__, stream, STREAM));
    forget_record(event);
    if (stream->capture)
        return capture_record(stream, event);
    event->mark = queue_mark(&stream->queue);
    return CUDA_SUCCESS;
}

/* The event may be another context's. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    if (!object_is(event, EVENT))
        return object_check(__func__, event, EVENT);
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT);
    if (!event->mark)
        return CUDA_SUCCESS;
    if (stream->capture || event->capture_number)
        return capture_wait(stream, event);
    queue_await(&stream->queue, event->mark);
    return CUDA_SUCCESS;
}

static CUresult check_timed(CUevent event)
{
    CHECK(object_check("cuEventElapsedTime", event, EVENT));
    if (event->capture_number)
        return VIOLATION(CUDA_ERROR_CAPTURED_EVENT, "an event recorded in a capture has no time");
    if (!event->mark || !event->is_timed)
        return VIOLATION(CUDA_ERROR_INVALID_HANDLE, "an event was not recorded, or not timed");
    return event->mark->is_reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER();
    REQUIRE(milliseconds);
    CHECK(check_timed(start));
    CHECK(check_timed(end));
    *milliseconds = (float)(1e3 * (end->mark->seconds - start->mark->seconds));
    return CUDA_SUCCESS;
}
