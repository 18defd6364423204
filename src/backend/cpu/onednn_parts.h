/* What oneDNN's convolutions and its products share. */
#pragma once

#include "backend/cpu/cpu.h"
#include "backend/cpu/onednn_api.h"

#include <oneapi/dnnl/dnnl_debug.h>

struct onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes;
};

extern const struct kernel_def onednn_sgemm, onednn_bf16_product;

static inline const struct cpu_device *cpu_of(const struct kernel *kernel)
{
    return (const struct cpu_device *)kernel->device;
}

static inline void latch(const struct kernel *kernel, dnnl_status_t status)
{
    if (status != dnnl_success && kernel->device->error.status == ST_OK)
        error_set(&kernel->device->error, ST_DEVICE, "oneDNN failed in %s: %s", kernel->op->name,
                  dnnl_status2str(status));
}

static inline dnnl_data_type_t type_of(const struct shape *shape)
{
    return shape->dtype == DT_BF16 ? dnnl_bf16 : dnnl_f32;
}

/* oneDNN's own reference code is no faster than a plain kernel, and would pass for tuned. */
static inline bool name_if_tuned(struct kernel *kernel, const_dnnl_primitive_desc_t description)
{
    const char *implementation;
    if (dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &implementation) !=
            dnnl_success ||
        starts_with(implementation, "ref"))
        return false;
    text_append(kernel->name, sizeof kernel->name, ":%s", implementation);
    return true;
}
