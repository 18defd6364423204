/* The GPUs and NVIDIA's libraries, as records describe them. */
#pragma once

#include "backend/cuda/cuda_backend.h"

/* What the driver says of one. */
json_t *describe_gpu(const struct gpu_facts *);

/* Adds "gpus" and "nvidia_driver" to an inventory that lacks them, if there is a GPU. That starts
 * the driver and NVML, and no other library. */
void describe_gpus(json_t *system);

/* Adds every library that was found or is missing, and every query that NVML does not answer. */
void survey_gpu_software(json_t *record);

/* As describe_gpus, in a child. A process that has started CUDA keeps a slice from being destroyed.
 */
void describe_gpus_apart(json_t *system);
