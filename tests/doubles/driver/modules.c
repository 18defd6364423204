/* Modules and launches. An image is a shared object from NVRTC's double, or a real cubin, which
 * can be looked into but not run. */
#include "driver/driver.h"
#include "driver/grid.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

struct CUmod_st {
    struct object object;
    char *cubin;
    int file; /* stays open, since the loader knows the object by this number */
    void *library;
    const struct kernel_module *table;
    CUfunction functions;
};

struct CUfunc_st {
    struct object object;
    CUfunction next;
    const struct kernel_module *table;
    const struct kernel_entry *entry;
};

struct launch {
    CUfunction function;
    struct grid grid;
    max_align_t parameter[2048 / sizeof(max_align_t)];
};

static Elf64_Shdr section_of(const char *image, const Elf64_Ehdr *header, size_t index)
{
    Elf64_Shdr section;
    memcpy(&section, image + header->e_shoff + index * header->e_shentsize, sizeof section);
    return section;
}

/* One of the two tables comes last. */
static size_t image_size(const Elf64_Ehdr *header)
{
    const size_t sections = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    const size_t segments = header->e_phoff + (size_t)header->e_phnum * header->e_phentsize;
    return sections > segments ? sections : segments;
}

static bool cubin_has_kernel(const char *image, const char *name)
{
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    for (size_t i = 0; i < header.e_shnum; i++) {
        const Elf64_Shdr table = section_of(image, &header, i);
        for (size_t at = 0; table.sh_type == SHT_SYMTAB && at < table.sh_size;
             at += sizeof(Elf64_Sym)) {
            Elf64_Sym symbol;
            memcpy(&symbol, image + table.sh_offset + at, sizeof symbol);
            const char *names = image + section_of(image, &header, table.sh_link).sh_offset;
            if (symbol.st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) &&
                strcmp(names + symbol.st_name, name) == 0)
                return true;
        }
    }
    return false;
}

