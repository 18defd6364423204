/* A file ends in a checksum, since the driver takes a cubin without its size and trusts it. */
#include "backend/cuda/cubin_cache.h"

#include "base/file.h"
#include "base/memory.h"

#include <inttypes.h>
#include <zlib.h>

/* NULL if the user has no home. */
static char *cache_path(uint64_t key)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const bool is_named = cache && *cache;
    if (!is_named && !home)
        return NULL;
    return xformat("%s%s/trainmark/kernels/%016" PRIx64, is_named ? cache : home,
                   is_named ? "" : "/.cache", key);
}

static uLong checksum(const void *bytes, size_t size)
{
    return crc32_z(0, bytes, size);
}

struct cubin cubin_cache_read(uint64_t key)
{
    char *path = cache_path(key);
    struct cubin cubin = {0};
    struct mapped_file file = {0};
    struct error ignored;
    if (path && mapped_file_open(&file, path, &ignored) == ST_OK && file.size > sizeof(uLong)) {
        const size_t size = file.size - sizeof(uLong);
        const uLong sum = checksum(file.bytes, size);
        if (memcmp(&sum, file.bytes + size, sizeof sum) == 0)
            cubin = (struct cubin){memcpy(xcalloc(size, 1), file.bytes, size), size};
    }
    mapped_file_release(&file);
    free(path);
    return cubin;
}

void cubin_cache_write(uint64_t key, struct cubin cubin)
{
    char *path = cache_path(key), *folder = path ? folder_of(path) : NULL;
    struct atomic_file file;
    struct error ignored;
    if (path && make_folders(folder, &ignored) == ST_OK &&
        atomic_file_open(&file, path, &ignored) == ST_OK) {
        const uLong sum = checksum(cubin.bytes, cubin.size);
        fwrite(cubin.bytes, 1, cubin.size, file.stream);
        fwrite(&sum, sizeof sum, 1, file.stream);
        atomic_file_commit(&file, &ignored);
    }
    free(folder);
    free(path);
}
