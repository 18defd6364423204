#include "workloads/ranks/team_record.h"

#include "base/memory.h"
#include "base/random.h"
#include "system/cpus.h"

#include <inttypes.h>

enum { MOST_OTHERS_WARNINGS = 8 };

/* A long list is cut short, and told from others by a digest. */
static void record_hosts(json_t *record, json_t *names)
{
    enum { LONGEST = 40 };
    struct phrase list = {""};
    uint64_t digest = 0;
    const char *name;
    const json_t *unused;
    json_object_foreach (names, name, unused) {
        text_append(list.text, sizeof list.text, "%s%s", *list.text ? "," : "", name);
        digest = random_key(digest, name);
    }
    if (strlen(list.text) > LONGEST)
        list = format_phrase("%.*s...%08" PRIx32, LONGEST / 2, list.text, (uint32_t)digest);
    if (*list.text)
        record_set_config(record, "hosts", json_text(list.text));
}

void record_placement(json_t *record, const struct team *team, const struct placement *placement,
                      const struct placement_config *config)
{
    const int nodes = team ? team->seating.hosts : placement->nodes;
    json_t *names = json_object();
    for (int rank = 0; team && nodes > 1 && rank < team->size; rank++)
        record_set(names, team->members[rank].host, json_true());
    for (int i = 0; i < placement->hosts.count; i++)
        record_set(names, placement->hosts.all[i].name.text, json_true());
    record_hosts(record, names);
    json_decref(names);
    if (nodes && placement->ranks > 1)
        record_set_config(record, "nodes", json_integer(nodes));
    if (config->network && placement->ranks > 1)
        record_set_config(record, "network", json_text(config->network));
}

enum status check_team_settings(struct team *team, enum status status,
                                const struct placement_config *config, json_t *record,
                                struct error *error)
{
    /* These follow from a host, or say where it keeps things. Data is compared by fingerprint. */
    static const char free_keys[] = " threads workers isa data weights network ";
    if (!team)
        return status;
    const int hosts = team->seating.hosts;
    if ((config->nodes != UNSET && config->nodes != hosts) ||
        (config->ranks_per_node != UNSET && divide_up(team->size, config->ranks_per_node) != hosts))
        record_warn(record,
                    "The %d ranks are on %d host%s, which is not what --nodes or --ranks-per-node "
                    "asked for.",
                    team->size, hosts, hosts == 1 ? "" : "s");
    return team_compare(team, status, json_at(record, "config"), free_keys, error);
}

enum status record_equal_weights(json_t *record, struct team *team, uint64_t checksum,
                                 const char *advice, struct error *error)
{
    const struct ballot *all;
    TRY(team_vote(team, &(struct ballot){ST_OK, {(double)checksum}}, &all, error));
    for (int rank = 1; rank < team_size(team); rank++)
        if (all[rank].values[0] != all[0].values[0])
            return FAIL(error, ST_WRONG_RESULT, "%s ends with other weights than %s%s",
                        team_name_rank(team, rank).text, team_name_rank(team, 0).text, advice);
    record_set(record, "weights_equal", json_true());
    record_set(record, "weights_checksum", json_sprintf("%08" PRIx64, checksum));
    return ST_OK;
}

static double bytes_sent(struct team *team)
{
    /* NCCL chooses which ranks of a host send for it, and may spread that over all of them. */
    return team->device ? team->linked_bytes / team->seating.on_machine
                        : courier_bytes_sent(&team->courier);
}

void traffic_begin(struct rank_traffic *traffic, struct team *team)
{
    traffic->before = traffic_counters_read("");
    traffic->bytes = -bytes_sent(team);
}

void traffic_end(struct rank_traffic *traffic, struct team *team)
{
    traffic->bytes += bytes_sent(team);
    traffic->after = traffic_counters_read("");
}

static void describe_rank(json_t *row, const struct team *team, const struct rank_traffic *traffic,
                          const json_t *record)
{
    const struct member *me = &team->members[team->rank],
                        *next = &team->members[(team->rank + 1) % team->size];
    struct phrase transport =
        transport_name(&traffic->before, &traffic->after, traffic->bytes, is_same_host(me, next));
    /* No counter tells NVLink from PCIe or the host's memory. */
    if (team->device && strcmp(transport.text, "shared memory") == 0)
        transport = (struct phrase){"local links"};
    if (json_at(row, "transport"))
        transport = format_phrase("%s", text_at(row, "transport"));
    if (json_at(record, "gpu"))
        record_set(row, "gpu",
                   json_pack("{s:O, s:O, s:O}", "name", json_at(record, "gpu.name"), "uuid",
                             json_at(record, "gpu.uuid"), "bus_id", json_at(record, "gpu.bus_id")));
    struct cpus cpus;
    cpus_detect(&cpus);
    json_object_update_new(
        row, json_pack("{s:i, s:s, s:o, s:s, s:i, s:i, s:b, s:o, s:b, s:O}", "rank", team->rank,
                       "host", me->host, "cpu", json_text(cpus.model), "cpus",
                       team->seating.cpus.text, "cores", cpus.usable_cores, "cpus_present",
                       cpus.present, "shares_core", team->seating.sharers > 1, "transport",
                       json_text(transport.text), "infiniband_idle",
                       !is_same_host(me, next) && starts_with(transport.text, "tcp") &&
                           infiniband_is_up(""),
                       "warnings", json_at(record, "warnings")));
}

