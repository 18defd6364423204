#include "backend/cpu/onednn_api.h"

#include "base/memory.h"

#include <stdlib.h>

#if DNNL_VERSION_MAJOR >= 3

onednn_layout onednn_layout_new(int rank, const dnnl_dims_t dims, dnnl_data_type_t type,
                                dnnl_format_tag_t tag)
{
    dnnl_memory_desc_t layout;
    const dnnl_status_t status = dnnl_memory_desc_create_with_tag(&layout, rank, dims, type, tag);
    return status == dnnl_success ? layout : NULL;
}

void onednn_layout_free(onednn_layout layout)
{
    dnnl_memory_desc_destroy((dnnl_memory_desc_t)layout);
}

dnnl_primitive_desc_t onednn_describe_convolution(dnnl_engine_t engine, enum direction direction,
                                                  const struct onednn_convolution *c,
                                                  const_dnnl_primitive_attr_t attributes,
                                                  const_dnnl_primitive_desc_t forward)
{
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    const dnnl_dims_t dilation = {0};
    dnnl_primitive_desc_t result;
    dnnl_status_t status;
    if (direction == DIRECTION_FORWARD)
        status = dnnl_convolution_forward_primitive_desc_create(
            &result, engine, dnnl_forward_training, direct, c->x, c->filter, c->bias, c->y,
            c->stride, dilation, c->pad, c->pad, attributes);
    else if (direction == DIRECTION_INPUT)
        status = dnnl_convolution_backward_data_primitive_desc_create(
            &result, engine, direct, c->x, c->filter, c->y, c->stride, dilation, c->pad, c->pad,
            forward, attributes);
    else
        status = dnnl_convolution_backward_weights_primitive_desc_create(
            &result, engine, direct, c->x, c->filter, NULL, c->y, c->stride, dilation, c->pad,
            c->pad, forward, attributes);
    return status == dnnl_success ? result : NULL;
}

dnnl_primitive_desc_t onednn_describe_matmul(dnnl_engine_t engine, const struct onednn_matmul *m,
                                             const_dnnl_primitive_attr_t attributes)
{
    dnnl_primitive_desc_t result;
    const dnnl_status_t status =
        dnnl_matmul_primitive_desc_create(&result, engine, m->a, m->b, m->bias, m->out, attributes);
    return status == dnnl_success ? result : NULL;
}

#else

onednn_layout onednn_layout_new(int rank, const dnnl_dims_t dims, dnnl_data_type_t type,
                                dnnl_format_tag_t tag)
{
    dnnl_memory_desc_t *layout = xcalloc(1, sizeof *layout);
    if (dnnl_memory_desc_init_by_tag(layout, rank, dims, type, tag) == dnnl_success)
        return layout;
    free(layout);
    return NULL;
}

void onednn_layout_free(onednn_layout layout)
{
    free((void *)layout);
}

dnnl_primitive_desc_t onednn_describe_convolution(dnnl_engine_t engine, enum direction direction,
                                                  const struct onednn_convolution *c,
                                                  const_dnnl_primitive_attr_t attributes,
                                                  const_dnnl_primitive_desc_t forward)
{
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_convolution_desc_t operation;
    dnnl_primitive_desc_t result;
    dnnl_status_t status;
    if (direction == DIRECTION_FORWARD)
        status =
            dnnl_convolution_forward_desc_init(&operation, dnnl_forward_training, direct, c->x,
                                               c->filter, c->bias, c->y, c->stride, c->pad, c->pad);
    else if (direction == DIRECTION_INPUT)
        status = dnnl_convolution_backward_data_desc_init(&operation, direct, c->x, c->filter, c->y,
                                                          c->stride, c->pad, c->pad);
    else
        status = dnnl_convolution_backward_weights_desc_init(&operation, direct, c->x, c->filter,
                                                             NULL, c->y, c->stride, c->pad, c->pad);
    if (status == dnnl_success)
        status = dnnl_primitive_desc_create(&result, &operation, attributes, engine, forward);
    return status == dnnl_success ? result : NULL;
}

dnnl_primitive_desc_t onednn_describe_matmul(dnnl_engine_t engine, const struct onednn_matmul *m,
                                             const_dnnl_primitive_attr_t attributes)
{
    dnnl_primitive_desc_t result;
    dnnl_matmul_desc_t operation;
    dnnl_status_t status = dnnl_matmul_desc_init(&operation, m->a, m->b, m->bias, m->out);
    if (status == dnnl_success)
        status = dnnl_primitive_desc_create(&result, &operation, attributes, engine, NULL);
    return status == dnnl_success ? result : NULL;
}

#endif
