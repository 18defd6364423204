#include "probes/probe.h"

#include "backend/cuda/cuda_backend.h"
#include "comm/link.h"
#include "system/telemetry.h"
#include "workloads/ranks/gpu_ranks.h"
#include "workloads/ranks/team_record.h"

enum { PROBE_COMPUTE, PROBE_MEMORY, PROBE_BUS, PROBE_STORAGE, PROBE_NETWORK };
enum { PROBE_VERSION = 1, USUAL_RANKS = 2 };
static const char *const probe_names[] = {"compute", "memory", "bus", "storage", "network", NULL};
static const double DEFAULT_SECONDS[] = {4, 4, 8, 21, 10}, DEFAULT_SOAK_SECONDS = 600;

#define S struct probe_config

const struct option_def probe_options[] = {
    {"probe", CHOICE_AT(S, probe), .choices = probe_names,
     .flags = OPTION_SWEEP | OPTION_POSITIONAL},
    {"path", TEXT_AT(S, path), .flags = OPTION_SWEEP | OPTION_POSITIONAL},
    {"duration", "SECONDS", REAL_AT(S, duration), .min = 1e-3, .max = 1e7,
     .help = "time to spend on measuring (default 4, 8 for bus, 10 for network, 21 for storage)"},
    {"soak", "[SECONDS]", REAL_AT(S, soak), .max = 1e7, .implied = "0",
     .help = "with compute, then hold the load and check every result, to show a drop over time "
             "(default: for --duration, or 600)"},
    {"file-size", "BYTES", "1GiB", INT_AT(S, file_bytes), .min = 1 << 20, .max = 0x1p50,
     .flags = OPTION_BYTES,
     .help = "storage: the scratch file, which should outgrow the storage's own cache"},
    {"block-size", "BYTES", INT_AT(S, block_bytes), .min = STORAGE_PAGE, .max = 1 << 30,
     .flags = OPTION_BYTES | OPTION_SWEEP,
     .help = "storage: read only blocks of this size (default: 4KiB, 128KiB and 1MiB)"},
    {"workers", "N", INT_AT(S, workers), .min = 1, .max = 4096, .flags = OPTION_SWEEP,
     .help = "storage: read only with this many threads (default: 1, 4 and 16)"},
    {"max-size", "BYTES", INT_AT(S, largest_message), .min = 1 << 10, .max = 0x1p40,
     .flags = OPTION_BYTES,
     .help = "network: the largest message (default: 64MiB, or 256MiB on GPUs; less on a slow "
             "link). bus: the largest copy (default: 1GiB)"},
    {"pairs", SWITCH_AT(S, tests_pairs),
     .help = "network: also test the link between every two hosts"},
    PLACEMENT_OPTIONS(S, placement),
    DEVICE_OPTIONS(S, device),
    {0},
};

static bool soaks_for_duration(const struct probe_config *config)
{
    return config->probe == PROBE_COMPUTE && config->soak == 0;
}

static double measuring_seconds(const struct probe_config *config)
{
    if (soaks_for_duration(config))
        return fmin(config->duration, DEFAULT_SECONDS[PROBE_COMPUTE]);
    return isnan(config->duration) ? DEFAULT_SECONDS[config->probe] : config->duration;
}

/* NaN without a soak. */
static double soak_seconds(const struct probe_config *config)
{
    if (soaks_for_duration(config))
        return isnan(config->duration) ? DEFAULT_SOAK_SECONDS : config->duration;
    return config->probe == PROBE_COMPUTE ? config->soak : NAN;
}

static enum status describe_storage(const struct probe_config *config, json_t *record,
                                    struct error *error)
{
    record_set_config(record, "path", json_text(config->path));
    record_set_config(record, "file_size", json_integer(config->file_bytes));
    record_set_config(record, "cache", json_string(cache_names[CACHE_COLD]));
    if (config->block_bytes != UNSET)
        record_set_config(record, "block_size", json_integer(config->block_bytes));
    if (config->workers != UNSET)
        record_set_config(record, "parallelism", json_integer(config->workers));
    return storage_check(config, error);
}

static struct ranks_wish probe_wish(const void *untyped)
{
    const struct probe_config *config = untyped;
    return (struct ranks_wish){config->probe == PROBE_NETWORK ? &config->placement : NULL,
                               USUAL_RANKS, config->device.name};
}

/* Between hosts no device is opened, and the choice stays without a back end. */
static enum status describe_network(const struct probe_config *config, const struct team *team,
                                    struct device_choice *choice, json_t *record,
                                    struct error *error)
{
    const struct ranks_wish wish = probe_wish(config);
    struct placement placement = {.ranks = team_size(team)};
    const enum status status = team ? ST_OK : ranks_resolve(&placement, &wish, error);
    const int ranks = placement.ranks;
    const int ranks_here = team                              ? team->seating.on_machine
                           : ranks_run_elsewhere(&placement) ? RANKS_ELSEWHERE
                                                             : 1;
    record_set_config(record, "ranks", json_integer(ranks));
    record_placement(record, team, &placement, &config->placement);
    placement_release(&placement);
    if (config->largest_message != UNSET)
        record_set_config(record, "max_size", json_integer(config->largest_message));
    if (config->tests_pairs)
        record_set_config(record, "pairs", json_true());
    TRY(status);
    if (ranks == 1)
        return FAIL(error, ST_INVALID, "--ranks: the network probe needs at least two");
    if (!device_means_gpu(config->device.name))
        return ST_OK;
    return device_choose(&config->device, ranks_here, choice, record, error);
}

