/* The tuned CPU back end: our own vector kernels, in one build per instruction set, and oneDNN. */
#pragma once

#include "backend/cpu/loads.h"
#include "backend/host.h"

/* One build of the files in simd/. */
struct vector_kernels {
    const char *isa;
    const struct kernel_def *const *kernels; /* ends with NULL */
    /* Applies the call's epilogue to output 0 in place, after adding `bias` if it is not NULL. */
    void (*finish)(const struct call *, const struct operands *, const void *bias);
    /* So many of the first are expected to beat oneDNN where both apply, and are tried before it.
     */
    size_t preferred;
    const struct cpu_loads *loads;
};

struct cpu_device {
    struct host_device host;
    const struct vector_kernels *vector;
    const struct vector_kernels *narrow; /* in bf16, for the calls that have some; or NULL */
    struct onednn *onednn;
};

/* Widest first, ending with NULL. */
extern const char *const cpu_isa_names[];

/* The build called `isa`, or with NULL the widest; NULL if this processor cannot run it. */
const struct vector_kernels *cpu_vector_kernels(const char *isa);

/* The bf16 build that goes with it. That of "baseline" emulates the instructions, and is never
 * chosen unasked. */
enum status cpu_narrow_kernels(const char *isa, const struct vector_kernels **, struct error *);
bool cpu_emulates_bf16(const char *isa);

/* Whether its products may run on AMX's tiles, which the loops of its `loads` do not reach. */
bool cpu_uses_tiles(const struct device *);
/* Whether the processor has them, for a framework with libraries of its own. */
bool cpu_has_tiles(void);
/* Of the device's precision. The reference back end has those of the processor in fp32. */
const struct cpu_loads *cpu_loads_of(const struct device *);

/* `finish`, by the build that has the type of output 0. */
void cpu_finish(const struct kernel *, const struct operands *, const void *bias);

enum status cpu_open_with(const struct vector_kernels *, const struct device_settings *,
                          struct device **, struct error *);
