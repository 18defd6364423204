#include "workloads/ranks/gpu_ranks.h"

#include "backend/cuda/cuda_backend.h"
#include "base/memory.h"
#include "base/random.h"
#include "comm/gpu_seats.h"
#include "workloads/devices.h"

static const char ADVICE[] = "Each rank needs its own, or --device cpu";

static bool asks_for_all(const char *device)
{
    return strcmp(device, "cuda:all") == 0;
}

/* None if the ranks use no GPU, or cannot: device_choose then says why. */
static int list_gpus(const char *device, const struct gpu_facts **gpus)
{
    struct error ignored;
    int count = 0;
    return device_means_gpu(device) && cuda_list_gpus(gpus, &count, &ignored) == ST_OK ? count : 0;
}

bool ranks_run_elsewhere(const struct placement *placement)
{
    return placement->starter == START_SRUN || placement->hosts.count > 0;
}

/* 0 if it does not say. Its counts may follow a type, as in "a100:4". */
static int gpus_by_slurm(void)
{
    const char *text = getenv("SLURM_GPUS_ON_NODE");
    text = text ? text : getenv("SLURM_GPUS_PER_NODE");
    if (!text)
        return 0;
    const long count = strtol(strchr(text, ':') ? strrchr(text, ':') + 1 : text, NULL, 10);
    return (int)MIN(MAX(count, 0), MOST_OFFERED_GPUS);
}

/* Sets `ranks_per_node`, unless flags, slots or a launcher have already said how many there are. */
static enum status fill_gpus(struct placement_config *config, const struct ranks_wish *wish,
                             struct error *error)
{
    if (config->ranks != UNSET || config->ranks_per_node != UNSET || launch_facts_read().ranks > 1)
        return ST_OK;
    struct placement plain;
    struct error ignored;
    const struct gpu_facts *gpus;
    const enum status status = placement_resolve(&plain, config, 1, &ignored);
    const bool names_hosts = plain.hosts.count > 0;
    const bool is_elsewhere = names_hosts || getenv("SLURM_JOB_NUM_NODES");
    const int nodes = plain.nodes, ranks = plain.ranks;
    placement_release(&plain);
    if (status != ST_OK || ranks > nodes)
        return ST_OK;
    const int allocated = is_elsewhere && !names_hosts ? gpus_by_slurm() : 0;
    const int each = allocated ? allocated : list_gpus(wish->device, &gpus);
    if (!each && is_elsewhere)
        return FAIL(error, ST_INVALID,
                    "--device cuda:all: this host has no GPU to tell how many the others have. Add "
                    "--ranks-per-node");
    if (each && (is_elsewhere || each >= wish->usual_ranks))
        config->ranks_per_node = each;
    return ST_OK;
}

static enum status check_own_gpus(const char *device, int ranks, struct error *error)
{
    const struct gpu_facts *gpus;
    if (device_gpu_number(device) >= 0)
        return FAIL(error, ST_INVALID,
                    "--device %s is one GPU, and %d ranks need one each. Give --device cuda, and "
                    "choose among the GPUs with CUDA_VISIBLE_DEVICES",
                    device, ranks);
    const int count = list_gpus(device, &gpus);
    if (count && count < ranks)
        return FAIL(error, ST_UNSUPPORTED, "%d ranks would share the %d GPU%s of this host. %s",
                    ranks, count, count == 1 ? "" : "s", ADVICE);
    return ST_OK;
}

enum status ranks_resolve(struct placement *placement, const struct ranks_wish *wish,
                          struct error *error)
{
    struct placement_config config = *wish->config;
    *placement = (struct placement){.ranks = 1};
    if (asks_for_all(wish->device))
        TRY(fill_gpus(&config, wish, error));
    TRY(placement_resolve(placement, &config, wish->usual_ranks, error));
    if (placement->starter != START_MPIRUN || ranks_run_elsewhere(placement))
        return ST_OK;
    return check_own_gpus(wish->device, placement->ranks, error);
}

struct choices_of_rank {
    struct gpu_offer offer;
    const struct gpu_facts *gpus[MOST_OFFERED_GPUS];
};

/* First those that are near the cores which the launcher gave this rank. */
static struct choices_of_rank list_choices(const char *device, const cpu_set_t *allowed)
{
    struct choices_of_rank choices = {0};
    const struct gpu_facts *gpus = NULL;
    const int count = list_gpus(device, &gpus);
    const int64_t named = device_gpu_number(device);
    for (int i = 0; i < 2 * count && choices.offer.count < MOST_OFFERED_GPUS; i++) {
        const struct gpu_facts *gpu = &gpus[i % count];
        const cpu_set_t near = cpus_near("", gpu->bus_id, allowed);
        if ((CPU_COUNT(&near) > 0) != (i < count) || (named >= 0 && named != gpu->index))
            continue;
        choices.gpus[choices.offer.count] = gpu;
        choices.offer.digests[choices.offer.count++] = random_key(0, gpu->uuid);
    }
    return choices;
}

static enum status check_matches(const struct team *team, const char *device,
                                 const struct gpu_offer *offers, const struct gpu_match *matches,
                                 json_t *record, struct error *error)
{
    int idle = -1;
    for (int rank = 0; rank < team->size; rank++) {
        const struct gpu_match *match = &matches[rank];
        if (offers[rank].count && match->place == NO_GPU)
            return FAIL(error, ST_UNSUPPORTED,
                        "--device %s leaves no GPU for %s: the %d ranks of that machine can take "
                        "%d between them, and it can take %d of those. %s",
                        device, team_name_rank(team, rank).text, match->ranks, match->offered,
                        (int)offers[rank].count, ADVICE);
        idle = idle < 0 && match->offered > match->ranks ? rank : idle;
    }
    if (idle >= 0 && asks_for_all(device))
        record_warn(record, "Not all GPUs were used: the machine of %s has %d, and %d rank%s.",
                    team_name_rank(team, idle).text, matches[idle].offered, matches[idle].ranks,
                    matches[idle].ranks == 1 ? "" : "s");
    return ST_OK;
}

enum status ranks_take_seats(struct team *team, const char *device, json_t *record,
                             struct error *error)
{
    const cpu_set_t *allowed = &team->members[team->rank].cpus;
    const struct choices_of_rank choices = list_choices(device, allowed);
    struct gpu_offer *offers = team_gather(team, &choices.offer, sizeof choices.offer);
    const struct gpu_match match = gpu_match(team->members, offers, team->size, team->rank);
    struct gpu_match *matches = team_gather(team, &match, sizeof match);
    const struct gpu_facts *gpu = match.place == NO_GPU ? NULL : choices.gpus[match.place];
    const cpu_set_t near = gpu ? cpus_near("", gpu->bus_id, allowed) : *allowed;
    team->gpu = gpu ? gpu->index : 0;
    team_take_seats(team, &near);
    const enum status status = check_matches(team, device, offers, matches, record, error);
    free(matches);
    free(offers);
    return status;
}
