/* What really carried a rank's messages. MPI does not say, so the kernel's counters are asked. */
#pragma once

#include "base/text.h"

/* `root` is put before /sys: "" outside tests. */
bool infiniband_is_up(const char *root);

struct traffic_counters {
    double tcp;              /* acknowledged bytes, of this process's sockets */
    double infiniband;       /* sent bytes, of the whole host */
    struct phrase interface; /* of the socket that has sent the most */
};
struct traffic_counters traffic_counters_read(const char *root);

/* "tcp:eth0", "infiniband", "shared memory" or "unknown", for `bytes` that were sent between two
 * readings. `is_local` says whether they went to a rank on the same host. */
struct phrase transport_name(const struct traffic_counters *before,
                             const struct traffic_counters *after, double bytes, bool is_local);
