/* The GPU's kernels. Each family ends with a def that has no operator. */
#pragma once

#include "backend/backend.h"

extern const struct kernel_def cuda_plain_kernel;

/* To be freed. */
const struct kernel_def *const *cuda_list_candidates(void);
