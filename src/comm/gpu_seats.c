#include "comm/gpu_seats.h"

#include "base/file.h"
#include "base/memory.h"
#include "system/sysfs.h"

#include <hwloc/glibc-sched.h>

struct matching {
    const struct gpu_offer *offers;
    struct wanted {
        uint64_t digest;
        int holder, asked_by; /* ranks, or -1 */
    } * gpus;
    int count;
};

static struct wanted *find_gpu(const struct matching *matching, uint64_t digest)
{
    for (int i = 0; i < matching->count; i++)
        if (matching->gpus[i].digest == digest)
            return &matching->gpus[i];
    return NULL;
}

/* Takes a free GPU, or else one whose holder can move on. `newcomer` began this chain of moves. */
static bool seat_rank(const struct matching *matching, int rank, int newcomer)
{
    const struct gpu_offer *offer = &matching->offers[rank];
    for (int64_t i = 0; i < 2 * offer->count; i++) {
        struct wanted *gpu = find_gpu(matching, offer->digests[i % offer->count]);
        if (gpu->holder >= 0 && (i < offer->count || gpu->asked_by == newcomer))
            continue;
        gpu->asked_by = newcomer;
        if (gpu->holder < 0 || seat_rank(matching, gpu->holder, newcomer)) {
            gpu->holder = rank;
            return true;
        }
    }
    return false;
}

struct gpu_match gpu_match(const struct member *members, const struct gpu_offer *offers, int size,
                           int rank)
{
    struct matching matching = {offers};
    struct gpu_match match = {NO_GPU};
    for (int other = 0; other < size; other++) {
        const struct gpu_offer *offer = &offers[other];
        if (!offer->count || !is_same_machine(&members[rank], &members[other]))
            continue;
        for (int64_t i = 0; i < offer->count; i++)
            if (!find_gpu(&matching, offer->digests[i]))
                APPEND(matching.gpus, matching.count, (struct wanted){offer->digests[i], -1, -1});
        seat_rank(&matching, other, other);
        match.ranks++;
    }
    for (int i = 0; i < offers[rank].count; i++)
        if (find_gpu(&matching, offers[rank].digests[i])->holder == rank)
            match.place = i;
    match.offered = matching.count;
    free(matching.gpus);
    return match;
}

cpu_set_t cpus_near(const char *root, const char *bus_id, const cpu_set_t *allowed)
{
    const struct phrase path = sysfs_pci_file(root, bus_id, "local_cpulist");
    char list[4096];
    cpu_set_t near = *allowed;
    hwloc_bitmap_t listed = hwloc_bitmap_alloc();
    if (read_first_line(path.text, list, sizeof list) &&
        hwloc_bitmap_list_sscanf(listed, list) == 0)
        hwloc_cpuset_to_glibc_sched_affinity(NULL, listed, &near, sizeof near);
    hwloc_bitmap_free(listed);
    CPU_AND(&near, &near, allowed);
    return near;
}

void members_move_near(struct member *members, const cpu_set_t *near, int size, int rank)
{
    const struct member me = members[rank];
    for (int one = 0; one < size; one++) {
        if (!has_same_cpus(&me, &members[one]))
            continue;
        int rivals = 0;
        for (int other = 0; other < size; other++)
            rivals += has_same_cpus(&me, &members[other]) && CPU_EQUAL(&near[one], &near[other]);
        if (CPU_COUNT(&near[one]) < rivals)
            return;
    }
    for (int one = 0; one < size; one++)
        if (has_same_cpus(&me, &members[one]))
            members[one].cpus = near[one];
}
