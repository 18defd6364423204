/* Prints the JSON by which cuDNN knows the first GPU, and from which it can plan with no GPU. */
#include "backend/cuda/gpu.h"
#include "base/memory.h"
#include "verdict.h"

enum { FIRST_CUDNN_WITH_PROPERTIES = 90800 };

static enum status print_properties(struct gpu *gpu, struct error *error)
{
    const struct cuda_libraries *api = gpu->libraries;
    if (api->cudnn_version < FIRST_CUDNN_WITH_PROPERTIES)
        return FAIL(error, ST_UNSUPPORTED, "cuDNN describes devices only from 9.8 on");
    const cudnnBackendAttributeName_t name = CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION;
    cudnnBackendDescriptor_t properties = NULL;
    int64_t size = 0;
    cudnnStatus_t status =
        api->cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties);
    status = status ? status
                    : api->cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_HANDLE,
                                                    CUDNN_TYPE_HANDLE, 1, &gpu->cudnn);
    status = status ? status : api->cudnnBackendFinalize(properties);
    status = status
                 ? status
                 : api->cudnnBackendGetAttribute(properties, name, CUDNN_TYPE_CHAR, 0, &size, NULL);
    char *json = xcalloc((size_t)size + 1, 1);
    status = status ? status
                    : api->cudnnBackendGetAttribute(properties, name, CUDNN_TYPE_CHAR, size, &size,
                                                    json);
    json_t *parsed = json_loads(json, 0, NULL);
    const size_t keys = json_object_size(parsed);
    printf("%s\n", json);
    json_decref(parsed);
    free(json);
    if (properties)
        api->cudnnBackendDestroyDescriptor(properties);
    if (status)
        return FAIL(error, ST_DEVICE, "cuDNN answers %s", api->cudnnGetErrorString(status));
    if (!keys)
        return FAIL(error, ST_WRONG_RESULT, "cuDNN's answer is no JSON object");
    printf("properties of %s: %zu\n", gpu->facts->name, keys);
    return ST_OK;
}

int main(void)
{
    struct device *device = NULL;
    struct error error;
    enum status status = cuda_backend.open(&(struct device_settings){1}, &device, &error);
    if (status == ST_OK) {
        status = print_properties((struct gpu *)device, &error);
        cuda_backend.close(device);
    }
    return exit_code_of(status, &error);
}