static bool contains(const json_t *array, const json_t *value)
{
    FOR_EACH (item, array)
        if (json_equal(item, value))
            return true;
    return false;
}

static void adopt_warnings(json_t *record, const struct team *team, const json_t *rows)
{
    json_t *seen = json_copy(json_at(record, "warnings"));
    const size_t most = json_array_size(seen) + MOST_OTHERS_WARNINGS;
    FOR_EACH (row, rows) {
        FOR_EACH (warning, json_at(row, "warnings")) {
            if (json_array_size(seen) == most || contains(seen, warning))
                continue;
            json_array_append(seen, warning);
            record_warn(record, "From %s: %s", team_name_rank(team, (int)row_index).text,
                        string_of(warning));
        }
        json_object_del(row, "warnings");
    }
    json_decref(seen);
}

/* The first rank for which `key` is true, or -1. */
static int first_with(const json_t *rows, const char *key)
{
    FOR_EACH (row, rows)
        if (json_is_true(json_at(row, key)))
            return (int)row_index;
    return -1;
}

static void warn_of_placement(json_t *record, const struct team *team, const json_t *rows)
{
    enum { FEW = 4 };
    const int crowded = first_with(rows, "shares_core"), idle = first_with(rows, "infiniband_idle");
    const json_t *first = json_array_get(rows, 0);
    if (crowded >= 0)
        record_warn(record, "Ranks share a core, and wait for each other: %s is one of them.",
                    team_name_rank(team, crowded).text);
    if (idle >= 0)
        record_warn(record,
                    "InfiniBand is up but idle: %s sent over TCP. --network ib insists on it.",
                    team_name_rank(team, idle).text);
    if (number_at(first, "cores") == 1 &&
        FEW * team->seating.on_machine <= number_at(first, "cpus_present"))
        record_warn(record,
                    "Each rank has one core, of the host's %g CPUs. If the launcher bound them, "
                    "give mpirun --bind-to none, or srun --cpus-per-task.",
                    number_at(first, "cpus_present"));
}

/* Each once, with commas between. */
static struct phrase list_values(const json_t *rows, const char *key)
{
    json_t *seen = json_array();
    struct phrase all = {""};
    FOR_EACH (row, rows) {
        if (contains(seen, json_at(row, key)))
            continue;
        json_array_append(seen, json_at(row, key));
        text_append(all.text, sizeof all.text, "%s%s", *all.text ? ", " : "", text_at(row, key));
    }
    json_decref(seen);
    return all;
}

static void record_gpus(json_t *record, const json_t *rows)
{
    const struct phrase names = list_values(rows, "gpu.name");
    if (strcmp(names.text, text_at(record, "config.gpu")) == 0)
        return;
    record_set_config(record, "gpu", json_text(names.text));
    record_warn(record, "The ranks' GPUs differ (%s), and all wait for the slowest.", names.text);
}

static void copy_gpu_metrics(json_t *row, const json_t *record)
{
    const char *name;
    const json_t *metric;
    json_object_foreach (json_at(record, "metrics"), name, metric)
        if (starts_with(name, "gpu_") || strcmp(name, "energy_per_sample") == 0)
            record_set(row, name, json_deep_copy(json_at(metric, "value")));
}

/* Ranks on MIG instances of one card all report that card. */
static double sum_over_gpus(const json_t *rows, const char *name)
{
    json_t *seen = json_object();
    double sum = 0;
    FOR_EACH (row, rows) {
        const struct phrase card =
            format_phrase("%s %s", text_at(row, "host"), text_at(row, "gpu.bus_id"));
        sum += json_object_get(seen, card.text) ? 0 : number_at(row, name);
        record_set(seen, card.text, json_true());
    }
    json_decref(seen);
    return sum;
}

static void replace_known(json_t *record, const char *name, double value, const char *unit)
{
    if (isnan(record_value(record, name)))
        return;
    if (isnan(value))
        record_unknown(record, name, unit, "it is not known for every rank's GPU");
    else
        record_metric(record, name, value, unit);
}

/* Each rank judges its own warm-up, so energy is the power of all over rank 0's timed steps. */
static void combine_gpus(json_t *record)
{
    const json_t *rows = json_at(record, "ranks");
    const double power = sum_over_gpus(rows, "gpu_power");
    const double factor = power / record_value(record, "gpu_power");
    replace_known(record, "gpu_power", power, "W");
    replace_known(record, "gpu_power_limit", sum_over_gpus(rows, "gpu_power_limit"), "W");
    replace_known(record, "gpu_energy", factor * record_value(record, "gpu_energy"), "J");
    replace_known(
        record, "energy_per_sample",
        factor * record_value(record, "energy_per_sample") / (double)json_array_size(rows), "J");
}

void record_team(json_t *record, struct team *team, const struct rank_traffic *traffic, json_t *row)
{
    describe_rank(row, team, traffic, record);
    copy_gpu_metrics(row, record);
    json_t *rows = team_gather_json(team, json_deep_copy(row));
    json_decref(row);
    if (!rows)
        return;
    adopt_warnings(record, team, rows);
    warn_of_placement(record, team, rows);
    record_set(record, "transport", json_text(list_values(rows, "transport").text));
    if (json_at(record, "gpu"))
        record_gpus(record, rows);
    record_set(record, "mpi", json_text(team->mpi->name()));
    record_set(record, "ranks", rows);
    combine_gpus(record);
}
