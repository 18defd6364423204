#include "deferred_device.h"

#include "backend/host.h"
#include "backend/reference/plain_runner.h"
#include "base/memory.h"

#include <sys/mman.h>

enum { STREAMS = 3, CAPACITY = 1 << 28, MAX_CAPTURES = 8 };

struct work {
    enum { WORK_KERNEL, WORK_COPY, WORK_SET, WORK_RECORD, WORK_WAIT } kind;
    const struct kernel *kernel;
    struct operands operands;
    void *to;
    const void *from;
    size_t bytes;
    uint8_t byte;
    int event;
    enum stream awaited;
    int awaited_count;
};

struct queue {
    struct work *all;
    int count, done;
};

struct deferred {
    struct host_device host;
    char *visible, *real;
    size_t used;
    struct queue streams[STREAMS], captures[MAX_CAPTURES], *capturing;
    int capture_count, replays;
    struct work recorded[DEVICE_EVENTS]; /* what waiting for each event means */
};

static void enqueue(struct device *device, enum stream stream, struct work work)
{
    struct deferred *self = (struct deferred *)device;
    struct queue *queue = self->capturing ? self->capturing : &self->streams[stream];
    APPEND(queue->all, queue->count, work);
}

static void *translate(const struct deferred *self, const void *address)
{
    const uintptr_t offset = (uintptr_t)address - (uintptr_t)self->visible;
    return offset < CAPACITY ? self->real + offset : (void *)address;
}

static void perform(struct deferred *self, struct work work)
{
    if (work.kind == WORK_COPY)
        memcpy(translate(self, work.to), translate(self, work.from), work.bytes);
    if (work.kind == WORK_SET)
        memset(translate(self, work.to), work.byte, work.bytes);
    if (work.kind == WORK_RECORD)
        host_record(&self->host.device, STREAM_COMPUTE, work.event);
    if (work.kind != WORK_KERNEL)
        return;
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        work.operands.in[slot] = translate(self, work.operands.in[slot]);
    for (int slot = 0; slot < MAX_OUTPUTS; slot++)
        work.operands.out[slot] = translate(self, work.operands.out[slot]);
    plain_runner.run(work.kernel, &work.operands);
}

static void drain(struct deferred *self, enum stream stream, int until)
{
    for (struct queue *queue = &self->streams[stream]; queue->done < until;) {
        const struct work work = queue->all[queue->done++];
        if (work.kind == WORK_WAIT)
            drain(self, work.awaited, work.awaited_count);
        perform(self, work);
    }
}

static enum status deferred_sync(struct device *device, struct error *error)
{
    struct deferred *self = (struct deferred *)device;
    if (self->capturing)
        return FAIL(error, ST_DEVICE, "sync during capture");
    for (int stream = 0; stream < STREAMS; stream++)
        drain(self, (enum stream)stream, self->streams[stream].count);
    for (int stream = 0; stream < STREAMS; stream++)
        self->streams[stream].count = self->streams[stream].done = 0;
    return ST_OK;
}

static void run_later(const struct kernel *kernel, const struct operands *operands)
{
    enqueue(kernel->device, STREAM_COMPUTE, (struct work){WORK_KERNEL, kernel, *operands});
}

static void deferred_copy(struct device *device, enum stream stream, void *to, const void *from,
                          size_t bytes)
{
    enqueue(device, stream, (struct work){WORK_COPY, .to = to, .from = from, .bytes = bytes});
}

static void deferred_set(struct device *device, enum stream stream, void *to, uint8_t byte,
                         size_t bytes)
{
    enqueue(device, stream, (struct work){WORK_SET, .to = to, .bytes = bytes, .byte = byte});
}

static void deferred_record(struct device *device, enum stream stream, int event)
{
    struct deferred *self = (struct deferred *)device;
    enqueue(device, stream, (struct work){WORK_RECORD, .event = event});
    self->recorded[event] =
        (struct work){WORK_WAIT, .awaited = stream, .awaited_count = self->streams[stream].count};
}

static void deferred_wait(struct device *device, enum stream stream, int event)
{
    enqueue(device, stream, ((struct deferred *)device)->recorded[event]);
}

static void capture_begin(struct device *device)
{
    struct deferred *self = (struct deferred *)device;
    self->capturing = &self->captures[self->capture_count++];
}

static void *capture_end(struct device *device)
{
    struct deferred *self = (struct deferred *)device;
    struct queue *captured = self->capturing;
    self->capturing = NULL;
    return captured;
}

static void replay(struct device *device, void *captured)
{
    const struct queue *queue = captured;
    for (int i = 0; i < queue->count; i++)
        enqueue(device, STREAM_COMPUTE, queue->all[i]);
    ((struct deferred *)device)->replays++;
}

int deferred_replays(const struct device *device)
{
    return ((const struct deferred *)device)->replays;
}

static size_t deferred_available(struct device *device)
{
    return CAPACITY - ((struct deferred *)device)->used;
}

static enum status deferred_allocate(struct device *device, size_t bytes, void **memory,
                                     struct error *error)
{
    struct deferred *self = (struct deferred *)device;
    if (align_bytes(bytes) > deferred_available(device))
        return FAIL(error, ST_NO_MEMORY, "the test double is full");
    *memory = self->visible + self->used;
    self->used += align_bytes(bytes);
    return ST_OK;
}

static void never_reuse(struct device *device, void *memory, size_t bytes)
{
    (void)device;
    (void)memory;
    (void)bytes;
}

static enum status deferred_open(const struct device_settings *settings, struct device **device,
                                 struct error *error)
{
    static const struct kernel_def plain = {.name = "plain", .run = run_later};
    (void)error;
    struct deferred *self = xcalloc(1, sizeof *self);
    host_device_init(&self->host, &deferred_backend, settings->threads);
    self->host.device.plain = &plain;
    self->visible = mmap(NULL, CAPACITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    self->real = mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *device = &self->host.device;
    return ST_OK;
}

static void deferred_close(struct device *device)
{
    struct deferred *self = (struct deferred *)device;
    munmap(self->visible, CAPACITY);
    munmap(self->real, CAPACITY);
    for (int i = 0; i < STREAMS; i++)
        free(self->streams[i].all);
    for (int i = 0; i < MAX_CAPTURES; i++)
        free(self->captures[i].all);
    free(self);
}

const struct backend deferred_backend = {
    .name = "test double",
    .open = deferred_open,
    .close = deferred_close,
    .available_bytes = deferred_available,
    .allocate = deferred_allocate,
    .deallocate = never_reuse,
    .copy = deferred_copy,
    .set = deferred_set,
    .record = deferred_record,
    .wait = deferred_wait,
    .seconds = host_seconds,
    .sync = deferred_sync,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .replay = replay,
};
