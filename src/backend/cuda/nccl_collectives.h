/* Collectives between GPUs. NCCL is opened only when it is asked for, so one rank can do without.
 */
#pragma once

#include "backend/collectives.h"
#include "backend/cuda/driver.h"

/* Part of an open GPU. */
struct gpu_sums {
    struct ncclComm *communicator;
    int rank;
    CUfunction add, narrow, widen;
    int width; /* of their packs */
};

extern const struct collectives nccl_collectives;

json_t *nccl_describe(void);
