/* Capturing streams into graphs, and launching those. */
#include "driver/driver.h"

#include <pthread.h>

/* A queue for each stream that took part. A graph shares it with its instances. */
struct recording {
    int references, count;
    struct queue lanes[MAX_CAPTURED_STREAMS];
};

struct capture {
    struct capture *next;
    long number;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool is_invalid;
    struct recording *recording;
    CUstream streams[MAX_CAPTURED_STREAMS];
    struct ancestry ancestries[MAX_CAPTURED_STREAMS];
};

struct CUgraph_st {
    struct object object;
    struct recording *recording;
};

struct CUgraphExec_st {
    struct object object;
    long launches;
    struct recording *recording;
};

static struct capture *captures;

static CUresult invalidate(struct capture *capture, CUresult result, const char *what)
{
    capture->is_invalid = true;
    return VIOLATION(result, "%s during a capture", what);
}

bool double_is_capturing(CUstream stream)
{
    LOCK();
    return object_is(stream, STREAM) && stream->capture;
}

CUresult capture_forbid(const char *call, CUstream stream)
{
    for (struct capture *capture = captures; capture; capture = capture->next)
        if ((stream && stream->capture == capture) ||
            capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
            (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
             pthread_equal(capture->thread, pthread_self())))
            return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    return CUDA_SUCCESS;
}

static void join(struct capture *capture, CUstream stream)
{
    struct recording *recording = capture->recording;
    const int lane = recording->count++;
    recording->lanes[lane] = (struct queue){stream->object.context, .is_replayed = true};
    if (lane > 0)
        recording->lanes[lane - 1].sibling = &recording->lanes[lane];
    capture->streams[lane] = stream;
    stream->capture = capture;
    stream->lane = lane;
}

static struct queue *lane_of(CUstream stream)
{
    return &stream->capture->recording->lanes[stream->lane];
}

static CUresult capture_status(const struct capture *capture)
{
    return capture->is_invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    static long begun;
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream->capture)
        return VIOLATION(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    struct capture *capture = double_allocate(sizeof *capture);
    *capture = (struct capture){captures, ++begun, pthread_self(), mode,
                                .recording = double_allocate(sizeof(struct recording))};
    capture->recording->references = 1;
    captures = capture;
    join(capture, stream);
    return CUDA_SUCCESS;
}

CUresult capture_add_work(CUstream stream, struct step *step)
{
    queue_append(lane_of(stream), step);
    stream->capture->ancestries[stream->lane].work[stream->lane]++;
    return capture_status(stream->capture);
}

CUresult capture_record(CUstream stream, CUevent event)
{
    event->mark = queue_mark(lane_of(stream));
    event->capture_number = stream->capture->number;
    event->ancestry = stream->capture->ancestries[stream->lane];
    return capture_status(stream->capture);
}

CUresult capture_wait(CUstream stream, CUevent event)
{
    struct capture *capture = captures;
    while (capture && capture->number != event->capture_number)
        capture = capture->next;
    if (!capture && stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                          "a wait for an event from outside");
    if (!capture)
        return VIOLATION(CUDA_ERROR_CAPTURED_EVENT, "a wait for an event of a finished capture");
    if (stream->capture && stream->capture != capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                          "a wait for another capture");
    if (!stream->capture) {
        REQUIRE(capture->recording->count < MAX_CAPTURED_STREAMS);
        join(capture, stream);
    }
    queue_await(lane_of(stream), event->mark);
    int *work = capture->ancestries[stream->lane].work;
    for (int lane = 0; lane < MAX_CAPTURED_STREAMS; lane++)
        if (work[lane] < event->ancestry.work[lane])
            work[lane] = event->ancestry.work[lane];
    return capture_status(capture);
}

static void release_recording(struct recording *recording)
{
    if (--recording->references)
        return;
    for (int lane = 0; lane < recording->count; lane++)
        queue_release(&recording->lanes[lane]);
    free(recording);
}

static CUresult check_complete(const struct capture *capture)
{
    CHECK(capture_status(capture));
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return VIOLATION(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                         "a capture ended on another thread than it began on");
    for (int lane = 1; lane < capture->recording->count; lane++)
        if (capture->ancestries[0].work[lane] < capture->ancestries[lane].work[lane])
            return VIOLATION(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                             "a capture ended with unjoined work on another stream");
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    REQUIRE(graph);
    *graph = NULL;
    struct capture *capture = stream->capture, **link = &captures;
    if (!capture)
        return VIOLATION(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (stream->lane != 0)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "an end on a side stream");
    const CUresult result = check_complete(capture);
    for (int lane = 0; lane < capture->recording->count; lane++)
        capture->streams[lane]->capture = NULL;
    if (result == CUDA_SUCCESS) {
        *graph = object_create(GRAPH, sizeof **graph);
        (*graph)->recording = capture->recording;
    } else {
        release_recording(capture->recording);
    }
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    free(capture);
    return result;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long flags)
{
    ENTER();
    CHECK(object_check(__func__, graph, GRAPH));
    REQUIRE(instance && (flags == 0 || flags == CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY));
    *instance = object_create(GRAPH_EXEC, sizeof **instance);
    (*instance)->recording = graph->recording;
    graph->recording->references++;
    return CUDA_SUCCESS;
}

struct replay {
    struct recording *recording;
};

static void run_replay(const void *arguments)
{
    struct queue *lanes = ((const struct replay *)arguments)->recording->lanes;
    for (struct queue *lane = lanes; lane; lane = lane->sibling)
        queue_rewind(lane);
    for (struct queue *lane = lanes; lane; lane = lane->sibling)
        queue_drain(lane, lanes);
}

CUresult cuGraphUpload(CUgraphExec instance, CUstream stream)
{
    ENTER();
    CHECK(object_check(__func__, instance, GRAPH_EXEC));
    CHECK(object_check(__func__, stream, STREAM));
    return stream->capture ? capture_forbid(__func__, stream) : CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream)
{
    ENTER();
    CHECK(object_check(__func__, instance, GRAPH_EXEC));
    CHECK(object_check(__func__, stream, STREAM));
    if (stream->capture)
        return capture_forbid(__func__, stream);
    CHECK(count_launch(stream, &instance->launches));
    const struct replay replay = {instance->recording};
    return double_enqueue(stream, run_replay, &replay, sizeof replay);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER();
    CHECK(object_check(__func__, graph, GRAPH));
    release_recording(graph->recording);
    graph->object.kind = DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance)
{
    ENTER();
    CHECK(object_check(__func__, instance, GRAPH_EXEC));
    context_drain(this_context); /* since launches that are under way must still finish */
    release_recording(instance->recording);
    instance->object.kind = DESTROYED;
    return CUDA_SUCCESS;
}
