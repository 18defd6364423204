#include "comm/seats.h"

#include "base/file.h"
#include "base/memory.h"
#include "record/record.h"
#include "system/topology.h"

#include <hwloc/glibc-sched.h>
#include <omp.h>
#include <sys/utsname.h>
#include <unistd.h>

static cpu_set_t set_of(const struct topology *topology, hwloc_const_bitmap_t cpus)
{
    cpu_set_t set;
    hwloc_cpuset_to_glibc_sched_affinity(topology->machine, cpus, &set, sizeof set);
    return set;
}

struct member member_describe(void)
{
    struct member member = {.process = getpid()};
    struct topology topology;
    struct utsname names;
    uname(&names);
    const char *node = getenv("SLURMD_NODENAME");
    /* mpirun passes on the variable of the batch script's node to ranks on other ones. */
    const bool is_srun_task = node && getenv("SLURM_STEP_NUM_TASKS") &&
                              !getenv("OMPI_COMM_WORLD_SIZE") && !getenv("MPI_LOCALNRANKS");
    char *host = text_printable(is_srun_task ? node : names.nodename);
    snprintf(member.host, sizeof member.host, "%s", host);
    free(host);
    if (!read_first_line("/proc/sys/kernel/random/boot_id", member.machine, sizeof member.machine))
        memcpy(member.machine, member.host, sizeof member.machine - 1);
    topology_init(&topology);
    member.cpus = set_of(&topology, topology.usable);
    topology_release(&topology);
    return member;
}

bool is_same_machine(const struct member *a, const struct member *b)
{
    return strcmp(a->machine, b->machine) == 0;
}

bool has_same_cpus(const struct member *a, const struct member *b)
{
    return is_same_machine(a, b) && CPU_EQUAL(&a->cpus, &b->cpus);
}

struct phrase host_key(const struct member *member)
{
    return format_phrase("%s %s", member->host, member->machine);
}

bool is_same_host(const struct member *a, const struct member *b)
{
    return strcmp(a->host, b->host) == 0 && is_same_machine(a, b);
}

struct seat seat_take(const struct member *members, int size, int rank)
{
    const struct member *me = &members[rank];
    int place = 0, peers = 0;
    for (int other = 0; other < size; other++) {
        const bool is_peer = has_same_cpus(me, &members[other]);
        peers += is_peer;
        place += is_peer && other < rank;
    }
    struct topology topology;
    topology_init(&topology);
    /* With OMP_PLACES, OpenMP puts its threads where it has decided to, whatever we do. */
    const cpu_set_t launched = set_of(&topology, topology.usable);
    const bool moves = omp_get_num_places() == 0 && (peers > 1 || !CPU_EQUAL(&launched, &me->cpus));
    if (moves) {
        hwloc_cpuset_from_glibc_sched_affinity(topology.machine, topology.usable, &me->cpus,
                                               sizeof me->cpus);
        topology_keep_share(&topology, place, peers);
    }
    if (moves && hwloc_set_cpubind(topology.machine, topology.usable, HWLOC_CPUBIND_PROCESS) != 0)
        hwloc_get_cpubind(topology.machine, topology.usable, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_t cores = topology_core_leaders(&topology);
    const struct seat seat = {set_of(&topology, topology.usable), set_of(&topology, cores)};
    hwloc_bitmap_free(cores);
    topology_release(&topology);
    return seat;
}

void seat_leave(const struct member *member)
{
    struct topology topology;
    topology_init(&topology);
    hwloc_cpuset_from_glibc_sched_affinity(topology.machine, topology.usable, &member->cpus,
                                           sizeof member->cpus);
    if (omp_get_num_places() == 0)
        hwloc_set_cpubind(topology.machine, topology.usable, HWLOC_CPUBIND_PROCESS);
    topology_release(&topology);
}

static struct phrase list_of(const cpu_set_t *cpus)
{
    struct phrase list;
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    hwloc_cpuset_from_glibc_sched_affinity(NULL, bitmap, cpus, sizeof *cpus);
    hwloc_bitmap_list_snprintf(list.text, sizeof list.text, bitmap);
    hwloc_bitmap_free(bitmap);
    return list;
}

struct seating seating_of(const struct member *members, const struct seat *seats, int size,
                          int rank)
{
    struct seating seating = {
        .host_leader = rank, .leads_machine = true, .cpus = list_of(&seats[rank].cpus)};
    json_t *hosts = json_object();
    for (int other = 0; other < size; other++) {
        cpu_set_t common;
        record_set(hosts, host_key(&members[other]).text, json_true());
        if (is_same_host(&members[rank], &members[other]))
            seating.host_leader = MIN(seating.host_leader, other);
        if (!is_same_machine(&members[rank], &members[other]))
            continue;
        CPU_AND(&common, &seats[rank].cores, &seats[other].cores);
        seating.on_machine++;
        seating.leads_machine &= other >= rank;
        seating.sharers += CPU_COUNT(&common) > 0;
    }
    seating.hosts = (int)json_object_size(hosts);
    json_decref(hosts);
    return seating;
}
