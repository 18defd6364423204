#include "system/page_cache.h"

#include "base/memory.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

int64_t thread_storage_bytes(void)
{
    enum { BLOCK_BYTES = 512 };
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? (int64_t)usage.ru_inblock * BLOCK_BYTES : 0;
}

void page_cache_evict(int descriptor, int64_t offset, int64_t length)
{
    /* The kernel keeps pages that the range covers only in part. */
    const int64_t page = sysconf(_SC_PAGESIZE), first = offset / page * page;
    posix_fadvise(descriptor, first, length ? round_up(offset + length, page) - first : 0,
                  POSIX_FADV_DONTNEED);
}

void page_cache_flush(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return;
    syncfs(descriptor);
    close(descriptor);
}
