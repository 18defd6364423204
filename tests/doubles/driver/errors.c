/* The names of the errors that the doubles give. */
#include "driver/driver.h"

/* clang-format off */
#define ROW(code, meaning) {code, #code, meaning}
/* clang-format on */

static const struct error_row {
    CUresult code;
    const char *name, *meaning;
} rows[] = {
    ROW(CUDA_SUCCESS, "no error"),
    ROW(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ROW(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ROW(CUDA_ERROR_NOT_INITIALIZED, "not initialised"),
    ROW(CUDA_ERROR_NO_DEVICE, "no device was found"),
    ROW(CUDA_ERROR_INVALID_DEVICE, "no such device"),
    ROW(CUDA_ERROR_INVALID_IMAGE, "invalid kernel image"),
    ROW(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    ROW(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image for this device"),
    ROW(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "no peer access"),
    ROW(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    ROW(CUDA_ERROR_ILLEGAL_STATE, "illegal state"),
    ROW(CUDA_ERROR_NOT_FOUND, "no such symbol"),
    ROW(CUDA_ERROR_NOT_READY, "not ready"),
    ROW(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    ROW(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources asked for"),
    ROW(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ROW(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ROW(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "already pinned"),
    ROW(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "not pinned"),
    ROW(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ROW(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ROW(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    ROW(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the driver's parts do not match"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during capture"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture failed earlier"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began elsewhere"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a wait for uncaptured work"),
    ROW(CUDA_ERROR_CAPTURED_EVENT, "the event was captured"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    ROW(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static struct error_row row_of(CUresult code)
{
    for (int i = 0; i < LENGTH(rows); i++)
        if (rows[i].code == code)
            return rows[i];
    return (struct error_row){code};
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    *name = row_of(code).name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **meaning)
{
    *meaning = row_of(code).meaning;
    return *meaning ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