/* Version 8 of the format moved it to the second byte. */
static int cubin_architecture(const Elf64_Ehdr *header)
{
    return (int)(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
}

static CUresult check_architecture(int architecture)
{
    const int capability = double_machine()->gpus[this_context->gpu].capability;
    if (architecture / 10 != capability / 10 || architecture > capability)
        return VIOLATION(CUDA_ERROR_NO_BINARY_FOR_GPU, "a module for sm_%d on a GPU of sm_%d",
                         architecture, capability);
    return CUDA_SUCCESS;
}

static CUresult load_cubin(CUmodule module, const void *image, const Elf64_Ehdr *header)
{
    module->cubin = memcpy(double_allocate(image_size(header)), image, image_size(header));
    return check_architecture(cubin_architecture(header));
}

static CUresult load_shared_object(CUmodule module, const void *image, size_t size)
{
    char path[32];
    module->file = memfd_create("kernels", MFD_CLOEXEC);
    if (module->file < 0 || write(module->file, image, size) != (ssize_t)size)
        return CUDA_ERROR_OUT_OF_MEMORY;
    snprintf(path, sizeof path, "/proc/self/fd/%d", module->file);
    module->library = dlopen(path, RTLD_NOW);
    module->table = module->library ? dlsym(module->library, "kernel_module") : NULL;
    if (!module->table)
        return VIOLATION(CUDA_ERROR_INVALID_IMAGE, "a module does not load: %s", dlerror());
    return check_architecture(module->table->architecture);
}

static void unload(CUmodule module)
{
    for (CUfunction function = module->functions; function; function = function->next)
        function->object.kind = DESTROYED;
    if (module->library)
        dlclose(module->library);
    if (module->file >= 0)
        close(module->file);
    free(module->cubin);
    module->object.kind = DESTROYED;
}

CUresult cuModuleLoadData(CUmodule *loaded, const void *image)
{
    ENTER();
    REQUIRE(loaded && image);
    if (strncmp(image, ELFMAG, SELFMAG) != 0)
        return VIOLATION(CUDA_ERROR_INVALID_IMAGE, "a module's image is no cubin");
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    CUmodule module = object_create(MODULE, sizeof *module);
    module->file = -1;
    const CUresult result = header.e_machine == EM_CUDA
                                ? load_cubin(module, image, &header)
                                : load_shared_object(module, image, image_size(&header));
    if (result == CUDA_SUCCESS)
        *loaded = module;
    else
        unload(module);
    return result;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER();
    CHECK(object_check(__func__, module, MODULE));
    CHECK(capture_forbid(__func__, NULL));
    context_drain(this_context);
    unload(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name)
{
    ENTER();
    CHECK(object_check(__func__, module, MODULE));
    REQUIRE(found && name);
    const struct kernel_entry *entry = module->table ? module->table->entries : NULL;
    while (entry && entry->name && strcmp(entry->name, name) != 0)
        entry++;
    if (entry ? !entry->name : !cubin_has_kernel(module->cubin, name))
        return VIOLATION(CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name);
    CUfunction function = *found = object_create(FUNCTION, sizeof *function);
    function->table = module->table;
    function->entry = entry;
    function->next = module->functions;
    module->functions = function;
    return CUDA_SUCCESS;
}

/* As if each thread took 64 of a multiprocessor's 64K registers. */
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    ENTER();
    CHECK(object_check(__func__, function, FUNCTION));
    REQUIRE(blocks && threads > 0 && threads <= MAX_BLOCK_THREADS && shared_bytes <= 48 << 10);
    *blocks = MAX_BLOCK_THREADS / threads;
    return CUDA_SUCCESS;
}

static void run_launch(const void *arguments)
{
    const struct launch *launch = arguments;
    double_fail_context(
        object_is(launch->function, FUNCTION)
            ? grid_run(&launch->grid, launch->parameter)
            : VIOLATION(CUDA_ERROR_LAUNCH_FAILED, "a graph has a kernel of an unloaded module"));
}

static bool fits(struct kernel_index size, unsigned x, unsigned y, unsigned z)
{
    return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

static CUresult check_grid(const struct grid *grid)
{
    const struct kernel_index blocks = grid->blocks, threads = grid->threads;
    if (!fits(blocks, INT32_MAX, 65535, 65535) || !fits(threads, 1024, 1024, 64) ||
        threads.x * threads.y * threads.z > MAX_BLOCK_THREADS ||
        threads.x * threads.y * threads.z > grid->entry->most_threads)
        return VIOLATION(
            CUDA_ERROR_INVALID_VALUE, "%s cannot have %u x %u x %u blocks of %u x %u x %u threads",
            grid->entry->name, blocks.x, blocks.y, blocks.z, threads.x, threads.y, threads.z);
    return CUDA_SUCCESS;
}

static CUresult find_parameter(const struct kernel_entry *entry, void **extra, const void **bytes)
{
    const size_t *size = NULL;
    for (*bytes = NULL; (uintptr_t)extra[0] != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
        const uintptr_t key = (uintptr_t)extra[0];
        REQUIRE(key == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT ||
                key == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
        if (key == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            *bytes = extra[1];
        else
            size = extra[1];
    }
    REQUIRE(*bytes && size);
    if (*size != entry->parameter_size)
        return VIOLATION(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
                         "%s takes %lu bytes, and was given %zu", entry->name,
                         entry->parameter_size, *size);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y,
                        unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra)
{
    ENTER();
    CHECK(object_check(__func__, function, FUNCTION));
    CHECK(object_check(__func__, stream, STREAM));
    REQUIRE(shared_bytes <= 48 << 10 && !parameters != !extra);
    if (!function->entry)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct launch launch = {function,
                            {function->table,
                             function->entry,
                             {blocks_x, blocks_y, blocks_z},
                             {threads_x, threads_y, threads_z}}};
    const void *parameter = parameters ? parameters[0] : NULL;
    CHECK(check_grid(&launch.grid));
    if (extra)
        CHECK(find_parameter(function->entry, extra, &parameter));
    REQUIRE(parameter);
    memcpy(launch.parameter, parameter, function->entry->parameter_size);
    CHECK(count_launch(stream, NULL));
    return double_enqueue(stream, run_launch, &launch,
                          offsetof(struct launch, parameter) + function->entry->parameter_size);
}
