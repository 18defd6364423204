#include "backend/cuda/modules.h"

#include "backend/cuda/cubin_cache.h"
#include "backend/cuda/kernels/arguments.h"
#include "base/memory.h"
#include "base/random.h"

/* Enough to fill a multiprocessor several times over, so that the last wave costs little. */
enum { BLOCKS_PER_MULTIPROCESSOR = 32 };

struct module {
    struct phrase source; /* a few lines that set macros and include a file */
    CUmodule loaded;
};

struct flavour flavour_of(enum dtype real, int64_t elements)
{
    const int width = PACK_BYTES / (int)dtype_bytes(real);
    return (struct flavour){real, elements % width ? 1 : width};
}

bool compiler_knows(struct gpu *gpu)
{
    int count = 0;
    gpu->libraries->nvrtcGetNumSupportedArchs(&count);
    int *known = xcalloc((size_t)count + 1, sizeof *known);
    gpu->libraries->nvrtcGetSupportedArchs(known);
    const int capability = gpu->facts->capability;
    const bool is_too_old = capability < known[0];
    bool knows = false;
    for (int i = 0; i < count; i++)
        knows |= known[i] == capability;
    free(known);
    return knows || gpu_fail(gpu, ST_UNSUPPORTED,
                             "NVRTC %s cannot compile for sm_%d. List the libraries of %s in "
                             "TRAINMARK_CUDA_PATH",
                             gpu->libraries->compiler->version.text, capability,
                             is_too_old ? "CUDA 12" : "a later CUDA");
}

static void report_log(struct gpu *gpu, nvrtcProgram program, nvrtcResult result)
{
    size_t size = 0;
    gpu->libraries->nvrtcGetProgramLogSize(program, &size);
    char *log = xcalloc(size + 1, 1);
    gpu->libraries->nvrtcGetProgramLog(program, log);
    gpu_fail(gpu, ST_DEVICE, "NVRTC cannot compile a kernel (%s): %s",
             gpu->libraries->nvrtcGetErrorString(result), log);
    free(log);
}

static nvrtcResult create_program(const struct gpu *gpu, const char *source, nvrtcProgram *program)
{
    size_t count = 0;
    while (kernel_sources[count].name)
        count++;
    const char **names = xcalloc(count, sizeof *names), **texts = xcalloc(count, sizeof *texts);
    for (size_t i = 0; i < count; i++) {
        names[i] = kernel_sources[i].name;
        texts[i] = kernel_sources[i].text;
    }
    const nvrtcResult result = gpu->libraries->nvrtcCreateProgram(program, source, "trainmark.cu",
                                                                  (int)count, texts, names);
    free(names);
    free(texts);
    return result;
}

/* Machine code and not PTX, which a driver older than NVRTC would refuse. */
static struct cubin compile(struct gpu *gpu, const char *source, const char *const *options,
                            int count)
{
    const struct cuda_libraries *libraries = gpu->libraries;
    struct cubin cubin = {0};
    nvrtcProgram program = NULL;
    nvrtcResult result = create_program(gpu, source, &program);
    result = result ? result : libraries->nvrtcCompileProgram(program, count, options);
    result = result ? result : libraries->nvrtcGetCUBINSize(program, &cubin.size);
    result =
        result ? result : libraries->nvrtcGetCUBIN(program, cubin.bytes = xcalloc(cubin.size, 1));
    if (result != NVRTC_SUCCESS)
        report_log(gpu, program, result);
    libraries->nvrtcDestroyProgram(&program);
    return cubin;
}

static uint64_t cache_key(const struct gpu *gpu, const char *source, const char *const *options,
                          int count)
{
    uint64_t key = random_key(0, gpu->libraries->compiler->path);
    key = random_key(random_key(key, gpu->libraries->compiler->version.text), source);
    for (int i = 0; i < count; i++)
        key = random_key(key, options[i]);
    for (const struct kernel_source *file = kernel_sources; file->name; file++)
        key = random_key(key, file->text);
    return key;
}

static CUmodule load_module(struct gpu *gpu, const char *source)
{
    /* Without contraction, since batch norm must round as its plain kernel does. */
    const struct phrase target = format_phrase("--gpu-architecture=sm_%d", gpu->facts->capability);
    const char *const options[] = {target.text, "--fmad=false"};
    const uint64_t key = cache_key(gpu, source, options, COUNT_OF(options));
    struct cubin cubin = cubin_cache_read(key);
    if (!cubin.bytes) {
        cubin = compile(gpu, source, options, COUNT_OF(options));
        if (!gpu_failed(gpu))
            cubin_cache_write(key, cubin);
    }
    CUmodule loaded = NULL;
    if (!gpu_failed(gpu))
        DRIVER(gpu, cuModuleLoadData, &loaded, cubin.bytes);
    free(cubin.bytes);
    return loaded;
}

static CUfunction find_function(struct gpu *gpu, struct phrase source, const char *name)
{
    int at = 0;
    while (at < gpu->module_count && strcmp(gpu->modules[at].source.text, source.text) != 0)
        at++;
    if (at == gpu->module_count && !gpu_failed(gpu))
        APPEND(gpu->modules, gpu->module_count,
               (struct module){source, load_module(gpu, source.text)});
    CUfunction function = NULL;
    if (!gpu_failed(gpu))
        DRIVER(gpu, cuModuleGetFunction, &function, gpu->modules[at].loaded, name);
    return function;
}

CUfunction gpu_function(struct gpu *gpu, const char *file, const char *name, struct flavour flavour)
{
    const char *type = flavour.real == DT_BF16 ? "BF16" : flavour.real == DT_F16 ? "F16" : "F32";
    return find_function(gpu,
                         format_phrase("#define REAL_IS_%s\n#define WIDTH %d\n"
                                       "#include \"backend/cuda/kernels/%s\"\n",
                                       type, flavour.width, file),
                         name);
}

CUfunction gpu_plain_function(struct gpu *gpu, const char *plain_kernel)
{
    return find_function(gpu,
                         format_phrase("#define PLAIN_FUNCTION %s\n"
                                       "#include \"backend/cuda/kernels/plain.h\"\n",
                                       plain_kernel),
                         "run_plain");
}

void modules_release(struct gpu *gpu)
{
    for (int i = 0; i < gpu->module_count; i++)
        if (gpu->modules[i].loaded)
            DRIVER(gpu, cuModuleUnload, gpu->modules[i].loaded);
    free(gpu->modules);
}

struct grid grid_over(const struct gpu *gpu, int64_t items)
{
    const int64_t most = (int64_t)BLOCKS_PER_MULTIPROCESSOR * gpu->facts->multiprocessors;
    return (struct grid){{MIN(divide_up(items, BLOCK_THREADS), most)},
                         (int)MIN(round_up(MAX(items, 1), WARP), BLOCK_THREADS)};
}

void gpu_launch(struct gpu *gpu, enum stream stream, CUfunction function, struct grid grid,
                const void *arguments, size_t size)
{
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)arguments, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &size, CU_LAUNCH_PARAM_END};
    if (!gpu_failed(gpu))
        DRIVER(gpu, cuLaunchKernel, function, (unsigned)MAX(grid.blocks[0], 1),
               (unsigned)MAX(grid.blocks[1], 1), 1, (unsigned)grid.threads, 1, 1, 0,
               gpu->streams[stream], NULL, extra);
}
