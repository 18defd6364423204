#include "backend/cpu/cpu.h"

#include "backend/cpu/onednn.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
extern const struct vector_kernels vector_kernels_avx512, vector_kernels_avx2;
#endif
extern const struct vector_kernels vector_kernels_baseline;

const char *const cpu_isa_names[] = {"avx512", "avx2", "baseline", NULL};

const struct vector_kernels *cpu_vector_kernels(const char *isa)
{
    const struct vector_kernels *const runnable[] = {
#ifdef __x86_64__
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")
            ? &vector_kernels_avx512
            : NULL,
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &vector_kernels_avx2
                                                                        : NULL,
#endif
        &vector_kernels_baseline,
    };
    for (size_t i = 0; i < COUNT_OF(runnable); i++)
        if (runnable[i] && (!isa || strcmp(runnable[i]->isa, isa) == 0))
            return runnable[i];
    return NULL;
}

/* On many x86 cores a denormal costs a hundred times a normal number, so step times would depend
 * on how small the gradients had become. Values below 1e-38 are treated as zero instead. */
static void flush_denormals(void)
{
#ifdef __x86_64__
    enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x0040 };
#pragma omp parallel
    _mm_setcsr(_mm_getcsr() | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
#endif
}

static const struct kernel_def *const *list_candidates(const struct vector_kernels *vector)
{
    const struct kernel_def **candidates = NULL;
    int count = 0;
    for (size_t i = 0; i < vector->preferred; i++)
        APPEND(candidates, count, vector->kernels[i]);
    for (const struct kernel_def *const *def = onednn_kernels; *def; def++)
        APPEND(candidates, count, *def);
    for (const struct kernel_def *const *def = vector->kernels + vector->preferred; *def; def++)
        APPEND(candidates, count, *def);
    APPEND(candidates, count, NULL);
    return candidates;
}

static void cpu_close(struct device *device)
{
    onednn_close(((struct cpu_device *)device)->onednn);
    free((void *)device->candidates);
    free(device);
}

enum status cpu_open_with(const struct vector_kernels *vector,
                          const struct device_settings *settings, struct device **device,
                          struct error *error)
{
    struct onednn *onednn;
    TRY(onednn_open(settings->isa, &onednn, error));
    struct cpu_device *cpu = xcalloc(1, sizeof *cpu);
    host_device_init(&cpu->host, &cpu_backend, settings->threads);
    flush_denormals();
    cpu->vector = vector;
    cpu->onednn = onednn;
    *device = &cpu->host.device;
    (*device)->isa = vector->isa;
    (*device)->candidates = list_candidates(vector);
    return ST_OK;
}

static enum status cpu_open(const struct device_settings *settings, struct device **device,
                            struct error *error)
{
    const struct vector_kernels *vector = cpu_vector_kernels(settings->isa);
    if (!vector)
        return FAIL(error, ST_UNSUPPORTED, "--isa %s: this processor goes no further than %s",
                    settings->isa, cpu_vector_kernels(NULL)->isa);
    return cpu_open_with(vector, settings, device, error);
}

const struct backend cpu_backend = {
    .name = "cpu",
    .epilogues = EPILOGUE_ALL,
    .repeats_from = 60, /* which adds at most about 4% to a layer's time */
    .open = cpu_open,
    .close = cpu_close,
    HOST_BACKEND_CALLS,
};
