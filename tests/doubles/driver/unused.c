/* The real cuDNN compiles no engine unless the driver has these. It needs none of them to plan.
 * NVIDIA's header is left out, so that one definition serves for all their signatures. */
#include <stdio.h>

enum { NOT_SUPPORTED = 801 };

#define UNUSED(name)                                                                               \
    int name(void);                                                                                \
    int name(void)                                                                                 \
    {                                                                                              \
        fputs("test double: " #name " is not implemented\n", stderr);                              \
        return NOT_SUPPORTED;                                                                      \
    }

UNUSED(cuCtxGetCurrent)
UNUSED(cuCtxGetLimit)
UNUSED(cuCtxPopCurrent)
UNUSED(cuCtxPushCurrent)
UNUSED(cuStreamGetCtx)
UNUSED(cuLinkCreate)
UNUSED(cuLinkAddData)
UNUSED(cuLinkComplete)
UNUSED(cuLinkDestroy)
UNUSED(cuLibraryLoadFromFile)
UNUSED(cuKernelSetAttribute)
UNUSED(cuKernelGetAttribute)
UNUSED(cuOccupancyMaxPotentialClusterSize)
UNUSED(cuLaunchCooperativeKernel)
UNUSED(cuLaunchKernelEx)
