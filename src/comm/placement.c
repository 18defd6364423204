#include "comm/placement.h"

#include "base/memory.h"
#include "comm/library.h"
#include "system/host_memory.h"

#include <inttypes.h>

enum { LEAST_RANK_BYTES = 100 << 20 };

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)MIN(MAX(strtol(text, NULL, 10), 0), MAX_RANKS) : 0;
}

struct launch_facts launch_facts_read(void)
{
    /* The innermost first: mpirun may itself have used srun, or have been run from one. */
    int ranks = number_in("OMPI_COMM_WORLD_SIZE");
    if (ranks)
        return (struct launch_facts){ranks, number_in("OMPI_COMM_WORLD_LOCAL_SIZE") == ranks};
    ranks = number_in("PMI_SIZE");
    if (ranks && getenv("MPI_LOCALNRANKS"))
        return (struct launch_facts){ranks, number_in("MPI_LOCALNRANKS") == ranks};
    /* A shell from `srun --pty` has a step's variables, but is the only one to run anything. */
    ranks = getenv("SLURM_PTY_PORT") ? 1 : MAX(number_in("SLURM_STEP_NUM_TASKS"), ranks);
    return (struct launch_facts){MAX(ranks, 1), number_in("SLURM_STEP_NUM_NODES") == 1};
}

void placement_release(struct placement *placement)
{
    hosts_release(&placement->hosts);
}

/* Each of the three that is unset follows from the others. `offered` nodes are used by default. */
static enum status count_ranks(struct placement *placement, const struct placement_config *config,
                               int offered, int usual_ranks, struct error *error)
{
    const int64_t each = MAX(config->ranks_per_node, 0);
    int64_t ranks = config->ranks, nodes = config->nodes;
    if (nodes == UNSET)
        nodes = ranks == UNSET ? offered : each ? divide_up(ranks, each) : MIN(ranks, offered);
    if (ranks == UNSET)
        ranks = each ? nodes * each : MAX(nodes, usual_ranks);
    if (ranks > MAX_RANKS)
        return FAIL(error, ST_INVALID, "%" PRId64 " ranks are more than the limit of %d", ranks,
                    MAX_RANKS);
    if (ranks < nodes || (each && divide_up(ranks, each) != nodes))
        return FAIL(error, ST_INVALID, "--ranks %" PRId64 " does not fit --nodes %" PRId64 "%s",
                    ranks, nodes,
                    each ? format_phrase(" with --ranks-per-node %" PRId64, each).text : "");
    placement->ranks = (int)ranks;
    placement->nodes = (int)nodes;
    placement->ranks_per_node = (int)each;
    return ST_OK;
}

/* Fills each host in turn up to its slots. */
static enum status fill_slots(struct placement *placement, const struct placement_config *config,
                              struct error *error)
{
    struct hosts *hosts = &placement->hosts;
    int left = config->ranks == UNSET ? MAX_RANKS : (int)config->ranks;
    for (; placement->nodes < hosts->count && left > 0; placement->nodes++) {
        struct host *host = &hosts->all[placement->nodes];
        host->slots = MIN(MAX(host->slots, 1), left);
        left -= host->slots;
        placement->ranks += host->slots;
    }
    hosts->count = placement->nodes;
    if (placement->ranks >= config->ranks)
        return ST_OK;
    const int slots = placement->ranks;
    placement->ranks = (int)config->ranks;
    return FAIL(error, ST_UNSUPPORTED, "--ranks %d: the hosts have only %d slots", placement->ranks,
                slots);
}

