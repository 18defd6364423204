#include "backend/cuda/candidates.h"

#include "base/memory.h"

const struct kernel_def *const *cuda_list_candidates(void)
{
    const struct kernel_def **candidates = NULL;
    int count = 0;
    APPEND(candidates, count, NULL);
    return candidates;
}
