#include "deviceless.h"

#include "backend/cuda/dnn_graph.h"
#include "base/memory.h"

enum { OLDEST_CUDNN = 91600 }; /* for fused attention */

struct deviceless_counts deviceless_counts;

static struct cuda_libraries real;
static cudnnBackendDescriptor_t properties, latest_plan;

/* The format is not documented. The figures are from NVIDIA's data sheets and tuning guides. */
static json_t *describe_card(const struct gpu_facts *gpu)
{
    const bool is_h100 = gpu->capability == 90;
    json_t *card = json_loads(
        "{\"maxGridSize\": [2147483647, 65535, 65535], \"maxBlockSize\": [1024, 1024, 64],"
        " \"warpSize\": 32, \"maxThreadsPerBlock\": 1024, \"maxThreadsPerSM\": 2048,"
        " \"maxCtasPerSM\": 32, \"regsPerBlock\": 65536, \"maxRegistersPerSM\": 65536,"
        " \"maxSharedMemoryPerBlock\": 49152, \"reservedSharedMemoryPerBlock\": 1024,"
        " \"totalGlobalMem\": 85017493504, \"supportCoopLaunch\": 1, \"isTccDriver\": 0,"
        " \"pciDeviceId\": 0, \"cudaDeviceId\": 0, \"driverVer\": 13000}",
        0, NULL);
    record_set(card, "deviceName",
               json_string(is_h100 ? "NVIDIA H100 80GB HBM3" : "NVIDIA A100-SXM4-80GB"));
    record_set(card, "deviceVer", json_integer(is_h100 ? 900 : 800));
    record_set(card, "multiProcessorCount", json_integer(is_h100 ? 132 : 108));
    record_set(card, "maxSharedMemoryPerBlockOptin", json_integer((is_h100 ? 227 : 163) << 10));
    record_set(card, "l2CacheSize", json_integer((is_h100 ? 50 : 40) << 20));
    record_set(card, "smClockRateKHz", json_integer(is_h100 ? 1980000 : 1410000));
    record_set(card, "memClockRateKHz", json_integer(is_h100 ? 2619000 : 1593000));
    return card;
}

static cudnnStatus_t noted(cudnnStatus_t status)
{
    char detail[sizeof deviceless_counts.refusal.text] = "";
    if (status == CUDNN_STATUS_SUCCESS)
        return status;
    real.cudnnGetLastErrorString(detail, sizeof detail);
    deviceless_counts.refusal = format_phrase("%s: %s", real.cudnnGetErrorString(status), detail);
    return status;
}

static cudnnStatus_t create_cudnn(cudnnHandle_t *handle)
{
    *handle = NULL;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream)
{
    (void)handle, (void)stream;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_card(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name)
{
    return real.cudnnBackendSetAttribute(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                         &properties);
}

/* The card's properties take the place of the handle. */
static cudnnStatus_t set_attribute(cudnnBackendDescriptor_t descriptor,
                                   cudnnBackendAttributeName_t name,
                                   cudnnBackendAttributeType_t type, int64_t count,
                                   const void *values)
{
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return noted(set_card(latest_plan = descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP));
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
        noted(set_card(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP));
    return noted(real.cudnnBackendSetAttribute(descriptor, name, type, count, values));
}

static cudnnStatus_t finalize(cudnnBackendDescriptor_t descriptor)
{
    const cudnnStatus_t status = noted(real.cudnnBackendFinalize(descriptor));
    deviceless_counts.plans += descriptor == latest_plan && status == CUDNN_STATUS_SUCCESS;
    latest_plan = NULL;
    return status;
}

/* cuDNN refuses to run without a handle before it looks at anything else. It answers these
 * questions only of what it has finalised. */
static cudnnStatus_t execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                             cudnnBackendDescriptor_t pack)
{
    (void)handle;
    int64_t needed, count;
    void *workspace;
    cudnnStatus_t status = real.cudnnBackendGetAttribute(
        plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &needed);
    status = status ? status
                    : real.cudnnBackendGetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                                    CUDNN_TYPE_VOID_PTR, 1, &count, &workspace);
    if (status == CUDNN_STATUS_SUCCESS && needed && !workspace)
        status = CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    deviceless_counts.packs += status == CUDNN_STATUS_SUCCESS;
    return status;
}

static cublasStatus_t create_cublas(cublasLtHandle_t *handle)
{
    *handle = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
static cublasStatus_t propose(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                              cublasLtMatmulPreference_t preference, int room,
                              cublasLtMatmulHeuristicResult_t *found, int *count)
{
    *found = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                               const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                               const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                               const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                               cublasLtMatrixLayout_t d_layout,
                               const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t bytes,
                               cudaStream_t stream)
{
    deviceless_counts.products++;
    return CUBLAS_STATUS_SUCCESS;
}

static CUresult launch(CUfunction function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                       unsigned threads_x, unsigned threads_y, unsigned threads_z,
                       unsigned shared_bytes, CUstream stream, void **parameters, void **extra)
{
    return CUDA_SUCCESS;
}

static CUresult set_bytes(CUdeviceptr address, unsigned char value, size_t count, CUstream stream)
{
    return CUDA_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters) */
#pragma GCC diagnostic pop

static void make_properties(const struct gpu_facts *gpu)
{
    json_t *card = describe_card(gpu);
    char *text = json_line(card);
    if (noted(
            real.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties)) ||
        noted(real.cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                            CUDNN_TYPE_CHAR, (int64_t)strlen(text) + 1, text)) ||
        noted(real.cudnnBackendFinalize(properties)))
        BUG("cuDNN refuses the card's description: %s", deviceless_counts.refusal.text);
    free(text);
    json_decref(card);
}

enum status deviceless_start(struct error *error)
{
    const struct cuda_libraries *loaded;
    const struct driver_api *driver;
    const struct gpu_facts *gpus;
    int count;
    TRY(cuda_libraries_load(&loaded, error));
    if (loaded->cudnn_version < OLDEST_CUDNN)
        return FAIL(error, ST_UNSUPPORTED, "cuDNN is older than 9.16");
    if (driver_load(&driver, error) != ST_OK || cuda_list_gpus(&gpus, &count, error) != ST_OK ||
        (gpus->capability != 80 && gpus->capability != 90))
        BUG("the driver shows neither an A100 nor an H100");
    real = *loaded;
    make_properties(gpus);

    struct cuda_libraries *libraries = (struct cuda_libraries *)loaded;
    libraries->cudnnCreate = create_cudnn;
    libraries->cudnnSetStream = set_stream;
    libraries->cudnnBackendSetAttribute = set_attribute;
    libraries->cudnnBackendFinalize = finalize;
    libraries->cudnnBackendExecute = execute;
    libraries->cublasLtCreate = create_cublas;
    libraries->cublasLtMatmulAlgoGetHeuristic = propose;
    libraries->cublasLtMatmul = multiply;
    ((struct driver_api *)driver)->cuLaunchKernel = launch;
    ((struct driver_api *)driver)->cuMemsetD8Async = set_bytes;
    return ST_OK;
}
