/* The calls that differ between oneDNN 2 and 3, behind one face. Each returns NULL on failure. */
#pragma once

#include <oneapi/dnnl/dnnl.h>

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t onednn_layout;
#else
typedef const dnnl_memory_desc_t *onednn_layout;
#endif

onednn_layout onednn_layout_new(int rank, const dnnl_dims_t, dnnl_data_type_t, dnnl_format_tag_t);
void onednn_layout_free(onednn_layout);

enum direction { DIRECTION_FORWARD, DIRECTION_INPUT, DIRECTION_WEIGHT };

struct onednn_convolution {
    onednn_layout x, filter, bias, y; /* bias may be NULL */
    dnnl_dims_t stride, pad;
};

/* `forward` is NULL for the forward direction, and its result for the other two. */
dnnl_primitive_desc_t onednn_describe_convolution(dnnl_engine_t, enum direction,
                                                  const struct onednn_convolution *,
                                                  const_dnnl_primitive_attr_t,
                                                  const_dnnl_primitive_desc_t forward);

struct onednn_matmul {
    onednn_layout a, b, bias, out; /* bias may be NULL */
};

dnnl_primitive_desc_t onednn_describe_matmul(dnnl_engine_t, const struct onednn_matmul *,
                                             const_dnnl_primitive_attr_t);
