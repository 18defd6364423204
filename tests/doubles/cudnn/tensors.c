/* Reads and checks a tensor's descriptor. */
#include "cudnn/descriptors.h"

#include <string.h>

int64_t tensor_elements(const struct tensor *tensor)
{
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->dims[axis];
    return elements;
}

int64_t tensor_extent(const struct tensor *tensor)
{
    int64_t extent = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        extent += (tensor->dims[axis] - 1) * tensor->strides[axis];
    return extent;
}

static cudnnStatus_t read_format(cudnnDataType_t type, enum format *format)
{
    static const struct {
        cudnnDataType_t type;
        enum format format;
    } known[] = {{CUDNN_DATA_FLOAT, FORMAT_F32},
                 {CUDNN_DATA_BFLOAT16, FORMAT_BF16},
                 {CUDNN_DATA_HALF, FORMAT_F16},
                 {CUDNN_DATA_INT32, FORMAT_I32},
                 {CUDNN_DATA_BOOLEAN, FORMAT_BOOL}};
    for (int i = 0; i < LENGTH(known); i++)
        if (known[i].type == type) {
            *format = known[i].format;
            return CUDNN_STATUS_SUCCESS;
        }
    return MISUSE(NOT_SUPPORTED_DATA_TYPE, "data type %d is not modelled", type);
}

cudnnStatus_t finalize_tensor(struct descriptor *descriptor)
{
    struct tensor tensor = {
        .id = *(const int64_t *)elements_of(descriptor, CUDNN_ATTR_TENSOR_UNIQUE_ID),
        .alignment = (int64_t)number_of(descriptor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 0),
        .rank = (int)count_of(descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS),
        .is_virtual = number_of(descriptor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, 0) != 0,
        .is_by_value = number_of(descriptor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, 0) != 0};
    CHECK(read_format((int)number_of(descriptor, CUDNN_ATTR_TENSOR_DATA_TYPE, 0), &tensor.format));
    REQUIRE(count_of(descriptor, CUDNN_ATTR_TENSOR_STRIDES) == tensor.rank, BAD_PARAM);
    const size_t bytes = (size_t)tensor.rank * sizeof(int64_t);
    memcpy(tensor.dims, elements_of(descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS), bytes);
    memcpy(tensor.strides, elements_of(descriptor, CUDNN_ATTR_TENSOR_STRIDES), bytes);
    for (int axis = 0; axis < tensor.rank; axis++)
        REQUIRE(tensor.dims[axis] > 0 && tensor.strides[axis] > 0, BAD_PARAM);
    REQUIRE(tensor.alignment > 0 && tensor.alignment % format_bytes(tensor.format) == 0, BAD_PARAM);
    REQUIRE(!tensor.is_by_value || (!tensor.is_virtual && tensor_elements(&tensor) == 1),
            BAD_PARAM);
    /* Real ones are packed into bits. */
    REQUIRE(tensor.format != FORMAT_BOOL || tensor.is_virtual, NOT_SUPPORTED_DATA_TYPE);
    descriptor->tensor = memcpy(double_allocate(sizeof tensor), &tensor, sizeof tensor);
    return CUDNN_STATUS_SUCCESS;
}
