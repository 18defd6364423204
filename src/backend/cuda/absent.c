/* Stands in for this folder in a build without NVIDIA's headers. */
#include "backend/cuda/bare_gpus.h"
#include "backend/cuda/cuda_backend.h"
#include "system/gpus.h"

const struct backend cuda_backend = {.name = "cuda"};
const struct bare_gpus bare_gpus = {0};

bool cuda_gpu_is_present(void)
{
    return nvidia_gpu_count() > 0;
}

enum status cuda_check(struct error *error)
{
    return FAIL(error, ST_UNSUPPORTED,
                "%sthis trainmark was built without CUDA: run scripts/cuda-headers and build again",
                cuda_gpu_is_present() ? "" : "no NVIDIA GPU was found, and ");
}

enum status cuda_list_gpus(const struct gpu_facts **gpus, int *count, struct error *error)
{
    *gpus = NULL;
    *count = 0;
    return cuda_check(error);
}

json_t *cuda_describe_libraries(void)
{
    return json_array();
}

const struct gpu_facts *cuda_facts(const struct device *device)
{
    (void)device;
    return NULL;
}

void cuda_run_load(struct device *device, const char *name, const struct load_arguments *arguments)
{
    (void)arguments;
    BUG("%s needs a GPU, and was given the %s back end", name, device->backend->name);
}

enum status cuda_split(const int *portions, int count, const struct gpu_part **parts,
                       struct error *error)
{
    (void)portions, (void)count, (void)parts;
    return cuda_check(error);
}

json_t *cuda_describe_sharing(const struct device *device)
{
    (void)device;
    return json_object();
}
