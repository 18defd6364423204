/* The tuned CPU back end: our own vector kernels, in one build per instruction set, and oneDNN. */
#pragma once

#include "backend/cpu/loads.h"
#include "backend/host.h"

/* One build of the files in simd/. */
struct vector_kernels {
    const char *isa;
    const struct kernel_def *const *kernels; /* ends with NULL */
    /* Applies the call's epilogue to output 0 in place, after adding `bias` if it is not NULL. */
    void (*finish)(const struct call *, const struct operands *, const float *bias);
    /* So many of the first are expected to beat oneDNN where both apply, and are tried before it.
     */
    size_t preferred;
    const struct cpu_loads *loads;
};

struct cpu_device {
    struct host_device host;
    const struct vector_kernels *vector;
    struct onednn *onednn;
};

/* Widest first, ending with NULL. */
extern const char *const cpu_isa_names[];

/* The build called `isa`, or with NULL the widest; NULL if this processor cannot run it. */
const struct vector_kernels *cpu_vector_kernels(const char *isa);

enum status cpu_open_with(const struct vector_kernels *, const struct device_settings *,
                          struct device **, struct error *);