static enum status place_on_hosts(struct placement *placement,
                                  const struct placement_config *config, int usual_ranks,
                                  struct error *error)
{
    struct hosts *hosts = &placement->hosts;
    if (config->hosts && config->hostfile)
        return FAIL(error, ST_INVALID, "--hosts and --hostfile both name the hosts: give one");
    if ((config->hosts ? hosts_parse(hosts, config->hosts, error)
                       : hosts_read(hosts, config->hostfile, error)) != ST_OK)
        return error_prefix(error, "%s", config->hosts ? "--hosts" : "--hostfile");
    placement->starter = START_MPIRUN;
    bool has_slots = false;
    for (int i = 0; i < hosts->count; i++)
        has_slots |= hosts->all[i].slots > 0;
    const int named = hosts->count;
    if (has_slots && config->ranks_per_node == UNSET && config->nodes <= named &&
        (config->nodes == UNSET || config->ranks == UNSET)) {
        hosts->count = config->nodes == UNSET ? named : (int)config->nodes;
        return fill_slots(placement, config, error);
    }
    TRY(count_ranks(placement, config, named, usual_ranks, error));
    if (placement->nodes > named)
        return FAIL(error, ST_UNSUPPORTED, "%d hosts are needed, but only %d are named",
                    placement->nodes, named);
    hosts->count = placement->nodes;
    for (int i = 0, left = placement->ranks; i < hosts->count; left -= hosts->all[i++].slots)
        hosts->all[i].slots = placement->ranks_per_node ? MIN(placement->ranks_per_node, left)
                                                        : (int)divide_up(left, hosts->count - i);
    return ST_OK;
}

static enum status place_as_launched(struct placement *placement,
                                     const struct placement_config *config, int launched,
                                     struct error *error)
{
    if (config->hosts || config->hostfile)
        return FAIL(error, ST_INVALID,
                    "--%s: a launcher has already placed the ranks. Start trainmark by itself",
                    config->hosts ? "hosts" : "hostfile");
    const bool is_product = config->nodes != UNSET && config->ranks_per_node != UNSET;
    placement->ranks = config->ranks != UNSET ? (int)config->ranks
                       : is_product ? (int)MIN(config->nodes * config->ranks_per_node, MAX_RANKS)
                                    : launched;
    placement->starter = placement->ranks == 1 ? START_ALONE : START_IN_PLACE;
    if (placement->ranks > launched)
        return FAIL(error, ST_UNSUPPORTED, "%d ranks are needed, but the launcher started %d",
                    placement->ranks, launched);
    return ST_OK;
}

static enum status place(struct placement *placement, const struct placement_config *config,
                         int usual_ranks, struct error *error)
{
    const int launched = launch_facts_read().ranks, allocated = number_in("SLURM_JOB_NUM_NODES");
    if (launched > 1)
        return place_as_launched(placement, config, launched, error);
    if (config->hosts || config->hostfile)
        return place_on_hosts(placement, config, usual_ranks, error);
    const bool asks_for_nodes = config->nodes != UNSET || config->ranks_per_node != UNSET;
    TRY(count_ranks(placement, config, asks_for_nodes ? MAX(allocated, 1) : 1, usual_ranks, error));
    placement->starter = asks_for_nodes && allocated ? START_SRUN
                         : placement->ranks > 1      ? START_MPIRUN
                                                     : START_ALONE;
    if (placement->nodes == 1 && placement->starter == START_MPIRUN &&
        (size_t)placement->ranks > host_memory_available() / LEAST_RANK_BYTES)
        return FAIL(error, ST_UNSUPPORTED, "%d ranks do not fit in the memory of this host",
                    placement->ranks);
    if (placement->nodes > MAX(allocated, 1) && allocated)
        return FAIL(error, ST_UNSUPPORTED, "%d nodes are needed, but the allocation has %d",
                    placement->nodes, allocated);
    if (placement->nodes > MAX(allocated, 1))
        return FAIL(error, ST_UNSUPPORTED,
                    "%d nodes need --hosts, --hostfile or a Slurm allocation", placement->nodes);
    return ST_OK;
}

enum status placement_resolve(struct placement *placement, const struct placement_config *config,
                              int usual_ranks, struct error *error)
{
    const struct mpi_module *mpi;
    *placement = (struct placement){0};
    TRY(network_check_name(config->network, error));
    TRY(place(placement, config, usual_ranks, error));
    return placement->starter == START_ALONE ? ST_OK : mpi_load(&mpi, error);
}
