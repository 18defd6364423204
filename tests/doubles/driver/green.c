/* Green contexts. Each is a context of its own here, which is stricter than the real ones. */
#include "driver/driver.h"

enum { GRANULARITY = 8, MOST_GROUPS = 64 };

struct CUdevResourceDesc_st {
    unsigned multiprocessors;
};

struct CUgreenCtx_st {
    struct CUctx_st context;
};

static struct CUdevResourceDesc_st descriptions[MOST_GROUPS];
static struct CUgreenCtx_st contexts[MOST_GROUPS];
static int description_count, context_count;
static bool is_taken[MOST_GROUPS];

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type)
{
    int gpu;
    CHECK(device_find(__func__, device, &gpu));
    REQUIRE(resource && type == CU_DEV_RESOURCE_TYPE_SM);
    *resource =
        (CUdevResource){type, .sm = {(unsigned)double_machine()->gpus[gpu].multiprocessors}};
    return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *result, unsigned *nbGroups,
                                     const CUdevResource *input, CUdevResource *remaining,
                                     unsigned useFlags, unsigned minCount)
{
    REQUIRE(nbGroups && input && input->type == CU_DEV_RESOURCE_TYPE_SM && !remaining && !useFlags);
    REQUIRE(minCount > 0 && minCount <= input->sm.smCount);
    const unsigned size = (minCount + GRANULARITY - 1) / GRANULARITY * GRANULARITY,
                   most = input->sm.smCount / size;
    *nbGroups = result && *nbGroups < most ? *nbGroups : most;
    REQUIRE(*nbGroups <= MOST_GROUPS);
    for (unsigned i = 0; result && i < *nbGroups; i++)
        result[i] = (CUdevResource){CU_DEV_RESOURCE_TYPE_SM, {(unsigned char)i}, .sm = {size}};
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *phDesc, CUdevResource *resources,
                                   unsigned nbResources)
{
    LOCK();
    REQUIRE(phDesc && resources && nbResources > 0 && description_count < MOST_GROUPS);
    *phDesc = &descriptions[description_count++];
    for (unsigned i = 0; i < nbResources; i++) {
        bool *is_shared = &is_taken[resources[i]._internal_padding[0] % MOST_GROUPS];
        REQUIRE(resources[i].type == CU_DEV_RESOURCE_TYPE_SM && !*is_shared);
        *is_shared = true;
        (*phDesc)->multiprocessors += resources[i].sm.smCount;
    }
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned flags)
{
    LOCK();
    int gpu;
    CHECK(device_find(__func__, dev, &gpu));
    REQUIRE(phCtx && desc && flags == CU_GREEN_CTX_DEFAULT_STREAM && context_count < MOST_GROUPS);
    *phCtx = &contexts[context_count++];
    (*phCtx)->context = (struct CUctx_st){gpu, 1, desc->multiprocessors};
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx)
{
    REQUIRE(pContext && hCtx);
    *pContext = &hCtx->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream hStream, CUgreenCtx *phCtx)
{
    ENTER();
    CHECK(object_check(__func__, hStream, STREAM));
    const bool is_green = this_context->green_multiprocessors && !double_fault("green-ignored", -1);
    *phCtx = is_green ? (CUgreenCtx)this_context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx hCtx, CUdevResource *resource, CUdevResourceType type)
{
    REQUIRE(hCtx && resource && type == CU_DEV_RESOURCE_TYPE_SM);
    *resource = (CUdevResource){type, .sm = {hCtx->context.green_multiprocessors}};
    return CUDA_SUCCESS;
}
