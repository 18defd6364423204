#include "system/telemetry.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "system/process_tree.h"
#include "system/topology.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double POLL_SECONDS = 1;
/* The kernel counts in hundredths of a second, so a shorter span tells nothing. */
static const double SHORTEST_SPAN = 0.5;

void energy_meter_init(struct energy_meter *meter, const char *root)
{
    *meter = (struct energy_meter){0};
    glob_t zones = {0};
    /* AMD's counters have this name too. */
    glob(format_phrase("%s/sys/class/powercap/intel-rapl:*", root).text, 0, NULL, &zones);
    for (size_t i = 0; i < zones.gl_pathc; i++) {
        const char *zone = zones.gl_pathv[i];
        struct energy_counter counter = {format_phrase("%s/energy_uj", zone)};
        char name[32];
        /* The other zones are parts of a package, or contain it. */
        if (!read_first_line(format_phrase("%s/name", zone).text, name, sizeof name) ||
            !starts_with(name, "package"))
            continue;
        if (read_keyed_number(counter.path.text, "", &counter.last) &&
            read_keyed_number(format_phrase("%s/max_energy_range_uj", zone).text, "",
                              &counter.range))
            APPEND(meter->counters, meter->count, counter);
        else
            meter->obstacle = "the power counters can be read only by root";
    }
    globfree(&zones);
    if (!meter->count && !meter->obstacle)
        meter->obstacle = "no power counter";
}

void energy_meter_read(struct energy_meter *meter)
{
    for (int i = 0; i < meter->count; i++) {
        struct energy_counter *counter = &meter->counters[i];
        double now = counter->last;
        if (!read_keyed_number(counter->path.text, "", &now))
            meter->obstacle = "a power counter stopped answering";
        meter->joules += 1e-6 * (now - counter->last + (now < counter->last ? counter->range : 0));
        counter->last = now;
    }
}

void energy_meter_release(struct energy_meter *meter)
{
    free(meter->counters);
    *meter = (struct energy_meter){0};
}

static struct cpu_times read_cpu_times(hwloc_const_bitmap_t usable)
{
    enum { USER, NICE, SYSTEM, IDLE, IO_WAIT, IRQ, SOFT_IRQ, STEAL, FIELDS };
    struct cpu_times times = {clock_seconds(), clock_process_seconds()};
    FILE *stream = fopen("/proc/stat", "re");
    char line[256];
    while (stream && fgets(line, sizeof line, stream) && starts_with(line, "cpu")) {
        char *rest = line + strlen("cpu");
        if (*rest == ' ' || !hwloc_bitmap_isset(usable, (unsigned)strtoul(rest, &rest, 10)))
            continue;
        for (int field = 0; field < FIELDS; field++) {
            const double seconds = strtod(rest, &rest) / (double)sysconf(_SC_CLK_TCK);
            if (field == STEAL)
                times.stolen += seconds;
            else if (field != IDLE && field != IO_WAIT)
                times.busy += seconds;
        }
    }
    if (stream)
        fclose(stream);
    return times;
}

void telemetry_init(struct telemetry *telemetry)
{
    struct topology topology;
    topology_init(&topology);
    *telemetry = (struct telemetry){hwloc_bitmap_dup(topology.usable)};
    topology_release(&topology);
    energy_meter_init(&telemetry->energy, "");
    telemetry->start = read_cpu_times(telemetry->usable);
    telemetry->last_poll = telemetry->start.wall;
}

/* The child may be this process, whose own time is counted already. */
static double child_seconds(pid_t child)
{
    return child ? process_tree_use(child, (pid_t[]){getpid(), 0}, 0).cpu_seconds : 0;
}

void telemetry_count_child(struct telemetry *telemetry, pid_t child)
{
    telemetry->child = child;
    telemetry->start.own += child_seconds(child);
}

void telemetry_poll(struct telemetry *telemetry)
{
    if (clock_seconds() - telemetry->last_poll < POLL_SECONDS)
        return;
    telemetry->last_poll = clock_seconds();
    energy_meter_read(&telemetry->energy);
}

double contention_of(struct cpu_times spent, int usable_cpus, int threads)
{
    /* Work that fits on the CPUs which we leave idle takes nothing from us. */
    const int ours = MIN(threads, usable_cpus);
    const double others = (spent.busy - spent.own + spent.stolen) / spent.wall;
    return fmin(fmax(others - (usable_cpus - ours), 0) / ours, 1);
}

bool is_contended(const json_t *record)
{
    /* A GPU's work hardly needs the cores, and data_wait shows when its loaders lack them. */
    return record_value(record, "contention") > CONTENTION_LIMIT && !json_at(record, "config.gpu");
}

static void record_cpu_use(json_t *record, struct cpu_times spent,
                           const struct telemetry *telemetry, int threads)
{
    const int usable_cpus = hwloc_bitmap_weight(telemetry->usable);
    record_metric(record, "cpu_utilization", fmin(spent.own / spent.wall / usable_cpus, 1), "1");
    if (telemetry->has_neighbours) {
        record_unknown(record, "contention", "1", "ranks share the cores");
        return;
    }
    if (spent.wall < SHORTEST_SPAN || spent.busy <= 0) {
        record_unknown(record, "contention", "1",
                       spent.wall < SHORTEST_SPAN ? "the run was too short to tell"
                                                  : "the kernel does not count CPU time");
        return;
    }
    const double contention = contention_of(spent, usable_cpus, threads);
    record_metric(record, "contention", contention, "1");
    if (is_contended(record))
        record_warn(record,
                    CONTENTION_WARNING
                    "%.0f%% of the cores during the run, so the figures are too low.",
                    100 * contention);
}

void telemetry_finish(struct telemetry *telemetry, int threads, json_t *record)
{
    const struct cpu_times start = telemetry->start;
    struct cpu_times end = read_cpu_times(telemetry->usable);
    end.own += child_seconds(telemetry->child);
    const struct cpu_times spent = {end.wall - start.wall, end.own - start.own,
                                    end.busy - start.busy, end.stolen - start.stolen};
    record_cpu_use(record, spent, telemetry, threads);

    struct energy_meter *energy = &telemetry->energy;
    energy_meter_read(energy);
    /* Some hypervisors offer counters that stand still. */
    if (!energy->obstacle && energy->joules <= 0)
        energy->obstacle = "the power counters did not move";
    if (energy->obstacle) {
        record_unknown(record, "energy", "J", energy->obstacle);
        record_unknown(record, "power", "W", energy->obstacle);
    } else {
        record_metric(record, "energy", energy->joules, "J");
        record_metric(record, "power", energy->joules / spent.wall, "W");
    }
    energy_meter_release(energy);
    hwloc_bitmap_free(telemetry->usable);
}
