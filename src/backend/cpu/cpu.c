#include "backend/cpu/cpu.h"

#include "backend/cpu/onednn.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
extern const struct vector_kernels vector_kernels_avx512, vector_kernels_avx2,
    vector_kernels_avx512bf16;
#endif
extern const struct vector_kernels vector_kernels_baseline, vector_kernels_emulated;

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

bool cpu_emulates_bf16(const char *isa)
{
    return isa && strcmp(isa, vector_kernels_baseline.isa) == 0;
}

enum status cpu_narrow_kernels(const char *isa, const struct vector_kernels **narrow,
                               struct error *error)
{
    *narrow = cpu_emulates_bf16(isa) ? &vector_kernels_emulated : NULL;
#ifdef __x86_64__
    if (cpu_vector_kernels(isa) == &vector_kernels_avx512 && __builtin_cpu_supports("avx512bf16"))
        *narrow = &vector_kernels_avx512bf16;
#endif
    if (*narrow)
        return ST_OK;
    return FAIL(error, ST_UNSUPPORTED,
                "--precision bf16: %s AVX512_BF16 instructions. --isa baseline emulates them, to "
                "check results and not speed",
                isa && strcmp(isa, "avx2") == 0 ? "--isa avx2 has no" : "this processor lacks the");
}

static const struct vector_kernels *narrow_of(const struct device *device)
{
    return device->backend == &cpu_backend ? ((const struct cpu_device *)device)->narrow : NULL;
}

bool cpu_has_tiles(void)
{
#ifdef __x86_64__
    enum { EXTENDED_FEATURES = 7, AMX_BF16 = 1 << 22 };
    unsigned a, b, c, d;
    return __get_cpuid_count(EXTENDED_FEATURES, 0, &a, &b, &c, &d) && d & AMX_BF16;
#else
    return false;
#endif
}

bool cpu_uses_tiles(const struct device *device)
{
    return narrow_of(device) && !cpu_emulates_bf16(device->isa) && onednn_has_tiles();
}

const struct cpu_loads *cpu_loads_of(const struct device *device)
{
    return (narrow_of(device) ? narrow_of(device) : cpu_vector_kernels(device->isa))->loads;
}

void cpu_finish(const struct kernel *kernel, const struct operands *operands, const void *bias)
{
    const struct cpu_device *cpu = (const struct cpu_device *)kernel->device;
    (kernel->call->out[0].dtype == DT_BF16 ? cpu->narrow : cpu->vector)
        ->finish(kernel->call, operands, bias);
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

static void list_build(const struct kernel_def ***candidates, int *count,
                       const struct vector_kernels *build, const struct kernel_def *const *rivals)
{
    for (size_t i = 0; i < build->preferred; i++)
        APPEND(*candidates, *count, build->kernels[i]);
    for (const struct kernel_def *const *def = rivals; *def; def++)
        APPEND(*candidates, *count, *def);
    for (const struct kernel_def *const *def = build->kernels + build->preferred; *def; def++)
        APPEND(*candidates, *count, *def);
}

static const struct kernel_def *const *list_candidates(const struct cpu_device *cpu)
{
    const struct kernel_def **candidates = NULL;
    int count = 0;
    if (cpu->narrow)
        list_build(&candidates, &count, cpu->narrow, onednn_bf16_kernels);
    list_build(&candidates, &count, cpu->vector, onednn_kernels);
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
    const struct vector_kernels *narrow = NULL;
    struct onednn *onednn;
    if (settings->precision == PRECISION_BF16)
        TRY(cpu_narrow_kernels(vector->isa, &narrow, error));
    TRY(onednn_open(settings->isa, &onednn, error));
    struct cpu_device *cpu = xcalloc(1, sizeof *cpu);
    host_device_init(&cpu->host, &cpu_backend, settings->threads);
    flush_denormals();
    cpu->vector = vector;
    cpu->narrow = narrow;
    cpu->onednn = onednn;
    *device = &cpu->host.device;
    (*device)->isa = vector->isa;
    (*device)->precision = narrow ? PRECISION_BF16 : PRECISION_FP32;
    (*device)->candidates = list_candidates(cpu);
    return ST_OK;
}

static enum status cpu_open(const struct device_settings *settings, struct device **device,
                            struct error *error)
{
    const struct vector_kernels *vector = cpu_vector_kernels(settings->isa);
    if (!vector)
        return FAIL(error, ST_UNSUPPORTED, "--isa %s: this processor goes no further than %s",
                    settings->isa, cpu_vector_kernels(NULL)->isa);
    /* Where the baseline is all that a processor has, it would otherwise emulate unasked. */
    const struct vector_kernels *narrow;
    if (settings->precision == PRECISION_BF16)
        TRY(cpu_narrow_kernels(settings->isa, &narrow, error));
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
