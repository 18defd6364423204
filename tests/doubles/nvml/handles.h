/* What the files of NVML's double share. */
#pragma once

#include "doubles.h"

#include <nvml.h>

struct nvmlDevice_st {
    int gpu;
    bool is_instance;
    struct double_instance instance; /* under GPU_DOUBLE_MIG_STATE */
};

nvmlDevice_t card_handle(int gpu);
/* NULL unless GPU_DOUBLE_MIG_STATE has a compute instance of that UUID. */
nvmlDevice_t find_mig_device(const char *uuid);
nvmlReturn_t give_text(char *buffer, unsigned length, const char *text);
nvmlReturn_t enter(const char *query, nvmlDevice_t, const void *result);

#define ENTER_ANY(device, result)                                                                  \
    do {                                                                                           \
        const nvmlReturn_t refusal = enter(__func__, (device), (result));                          \
        if (refusal != NVML_SUCCESS)                                                               \
            return refusal;                                                                        \
    } while (0)

/* Most queries are not for a MIG instance. */
#define ENTER(device, result)                                                                      \
    do {                                                                                           \
        ENTER_ANY(device, result);                                                                 \
        if ((device)->is_instance)                                                                 \
            return VIOLATION(NVML_ERROR_INVALID_ARGUMENT, "%s takes a whole card", __func__);      \
    } while (0)
