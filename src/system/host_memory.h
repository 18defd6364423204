#pragma once

#include <stddef.h>

size_t host_memory_total(void);

/* What this process could still take without swapping, being killed or passing a ulimit. */
size_t host_memory_available(void);

/* The most that this process has had resident since its exec, or NaN if the kernel does not say. */
double host_memory_peak(void);
/* For a process that runs several cases. */
void host_memory_forget_peak(void);
