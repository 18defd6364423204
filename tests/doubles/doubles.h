/* What the driver's double offers to the doubles of the other libraries. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

enum { DOUBLE_MAX_GPUS = 16, DOUBLE_GARBAGE = 0xff }; /* that byte makes NaN in every type */

struct double_gpu {
    const char *name;
    CUuuid uuid;
    char uuid_text[41]; /* "GPU-..." */
    char bus_id[13];    /* "0000:e0:00.0" */
    int capability;     /* 90 for 9.0 */
    int multiprocessors, l2_bytes;
    size_t memory;
};

/* In this file a GPU's number is its place here, whatever CUDA_VISIBLE_DEVICES says. */
struct double_machine {
    int count;
    int driver_version; /* 13000 for CUDA 13.0 */
    struct double_gpu gpus[DOUBLE_MAX_GPUS];
};

/* Needs no cuInit. */
const struct double_machine *double_machine(void);
/* That of this thread's context, or -1. */
int double_current_gpu(void);
size_t double_memory_in_use(int gpu);

/* The number in the variable GPU_DOUBLE_<name>. */
long double_setting(const char *name, long otherwise);
/* N if GPU_DOUBLE_FAULTS lists "name=N", 1 if it lists "name", and otherwise 0. It is also 0 if
 * GPU_DOUBLE_FAULTY_GPU names another GPU. -1 stands for any. */
long double_fault(const char *name, int gpu);

/* Prints a line that starts "test double:". */
void double_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define VIOLATION(status, ...) (double_violation(__VA_ARGS__), (status))
/* The latest since the last call, or "". */
const char *double_take_violation(void);

/* Whether the range lies in one live allocation of the current GPU. */
bool double_is_device_range(const void *start, size_t bytes);
bool double_is_capturing(CUstream);

/* Copies the arguments, and calls `run` with the copy at its turn in the stream, or at each launch
 * of the graph that captures it. Only then is device memory accessible. `run` holds the driver's
 * lock, so it may wait for other processes but not for other threads. */
CUresult double_enqueue(CUstream, void (*run)(const void *arguments), const void *arguments,
                        size_t size);
/* From within `run`: every later call in that context gives this error. */
void double_fail_context(CUresult);

/* The first GPU's slices, which last from process to process in the file GPU_DOUBLE_MIG_STATE. */
enum { DOUBLE_MAX_INSTANCES = 32 };
struct double_mig {
    int mode, pending;
    int count;
    struct double_instance {
        int slice, part; /* their ids; a GPU instance itself has the part -1 */
        int profile, start;
    } instances[DOUBLE_MAX_INSTANCES];
};
/* False if there is no such file. */
bool double_mig_read(struct double_mig *);
void double_mig_write(const struct double_mig *);
/* Gives the first GPU the UUID of that compute instance, which then starts "MIG-". */
struct double_gpu double_mig_device(const struct double_instance *);
/* Whether a living process has started CUDA on that GPU instance. */
bool double_mig_is_held(int slice);

/* Zeroed. Aborts if there is none. */
void *double_allocate(size_t bytes) __attribute__((returns_nonnull));
