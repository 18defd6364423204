/* What the rest of the program knows of the CUDA back end. It needs none of NVIDIA's headers. */
#pragma once

#include "backend/backend.h"
#include "record/record.h"

struct gpu_facts {
    int index; /* among those that this process can see */
    char name[128];
    char uuid[48]; /* "GPU-…", as NVML writes it, though for a MIG instance NVML writes "MIG-…" */
    char bus_id[16]; /* "0000:17:00.0" */
    int capability;  /* 90 for sm_90 */
    int multiprocessors;
    size_t memory, l2_bytes;
};

/* Usable or not. */
bool cuda_gpu_is_present(void);

/* These make no context. ST_UNSUPPORTED, with the reason, if there is no GPU or no sound driver. */
enum status cuda_list_gpus(const struct gpu_facts **, int *count, struct error *);
/* The same, and every library that training needs must be there too. */
enum status cuda_check(struct error *);

/* Each library's name, version and path, or its problem. Opens them all. */
json_t *cuda_describe_libraries(void);

/* NULL for a device of another back end. */
const struct gpu_facts *cuda_facts(const struct device *);

/* Divides the first GPU's multiprocessors among green contexts, in these proportions. The parts
 * last as long as the process, and each is for one thread. */
enum status cuda_split(const int *portions, int count, const struct gpu_part **parts,
                       struct error *);
/* What the driver says of how an open GPU is shared: "mps", and "green_multiprocessors" for a part.
 * What it does not say is left out. */
json_t *cuda_describe_sharing(const struct device *);

/* Enqueues a kernel of kernels/loads.h, on every multiprocessor. */
struct load_arguments;
void cuda_run_load(struct device *, const char *name, const struct load_arguments *);
