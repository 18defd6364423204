#include "backend/cuda/libraries.h"

#include "backend/cuda/nccl_collectives.h"
#include "base/memory.h"

enum { NEWEST_RELEASE = 13 };

#define SYMBOL(name) VENDOR_SYMBOL(cuda_libraries, name)
static const struct vendor_symbol cudnn_symbols[] = {CUDNN_CALLS(SYMBOL){0}},
                                  cublas_symbols[] = {CUBLAS_CALLS(SYMBOL){0}},
                                  nvrtc_symbols[] = {NVRTC_CALLS(SYMBOL){0}};

#define ADVICE "Install PyTorch for CUDA, whose wheels have it, or NVIDIA's own package"
static struct vendor_library cudnn = {"cuDNN", false, ADVICE}, cublas = {"cuBLASLt", false, ADVICE},
                             nvrtc = {"NVRTC", false, ADVICE};
static struct cuda_libraries api = {.compiler = &nvrtc};

static struct phrase three_part_version(size_t version)
{
    return format_phrase("%zu.%zu.%zu", version / 10000, version / 100 % 100, version % 100);
}

static enum status load_cudnn(struct error *error)
{
    const int newest = api.release;
    TRY(vendor_library_open(&cudnn, "libcudnn.so.9", cudnn_symbols, &api, error));
    api.cudnn_version = api.cudnnGetVersion();
    cudnn.version = three_part_version(api.cudnn_version);
    const int release = (int)(api.cudnnGetCudartVersion() / 1000);
    if (release < 12 || release > newest)
        return vendor_library_refuse(&cudnn, error,
                                     "cuDNN in %s is for CUDA %d, and this driver needs one for "
                                     "CUDA 12%s. List another in TRAINMARK_CUDA_PATH",
                                     cudnn.path, release, newest > 12 ? " or 13" : "");
    api.release = release;
    return ST_OK;
}

static enum status load_cublas(struct error *error)
{
    TRY(vendor_library_open(&cublas, format_phrase("libcublasLt.so.%d", api.release).text,
                            cublas_symbols, &api, error));
    cublas.version = three_part_version(api.cublasLtGetVersion());
    return ST_OK;
}

static enum status load_nvrtc(struct error *error)
{
    int major = 0, minor = 0;
    TRY(vendor_library_open(&nvrtc, format_phrase("libnvrtc.so.%d", api.release).text,
                            nvrtc_symbols, &api, error));
    api.nvrtcVersion(&major, &minor);
    nvrtc.version = format_phrase("%d.%d", major, minor);
    return ST_OK;
}

/* All are tried, so that `system` can name all that is missing. cuDNN opens the other two by their
 * bare names when it first needs them, and then finds them loaded. */
enum status cuda_libraries_load(const struct cuda_libraries **libraries, struct error *error)
{
    enum status (*const loaders[])(struct error *) = {load_cudnn, load_cublas, load_nvrtc};
    const struct driver_api *driver;
    struct error later;
    enum status status = driver_load(&driver, error);
    api.release = status == ST_OK ? MIN(driver->version / 1000, NEWEST_RELEASE) : NEWEST_RELEASE;
    for (size_t i = 0; i < COUNT_OF(loaders); i++) {
        const enum status own = loaders[i](status == ST_OK ? error : &later);
        status = status == ST_OK ? own : status;
    }
    *libraries = &api;
    return status;
}

enum status cuda_check(struct error *error)
{
    const struct cuda_libraries *libraries;
    const struct gpu_facts *gpus;
    int count;
    TRY(cuda_list_gpus(&gpus, &count, error));
    return cuda_libraries_load(&libraries, error);
}

json_t *cuda_describe_libraries(void)
{
    const struct cuda_libraries *libraries;
    struct error ignored;
    cuda_libraries_load(&libraries, &ignored);
    return json_pack("[o, o, o, o, o]", driver_describe(), vendor_library_describe(&cudnn),
                     vendor_library_describe(&cublas), vendor_library_describe(&nvrtc),
                     nccl_describe());
}
