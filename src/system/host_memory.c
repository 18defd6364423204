#include "system/host_memory.h"

#include "base/file.h"
#include "system/cgroup.h"

#include <math.h>
#include <sys/resource.h>
#include <unistd.h>

static double kibibytes_in(const char *path, const char *key)
{
    double kibibytes = NAN;
    read_keyed_number(path, key, &kibibytes);
    return 1024 * kibibytes;
}

static double left_under_ulimit(int resource, const char *used_key)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return INFINITY;
    return fmax((double)limit.rlim_cur - kibibytes_in("/proc/self/status", used_key), 0);
}

size_t host_memory_total(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

size_t host_memory_available(void)
{
    double bytes =
        fmin((double)host_memory_total(), kibibytes_in("/proc/meminfo", "MemAvailable:"));
    bytes = fmin(bytes, cgroup_memory_left(""));
    bytes = fmin(bytes, left_under_ulimit(RLIMIT_AS, "VmSize:"));
    return (size_t)fmin(bytes, left_under_ulimit(RLIMIT_DATA, "VmData:"));
}

double host_memory_peak(void)
{
    /* getrusage's figure would start from the parent's. */
    return kibibytes_in("/proc/self/status", "VmHWM:");
}

void host_memory_forget_peak(void)
{
    FILE *stream = fopen("/proc/self/clear_refs", "we");
    if (!stream)
        return;
    fputs("5", stream);
    fclose(stream);
}
