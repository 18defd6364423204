#include "backend/host.h"

#include "backend/reference/plain_runner.h"
#include "base/clock.h"
#include "base/memory.h"
#include "system/host_memory.h"

#include <errno.h>
#include <omp.h>
#include <string.h>
#include <sys/mman.h>

void host_device_init(struct host_device *host, const struct backend *backend, int threads)
{
    static const struct kernel_def *const no_candidates[] = {NULL};
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
    /* OMP_THREAD_LIMIT may grant fewer, and the record must say how many really ran. */
#pragma omp parallel
#pragma omp single
    threads = omp_get_num_threads();
    omp_set_num_threads(threads);
    host->device = (struct device){.backend = backend,
                                   .candidates = no_candidates,
                                   .plain = &plain_runner,
                                   .threads = threads};
}

size_t host_available_bytes(struct device *device)
{
    (void)device;
    return host_memory_available();
}

enum status host_allocate(struct device *device, size_t bytes, void **memory, struct error *error)
{
    (void)device;
    *memory = mmap(NULL, MAX(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*memory == MAP_FAILED) {
        *memory = NULL;
        return FAIL(error, ST_NO_MEMORY, "cannot allocate %s: %s", format_bytes((double)bytes).text,
                    strerror(errno));
    }
    /* Only advice. Huge pages make the first touch far cheaper, and strided reads too. */
    madvise(*memory, bytes, MADV_HUGEPAGE);
    return ST_OK;
}

void host_deallocate(struct device *device, void *memory, size_t bytes)
{
    (void)device;
    if (memory)
        munmap(memory, MAX(bytes, 1));
}

void host_copy(struct device *device, enum stream stream, void *to, const void *from, size_t bytes)
{
    (void)device;
    (void)stream;
    memcpy(to, from, bytes);
}

void host_set(struct device *device, enum stream stream, void *memory, uint8_t byte, size_t bytes)
{
    (void)device;
    (void)stream;
    memset(memory, byte, bytes);
}

void host_record(struct device *device, enum stream stream, int event)
{
    (void)stream;
    ((struct host_device *)device)->events[event] = clock_seconds();
}

void host_wait(struct device *device, enum stream stream, int event)
{
    (void)device;
    (void)stream;
    (void)event;
}

double host_seconds(struct device *device, int from_event, int to_event)
{
    const double *events = ((struct host_device *)device)->events;
    return events[to_event] - events[from_event];
}

enum status host_sync(struct device *device, struct error *error)
{
    if (device->error.status != ST_OK)
        *error = device->error;
    return device->error.status;
}
