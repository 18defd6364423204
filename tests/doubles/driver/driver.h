/* What the files of the driver's double share. One lock covers all of it. */
#pragma once

#include "doubles.h"
#include "driver/queue.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        const CUresult checked = (call);                                                           \
        if (checked != CUDA_SUCCESS)                                                               \
            return checked;                                                                        \
    } while (0)

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return VIOLATION(CUDA_ERROR_INVALID_VALUE, "%s needs %s", __func__, #condition);       \
    } while (0)

int lock_driver(void);
void unlock_driver(const int *);
/* Until the function returns. */
#define LOCK() const int lock __attribute__((cleanup(unlock_driver), unused)) = lock_driver()
/* Starts a call that needs a working context on this thread. */
#define ENTER()                                                                                    \
    LOCK();                                                                                        \
    CHECK(context_check(__func__))

struct CUctx_st {
    int gpu, retained;
    unsigned green_multiprocessors; /* 0 for a primary context */
    CUresult failure;
    bool reaches[DOUBLE_MAX_GPUS];
    long allocations, launches, copies; /* for injected faults */
    struct queue *queues;
};

extern _Thread_local CUcontext this_context;

enum kind { DESTROYED, STREAM, EVENT, GRAPH, GRAPH_EXEC, MODULE, FUNCTION };

/* Each handle starts with one. They are never freed, so that a late use can be told. */
struct object {
    enum kind kind;
    CUcontext context;
    struct object *next;
};

enum { MAX_CAPTURED_STREAMS = 16 };

/* How much work of each captured stream comes before a point. */
struct ancestry {
    int work[MAX_CAPTURED_STREAMS];
};

struct CUstream_st {
    struct object object;
    struct queue queue;
    struct capture *capture;
    int lane; /* its number in that capture */
};

struct CUevent_st {
    struct object object;
    bool is_timed;
    struct mark *mark;   /* its latest record */
    long capture_number; /* if that was captured */
    struct ancestry ancestry;
};

/* devices.c */
CUresult device_find(const char *call, CUdevice, int *gpu);

/* slices.c */
/* Holds the slice that CUDA_VISIBLE_DEVICES names, or else the first. False if there is none. */
bool slice_take(const char *visible, struct double_gpu *);
bool mps_join(void);

/* contexts.c */
CUresult context_check(const char *call);
void context_drain(CUcontext);
/* Counts one more, and says whether it is the one that the fault names. */
bool fault_is_due(const char *name, long *count);
void *object_create(enum kind, size_t size);
bool object_is(const void *handle, enum kind);
/* It must also belong to the current context. */
CUresult object_check(const char *call, const void *handle, enum kind);

/* memory.c */
enum place { PLACE_INVALID, PLACE_DEVICE, PLACE_PINNED, PLACE_PAGEABLE };
enum place memory_place(const void *start, size_t bytes, CUcontext *owner);
/* Makes a context's memory accessible, until memory_close. */
void memory_open(CUcontext);
void memory_close(void);
/* Gives the number of allocations and pinned ranges that were left. */
int memory_release(CUcontext);

static inline void *pointer_to(CUdeviceptr address)
{
    void *pointer;
    memcpy(&pointer, &address, sizeof pointer);
    return pointer;
}

/* streams.c */
/* Loses the GPU at this point in the stream, if a fault asks for that. */
CUresult count_launch(CUstream, long *launches_of_graph);

/* capture.c */
/* For calls that a capture forbids. It then ends in an error. */
CUresult capture_forbid(const char *call, CUstream or_null);
CUresult capture_add_work(CUstream, struct step *);
CUresult capture_record(CUstream, CUevent);
CUresult capture_wait(CUstream, CUevent);
