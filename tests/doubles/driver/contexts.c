/* Primary contexts, and the handles that belong to them. */
#include "driver/driver.h"

#include <pthread.h>

static const char *const KIND_NAMES[] = {
    [STREAM] = "stream", [EVENT] = "event",       [GRAPH] = "graph",
    [MODULE] = "module", [FUNCTION] = "function", [GRAPH_EXEC] = "instantiated graph"};

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct CUctx_st contexts[DOUBLE_MAX_GPUS];
static struct object *objects;
_Thread_local CUcontext this_context;

int lock_driver(void)
{
    return pthread_mutex_lock(&mutex);
}

void unlock_driver(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

int double_current_gpu(void)
{
    LOCK();
    return this_context && this_context->retained ? this_context->gpu : -1;
}

CUresult context_check(const char *call)
{
    if (!this_context)
        return VIOLATION(CUDA_ERROR_INVALID_CONTEXT, "%s on a thread with no context", call);
    if (!this_context->retained)
        return VIOLATION(CUDA_ERROR_CONTEXT_IS_DESTROYED, "%s in a released context", call);
    return this_context->failure;
}

void context_drain(CUcontext context)
{
    for (struct queue *queue = context->queues; queue; queue = queue->sibling)
        queue_drain(queue, context->queues);
}

bool fault_is_due(const char *name, long *count)
{
    return ++*count == double_fault(name, this_context->gpu);
}

void *object_create(enum kind kind, size_t size)
{
    struct object *object = double_allocate(size);
    *object = (struct object){kind, this_context, objects};
    return objects = object;
}

bool object_is(const void *handle, enum kind kind)
{
    /* The default streams have small numbers for handles. */
    return (uintptr_t)handle > 2 && ((const struct object *)handle)->kind == kind;
}

CUresult object_check(const char *call, const void *handle, enum kind kind)
{
    if (!object_is(handle, kind))
        return VIOLATION(CUDA_ERROR_INVALID_HANDLE, "%s was given no live %s", call,
                         KIND_NAMES[kind]);
    if (((const struct object *)handle)->context != this_context)
        return VIOLATION(CUDA_ERROR_INVALID_HANDLE, "%s was given another context's %s", call,
                         KIND_NAMES[kind]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    LOCK();
    int gpu;
    CHECK(device_find(__func__, device, &gpu));
    REQUIRE(context);
    contexts[gpu].gpu = gpu;
    contexts[gpu].retained++;
    *context = &contexts[gpu];
    return CUDA_SUCCESS;
}

/* Nothing can be freed in a failed context, so nothing leaks there. Its failure outlasts it. */
static CUresult destroy(CUcontext context)
{
    context_drain(context);
    const char *leaked = memory_release(context) ? "allocation or pinned range" : NULL;
    for (struct object *object = objects; object; object = object->next)
        if (object->context == context && object->kind != DESTROYED) {
            leaked = KIND_NAMES[object->kind];
            object->kind = DESTROYED;
        }
    context->queues = NULL;
    memset(context->reaches, 0, sizeof context->reaches);
    if (leaked && !context->failure)
        double_violation("the context of GPU %d was released with a leaked %s", context->gpu,
                         leaked);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    LOCK();
    int gpu;
    CHECK(device_find(__func__, device, &gpu));
    if (!contexts[gpu].retained)
        return VIOLATION(CUDA_ERROR_INVALID_CONTEXT, "a context was released too often");
    return --contexts[gpu].retained ? CUDA_SUCCESS : destroy(&contexts[gpu]);
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    LOCK();
    if (context && !context->retained)
        return VIOLATION(CUDA_ERROR_INVALID_CONTEXT, "a released context was made current");
    this_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER();
    REQUIRE(flags == 0);
    if (!peer || !peer->retained || peer == this_context)
        return VIOLATION(CUDA_ERROR_INVALID_CONTEXT, "a peer must be another live context");
    if (!double_setting("PEER_ACCESS", 1))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (this_context->reaches[peer->gpu])
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    this_context->reaches[peer->gpu] = true;
    return CUDA_SUCCESS;
}
