/* The one interface between the engine and a device. A new back end is a folder that fills it. */
#pragma once

#include "graph/op.h"

struct collectives;
struct device;
struct gpu_part;
struct kernel;

/* Device addresses, by slot. Absent operands are NULL. */
struct operands {
    void *in[MAX_INPUTS], *out[MAX_OUTPUTS];
    void *workspace;
    void *packed; /* this node's own, if the kernel has `packed_bytes` */
};

/* One way to carry out an operator. It must honour the call's epilogue, and give the same bits
 * each time unless it `varies`: the checks tell a wrong kernel from faulty hardware by that. */
struct kernel_def {
    const struct op_def *op;
    const char *name;
    /* Optional. Builds descriptors and sizes the workspace, or returns false to decline the call.
     */
    bool (*prepare)(struct kernel *);
    /* Enqueues on the compute stream. No allocation and no waiting; errors surface at sync. */
    void (*run)(const struct kernel *, const struct operands *);
    /* Optional, also after a prepare that declined. Without it, `state` is freed. */
    void (*release)(struct kernel *);
    /* For a kernel that asks for `packed_bytes`: enqueues filling them from its fixed weights. */
    void (*pack)(const struct kernel *, const struct operands *);
    int variant; /* tells apart defs that share their functions */
    /* Optional: it declines a call whose narrowest real operand has another type. */
    enum dtype activations;
};

/* A kernel_def prepared for one call. Nodes with equal calls share it. */
struct kernel {
    const struct kernel_def *def;
    struct device *device;
    const struct op_def *op;
    const struct call *call;
    void *state;
    size_t workspace_bytes, packed_bytes;
    double executed_flops; /* starts as the model's, which causal attention falls short of */
    char name[64];         /* for the record; starts as the def's */
    bool varies;           /* it adds atomically, so its last bits differ from run to run */
};

/* Work on one stream runs in order. Streams wait for each other through events. */
enum stream { STREAM_COMPUTE, STREAM_COPY, STREAM_COMMUNICATION };
enum { DEVICE_EVENTS = 1 << 14 };

struct device_settings {
    int threads;
    const char *isa; /* the widest instruction set to use, or NULL for the processor's best */
    enum precision precision;
    int gpu;                     /* among those that this process can see */
    bool is_eager;               /* plans are not captured */
    const struct gpu_part *part; /* of that GPU, or NULL for all of it */
};

struct backend {
    const char *name;
    unsigned epilogues;  /* those that it wants fused */
    double repeats_from; /* FLOPs for each byte, if it recomputes: see engine/recompute.h */
    int class_multiple;  /* if its products want the logits of a loss padded to one */
    bool uses_host_memory;
    const struct collectives *collectives; /* unless it does */

    enum status (*open)(const struct device_settings *, struct device **, struct error *);
    void (*close)(struct device *);

    size_t (*available_bytes)(struct device *);
    /* The memory starts as zeros. */
    enum status (*allocate)(struct device *, size_t bytes, void **, struct error *);
    void (*deallocate)(struct device *, void *, size_t bytes);
    /* In either direction. Host memory must stay untouched until the stream has been synced. */
    void (*copy)(struct device *, enum stream, void *to, const void *from, size_t bytes);

    void (*set)(struct device *, enum stream, void *, uint8_t byte, size_t bytes);
    /* Optional. Copies overlap other work only from and to pinned memory, which is whole pages. */
    enum status (*pin)(struct device *, void *, size_t bytes, struct error *);
    void (*unpin)(struct device *, void *);

    void (*record)(struct device *, enum stream, int event);
    void (*wait)(struct device *, enum stream, int event);
    /* Between two recorded events, after a sync. */
    double (*seconds)(struct device *, int from_event, int to_event);
    /* Waits for every stream, and reports the first error since the device was opened. */
    enum status (*sync)(struct device *, struct error *);

    /* Optional. What is enqueued between begin and end does not run, but is kept for replay. The
     * device owns what it captured. */
    void (*capture_begin)(struct device *);
    void *(*capture_end)(struct device *);
    void (*replay)(struct device *, void *captured);
    void (*discard)(struct device *, void *captured); /* optional, and after a sync */
};

/* A back end's own struct starts with this one. */
struct device {
    const struct backend *backend;
    const struct kernel_def *const *candidates; /* most promising first; ends with NULL */
    const struct kernel_def *plain;             /* runs any operator's plain kernel */
    int threads;
    const char *isa;
    enum precision precision;
    bool is_eager;
    size_t most_allocated; /* at one time, if it has memory of its own */
    struct error error;    /* the first that a kernel met */
    bool was_refused;      /* that error is only a library's, and the device is still sound */
};

extern const struct backend cpu_backend, reference_backend, cuda_backend;

/* Returns false, leaving nothing to release, if the def declines. `call` must outlive the kernel.
 */
bool kernel_prepare(struct kernel *, const struct kernel_def *, struct device *,
                    const struct op_def *, const struct call *);
void kernel_release(struct kernel *);
/* A trial keeps what is packed behind the workspace. */
size_t kernel_trial_workspace(const struct kernel *);

/* Copies and waits. */
enum status device_copy_now(struct device *, void *to, const void *from, size_t bytes,
                            struct error *);
