/* A library for CUDA_INJECTION64_PATH, which the driver loads into any program. It has CUPTI trace
 * that program, and prints the counts at exit. */
#include <cupti.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20 };

static void *library;
static atomic_size_t kernels, copies, dropped;

#define CUPTI(call) ((__typeof__(call) *)dlsym(library, #call))

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

/* Only a record's kind is read, since the rest differs between releases. */
static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                                 size_t filled)
{
    (void)size;
    CUpti_Activity *record = NULL;
    size_t lost = 0;
    while (filled && CUPTI(cuptiActivityGetNextRecord)(buffer, filled, &record) == CUPTI_SUCCESS) {
        kernels += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        copies += record->kind == CUPTI_ACTIVITY_KIND_MEMCPY;
    }
    CUPTI(cuptiActivityGetNumDroppedRecords)(context, stream, &lost);
    dropped += lost;
    free(buffer);
}

static void print_counts(void)
{
    CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    fprintf(stderr, "CUPTI saw %zu kernels and %zu copies, and dropped %zu records\n",
            atomic_load(&kernels), atomic_load(&copies), atomic_load(&dropped));
}

/* A copy that the program has loaded comes first, since two would clash. */
static void *open_cupti(void)
{
    static const char *const files[] = {"libcupti.so.13", "libcupti.so.12"};
    void *handle = NULL;
    for (int i = 0; i < 4 && !handle; i++)
        handle = dlopen(files[i % 2], RTLD_LAZY | (i < 2 ? RTLD_NOLOAD : 0));
    return handle;
}

int InitializeInjection(void);
int InitializeInjection(void)
{
    if (library)
        return 1;
    if (!(library = open_cupti())) {
        fprintf(stderr, "CUPTI is missing: %s\n", dlerror());
        return 1;
    }
    CUptiResult result = CUPTI(cuptiActivityRegisterCallbacks)(give_buffer, take_buffer);
    result = result ? result : CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    result = result ? result : CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MEMCPY);
    const char *meaning = "an unknown code";
    CUPTI(cuptiGetResultString)(result, &meaning);
    if (result == CUPTI_SUCCESS)
        atexit(print_counts);
    else
        fprintf(stderr, "CUPTI refuses with %s (%d)\n", meaning, (int)result);
    return 1;
}
