/* Parts of the inventory that only /sys has. `root` is put before it: "" outside tests. */
#pragma once

#include "base/text.h"

#include <jansson.h>

/* The frequency governors in use, joined by commas, or null where the kernel has no say. */
json_t *sysfs_governor(const char *root);
/* "always", "madvise", "never" or null. */
json_t *sysfs_huge_pages(const char *root);
/* Ports that have hardware behind them: name, state, rate in B/s (null if down or unknown). */
json_t *sysfs_network_ports(const char *root);
json_t *sysfs_infiniband_ports(const char *root);
/* The path of one of a PCI device's files. */
struct phrase sysfs_pci_file(const char *root, const char *bus_id, const char *name);
/* The kernel's number for the NUMA node nearest to a PCI device, or -1 if it does not say. */
int sysfs_pci_numa_node(const char *root, const char *bus_id);
