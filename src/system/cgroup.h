/* The limits that containers and batch schedulers put on this process, in cgroup v1 or v2. */
#pragma once

/* `root` is put before /proc and /sys: "" outside tests. Each gives the tightest limit from the
 * process's own group up to the top, or infinity. */
double cgroup_cpu_quota(const char *root);
double cgroup_memory_left(const char *root);
