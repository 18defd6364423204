/* Copying and setting memory. */
#include "driver/driver.h"

/* The driver stages pageable memory through a buffer, and waits for the stream if that is full. */
enum { STAGING_BYTES = 1 << 20 };

struct copy {
    char *to;
    const char *from; /* NULL: from `staged` */
    size_t bytes;
    CUcontext to_owner, from_owner;
    bool flips_bit, loses_gpu;
    double seconds; /* that it seems to take, or 0 */
    char staged[];
};

static void run_copy(const void *arguments)
{
    const struct copy *copy = arguments;
    if (copy->to_owner)
        memory_open(copy->to_owner);
    if (copy->from_owner)
        memory_open(copy->from_owner);
    memcpy(copy->to, copy->from ? copy->from : copy->staged, copy->bytes);
    if (copy->flips_bit)
        copy->to[copy->bytes / 2] ^= 0x10;
    if (copy->loses_gpu)
        double_fail_context(CUDA_ERROR_LAUNCH_FAILED);
    step_claim_seconds(copy->seconds);
}

/* Each kind of copy has a rate of its own, so that a figure under the wrong name shows. */
static double seconds_on_bus(const struct copy *copy, enum place target, enum place source)
{
    const double rate = 1e3 * (double)double_setting("BUS_KBPS", 0);
    if (rate == 0 || copy->to_owner == copy->from_owner)
        return 0;
    const double share = target != PLACE_DEVICE ? 0.8 : source == PLACE_DEVICE ? 3 : 1;
    const bool is_pageable = target == PLACE_PAGEABLE || source == PLACE_PAGEABLE;
    return (double)copy->bytes / (rate * share * (is_pageable ? 0.5 : 1));
}

static CUresult enqueue_staged(CUstream stream, const struct copy *copy)
{
    struct copy *staged = double_allocate(sizeof *copy + copy->bytes);
    *staged = *copy;
    staged->from = NULL;
    memcpy(staged->staged, copy->from, copy->bytes);
    const CUresult result = double_enqueue(stream, run_copy, staged, sizeof *copy + copy->bytes);
    free(staged);
    return result;
}

/* A pageable source may be reused at once. That a pageable destination is written before the call
 * returns is only what "might" happen, so here it is not. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    if (bytes == 0)
        return CUDA_SUCCESS;
    struct copy copy = {pointer_to(to), pointer_to(from), bytes};
    const enum place target = memory_place(copy.to, bytes, &copy.to_owner);
    const enum place source = memory_place(copy.from, bytes, &copy.from_owner);
    if (target == PLACE_INVALID || source == PLACE_INVALID)
        return VIOLATION(CUDA_ERROR_INVALID_VALUE,
                         "the %s of a copy of %zu bytes is not inside one allocation",
                         target == PLACE_INVALID ? "destination" : "source", bytes);
    if (to < from + bytes && from < to + bytes)
        return VIOLATION(CUDA_ERROR_INVALID_VALUE, "a copy's ranges overlap");
    const long first_flipped = double_fault("flipped-bit", this_context->gpu);
    const long number = ++this_context->copies;
    copy.flips_bit = first_flipped && number >= first_flipped;
    copy.loses_gpu = number == double_fault("lost-gpu-in-copy", this_context->gpu);
    copy.seconds = seconds_on_bus(&copy, target, source);

    const bool is_on_host = target != PLACE_DEVICE && source != PLACE_DEVICE;
    if (stream->capture || (source != PLACE_PAGEABLE && !is_on_host))
        return double_enqueue(stream, run_copy, &copy, sizeof copy);
    if (!is_on_host && bytes <= STAGING_BYTES)
        return enqueue_staged(stream, &copy);
    CHECK(double_enqueue(stream, run_copy, &copy, sizeof copy));
    queue_drain(&stream->queue, this_context->queues);
    return this_context->failure;
}

static bool belongs_to(CUcontext context, CUdeviceptr start, size_t bytes)
{
    CUcontext owner;
    return memory_place(pointer_to(start), bytes, &owner) == PLACE_DEVICE && owner == context;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream)
{
    ENTER();
    if (bytes && !(belongs_to(to_context, to, bytes) && belongs_to(from_context, from, bytes)))
        return VIOLATION(CUDA_ERROR_INVALID_VALUE,
                         "a peer copy's range is not inside one allocation of its context");
    return cuMemcpyAsync(to, from, bytes, stream);
}

struct fill {
    void *start;
    size_t bytes;
    unsigned char value;
};

static void run_fill(const void *arguments)
{
    const struct fill *fill = arguments;
    memset(fill->start, fill->value, fill->bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t bytes, CUstream stream)
{
    ENTER();
    CHECK(object_check(__func__, stream, STREAM));
    if (bytes == 0)
        return CUDA_SUCCESS;
    if (!belongs_to(this_context, start, bytes))
        return VIOLATION(CUDA_ERROR_INVALID_VALUE,
                         "a set of %zu bytes is not inside one allocation", bytes);
    const struct fill fill = {pointer_to(start), bytes, value};
    return double_enqueue(stream, run_fill, &fill, sizeof fill);
}
