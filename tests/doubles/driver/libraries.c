/* What only NVIDIA's real libraries call. cuDNN loads the engines that it compiles as libraries. */
#include "driver/driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *compiler_options,
                           void **compiler_values, unsigned compiler_count,
                           CUlibraryOption *options, void **values, unsigned count)
{
    return cuModuleLoadData((CUmodule *)library, code);
}
/* NOLINTEND(misc-unused-parameters) */

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    return cuModuleGetFunction((CUfunction *)kernel, (CUmodule)library, name);
}

CUresult cuLibraryUnload(CUlibrary library)
{
    return cuModuleUnload((CUmodule)library);
}

/* NVRTC asks for the driver's private cache, and can do without it. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
