/* Versions, errors and handles. */
#include "cudnn/descriptors.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local char last_error[400];
static atomic_int live_handles;

/* A process that exits with a handle open did not set out to clean up. */
__attribute__((destructor)) static void report_leaks(void)
{
    if (live_descriptors() && !live_handles)
        double_violation("%d of cuDNN's descriptors were leaked", live_descriptors());
}

cudnnStatus_t decline(cudnnStatus_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

void report_misuse(void)
{
    double_violation("cuDNN: %s", last_error);
}

size_t cudnnGetVersion(void)
{
    return (size_t)double_setting("CUDNN_VERSION", CUDNN_VERSION);
}

size_t cudnnGetCudartVersion(void)
{
    return double_fault("cudnn-too-new", -1) ? (size_t)double_machine()->driver_version + 1000
                                             : 13000;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_SUCCESS:
        return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM:
        return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED:
        return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_EXECUTION_FAILED:
        return "CUDNN_STATUS_EXECUTION_FAILED";
    default:
        return status == CUDNN_STATUS_NOT_INITIALIZED ? "CUDNN_STATUS_NOT_INITIALIZED"
                                                      : "CUDNN_UNKNOWN_STATUS";
    }
}

void cudnnGetLastErrorString(char *message, size_t size)
{
    snprintf(message, size, "%s", last_error);
    *last_error = 0;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    REQUIRE(handle, BAD_PARAM);
    REQUIRE(double_current_gpu() >= 0, NOT_INITIALIZED);
    *handle = double_allocate(sizeof **handle);
    (*handle)->gpu = double_current_gpu();
    live_handles++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    REQUIRE(handle && handle->gpu == double_current_gpu(), BAD_PARAM);
    free(handle);
    live_handles--;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    REQUIRE(handle && handle->gpu == double_current_gpu(), BAD_PARAM);
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}
