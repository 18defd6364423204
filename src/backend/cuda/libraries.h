/* The libraries that compute. cuDNN is found first, and its CUDA release decides the others'. */
#pragma once

#include "backend/cuda/driver.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>

/* clang-format off */
#define CUDNN_CALLS(X)                                                                             \
    X(cudnnGetVersion) X(cudnnGetCudartVersion) X(cudnnGetErrorString) X(cudnnGetLastErrorString)  \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream)                                               \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute)   \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)

#define CUBLAS_CALLS(X)                                                                            \
    X(cublasLtGetVersion) X(cublasLtGetStatusName) X(cublasLtCreate) X(cublasLtDestroy)            \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)     \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)                                   \
    X(cublasLtMatrixLayoutSetAttribute)                                                            \
    X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy)                           \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)

#define NVRTC_CALLS(X)                                                                             \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)  \
    X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram)                            \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
/* clang-format on */

struct cuda_libraries {
    CUDNN_CALLS(VENDOR_POINTER)
    CUBLAS_CALLS(VENDOR_POINTER)
    NVRTC_CALLS(VENDOR_POINTER)
    int release;          /* 12 or 13 */
    size_t cudnn_version; /* 91900 for 9.19.0 */
    const struct vendor_library *compiler;
};

/* The driver too. */
enum status cuda_libraries_load(const struct cuda_libraries **, struct error *);
