/* Which GPU each rank takes, and the cores that are near it. A launcher may show a rank all of its
 * machine's GPUs or only some, and numbers them from 0 either way. So they are told apart by UUID.
 */
#pragma once

#include "comm/seats.h"

#include <stdint.h>

enum { MOST_OFFERED_GPUS = 64, NO_GPU = -1 };

/* The GPUs that a rank could take, best first. */
struct gpu_offer {
    int64_t count;
    uint64_t digests[MOST_OFFERED_GPUS]; /* of their UUIDs */
};

struct gpu_match {
    int place;          /* in the rank's offer, or NO_GPU */
    int ranks, offered; /* on its machine: the ranks that want a GPU, and all that they can see */
};
/* No two ranks get one GPU, and none goes without if that can be helped. */
struct gpu_match gpu_match(const struct member *, const struct gpu_offer *, int size, int rank);

/* Those of `allowed` that are near the device. `root` is put before /sys: "" outside tests. */
cpu_set_t cpus_near(const char *root, const char *bus_id, const cpu_set_t *allowed);
/* Narrows the cores of this rank, and of all that were given the same, to those in `near`. If that
 * would leave one of them without a CPU of its own, all keep what they have. */
void members_move_near(struct member *, const cpu_set_t *near, int size, int rank);