static enum status describe(const struct probe_config *config, const struct team *team,
                            struct device_choice *choice, json_t *record, struct error *error)
{
    record_set_config(record, "probe", json_string(probe_names[config->probe]));
    record_set_config(record, "workload_version", json_integer(PROBE_VERSION));
    record_set_config(record, "duration", json_real(measuring_seconds(config)));
    if (!isnan(soak_seconds(config)))
        record_set_config(record, "soak", json_real(soak_seconds(config)));
    else if (!isnan(config->soak))
        record_warn(record, "--soak was not used: only the compute probe soaks.");
    if (config->probe == PROBE_COMPUTE)
        record_unknown(record, "flop_rate", "FLOP/s", "the run has not finished");
    else
        record_unknown(record, "bandwidth", "B/s", "the run has not finished");
    if (config->path && config->probe != PROBE_STORAGE)
        record_warn(record, "The path '%s' was not used: only the storage probe takes one.",
                    config->path);
    if (config->probe == PROBE_NETWORK)
        return describe_network(config, team, choice, record, error);
    const struct placement_config *placement = &config->placement;
    if (placement->hosts || placement->hostfile || placement->nodes > 1)
        record_warn(record,
                    "Only this host was measured. To probe others, start trainmark on each.");
    warn_unused(record, placement->ranks > 1, "ranks", "only the network probe has several");
    if (config->probe == PROBE_STORAGE)
        return describe_storage(config, record, error);
    if (config->probe == PROBE_BUS)
        return bus_check(config, record, error);
    return device_choose(&config->device, 1, choice, record, error);
}

static enum status probe_describe(const void *config, json_t *record, struct error *error)
{
    struct device_choice choice;
    return describe(config, NULL, &choice, record, error);
}

static enum status probe_run(const void *untyped_config, json_t *record, struct progress *progress,
                             struct error *error)
{
    const struct probe_config *config = untyped_config;
    struct probe probe = {.seconds = measuring_seconds(config), record, progress};
    struct device_choice choice = {0};
    TRY(describe(config, NULL, &choice, record, error));
    if (config->probe == PROBE_STORAGE)
        return probe_storage(&probe, config, error);
    if (config->probe == PROBE_BUS)
        return probe_bus(&probe, config, error);
    /* The plain kernels have no ceiling of their own. */
    if (choice.backend == &reference_backend) {
        choice.backend = &cpu_backend;
        choice.settings.precision = PRECISION_FP32;
        record_set_config(record, "device", json_string(cpu_backend.name));
        record_set_config(record, "precision", json_string(precision_names[PRECISION_FP32]));
    }
    TRY(device_open(&choice, &probe.device, record, error));

    struct watched_progress watched;
    probe.gpu = gpu_watch_start(probe.device);
    probe.progress = watched_progress_init(&watched, progress);
    enum status status =
        config->probe == PROBE_COMPUTE ? probe_compute(&probe, error) : probe_memory(&probe, error);
    if (status == ST_OK && !isnan(soak_seconds(config)))
        status = probe_soak(&probe, soak_seconds(config), error);
    telemetry_finish(&watched.telemetry, probe.device->threads, record);
    status = gpu_watch_finish(probe.gpu, status, record, error);
    probe.device->backend->close(probe.device);
    return status;
}

static enum status probe_together(const void *untyped_config, struct team *team, json_t *record,
                                  struct progress *progress, struct error *error)
{
    const struct probe_config *config = untyped_config;
    const struct probe probe = {.seconds = measuring_seconds(config), record, progress};
    struct device_choice choice = {0};
    struct device *device = NULL;
    TRY(check_team_settings(team, describe(config, team, &choice, record, error),
                            &config->placement, record, error));
    if (!choice.backend)
        return probe_network(&probe, config, team, error);
    choice.settings.gpu = team->gpu;
    enum status status = device_open(&choice, &device, record, error);
    status = link_open(team, status, device, error);
    if (status == ST_OK)
        status = probe_network(&probe, config, team, error);
    status = link_close(team, status, error);
    if (device)
        device->backend->close(device);
    return status;
}

static struct footprint probe_footprint(const void *untyped)
{
    const struct probe_config *config = untyped;
    return (struct footprint){.scratch = {config->probe == PROBE_STORAGE ? config->path : NULL}};
}

static int probe_gpus_in_turn(const void *untyped)
{
    const struct probe_config *config = untyped;
    const struct gpu_facts *gpus;
    struct error told_by_the_case;
    int count;
    const bool takes_one_gpu = config->probe == PROBE_COMPUTE || config->probe == PROBE_MEMORY;
    return takes_one_gpu && strcmp(config->device.name, "cuda:all") == 0 &&
                   cuda_list_gpus(&gpus, &count, &told_by_the_case) == ST_OK
               ? count
               : 0;
}

const struct workload probe_workload = {
    .name = "probe",
    .options = probe_options,
    .config_size = sizeof(struct probe_config),
    .describe = probe_describe,
    .run = probe_run,
    .footprint = probe_footprint,
    .gpus_in_turn = probe_gpus_in_turn,
    .wish = probe_wish,
    .run_together = probe_together,
};
