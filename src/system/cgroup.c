#include "system/cgroup.h"

#include "base/file.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Returns `otherwise` for a missing file, and for "max". */
static double number_in(const char *folder, const char *file, const char *key, double otherwise)
{
    char *path = xformat("%s/%s", folder, file);
    read_keyed_number(path, key, &otherwise);
    free(path);
    return otherwise;
}

static double cpu_quota_in(const char *folder)
{
    double quota = number_in(folder, "cpu.cfs_quota_us", "", -1);
    double period = number_in(folder, "cpu.cfs_period_us", "", -1);
    char line[64], *path = xformat("%s/cpu.max", folder);
    if (read_first_line(path, line, sizeof line)) {
        char *rest;
        quota = strtod(line, &rest);
        period = strtod(rest, NULL);
    }
    free(path);
    return quota > 0 && period > 0 ? quota / period : INFINITY;
}

static double memory_left_in(const char *folder)
{
    const double limit = fmin(number_in(folder, "memory.max", "", INFINITY),
                              number_in(folder, "memory.limit_in_bytes", "", INFINITY));
    const double used = fmax(number_in(folder, "memory.current", "", 0),
                             number_in(folder, "memory.usage_in_bytes", "", 0));
    /* The kernel drops cached files before it kills. In v1, "total_" includes the children. */
    double cached = 0;
    for (int active = 0; active < 2; active++) {
        const char *key = active ? "total_active_file " : "total_inactive_file ";
        cached += number_in(folder, "memory.stat", key,
                            number_in(folder, "memory.stat", key + strlen("total_"), 0));
    }
    return fmax(limit - fmax(used - cached, 0), 0);
}

static double tightest_upwards(const char *mount, const char *group,
                               double (*limit_in)(const char *))
{
    /* In a container the path may name groups above the mount, which then do not exist. */
    char *folder = xformat("%s%s", mount, group);
    double limit = limit_in(folder);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        limit = fmin(limit, limit_in(folder));
    }
    free(folder);
    return limit;
}

static double tightest_limit(const char *root, const char *controller,
                             double (*limit_in)(const char *))
{
    char *path = xformat("%s/proc/self/cgroup", root);
    FILE *groups = fopen(path, "re");
    free(path);
    double limit = INFINITY;
    char line[PATH_MAX];
    /* Lines read "id:controllers:path", and v2's has no controllers. */
    while (groups && fgets(line, sizeof line, groups)) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        group[strcspn(group, "\n")] = '\0';
        if (*controllers && !strstr(format_phrase(",%s,", controllers).text,
                                    format_phrase(",%s,", controller).text))
            continue;
        char *mount = xformat("%s/sys/fs/cgroup/%s", root, *controllers ? controller : "");
        limit = fmin(limit, tightest_upwards(mount, group, limit_in));
        free(mount);
    }
    if (groups)
        fclose(groups);
    return limit;
}

double cgroup_cpu_quota(const char *root)
{
    return tightest_limit(root, "cpu", cpu_quota_in);
}

double cgroup_memory_left(const char *root)
{
    return tightest_limit(root, "memory", memory_left_in);
}
