#include "system/page_cache.h"

#include "base/file.h"
#include "base/memory.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

static int64_t thread_storage_bytes(void)
{
    enum { BLOCK_BYTES = 512 };
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? (int64_t)usage.ru_inblock * BLOCK_BYTES : 0;
}

enum status tallied_read(struct read_tally *tally, bool is_cold, int descriptor, void *bytes,
                         size_t size, int64_t at, struct error *error)
{
    /* A prime, so as not to fall into step with batches. */
    enum { WATCH_EVERY = 17 };
    const bool watches = is_cold || tally->reads % WATCH_EVERY == 0;
    const int64_t before = watches ? thread_storage_bytes() : 0;
    TRY(file_read_at(descriptor, bytes, size, at, error));
    const int64_t fetched = watches ? thread_storage_bytes() - before : 0;
    read_tally_add(tally, (struct read_tally){1, (int64_t)size, watches ? (int64_t)size : 0,
                                              MIN(fetched, (int64_t)size)});
    return ST_OK;
}

void read_tally_add(struct read_tally *sum, struct read_tally more)
{
    sum->reads += more.reads;
    sum->bytes += more.bytes;
    sum->watched_bytes += more.watched_bytes;
    sum->storage_bytes += more.storage_bytes;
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
