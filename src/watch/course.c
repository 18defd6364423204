/* What the job uses, over time. */
#include "watch/watch.h"

#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "base/memory.h"
#include "system/cpus.h"
#include "system/nvml.h"
#include "system/process_tree.h"
#include "system/traffic.h"

#include <math.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each of the two kinds of look may take this share of one core. */
static const double COST_SHARE = 0.002;
static const double SHORTEST_INTERVAL = 0.25;
/* A GPU counts as the job's once that much more of its memory is in use. */
static const double CLAIMED_BYTES = 100 << 20;
enum { MOST_POINTS = 240 };

/* Each grows from the start, so that a rate is a difference and points can be dropped. */
enum total { CPU, READ, WRITTEN, RECEIVED, SENT, STEPS, BLOCKED, GPU_BUSY, GPU_POWER, TOTALS };
static const struct {
    const char *name, *unit;
} rates[TOTALS] = {{"cpu_cores", "1"},      {"read_rate", "B/s"}, {"write_rate", "B/s"},
                   {"receive_rate", "B/s"}, {"send_rate", "B/s"}, {"step_rate"},
                   {"blocked_share", "1"},  {"gpu_busy", "1"},    {"gpu_power", "W"}};

struct point {
    double at, totals[TOTALS], memory, gpu_memory;
};

struct gpu {
    struct monitor *monitor;
    double memory_before;
    bool is_claimed;
};

struct course {
    const struct watched *watched;
    const char *folder;
    double started, next_memory_look;
    double before[STEPS]; /* the process may have done other work before its exec */
    struct gpu *gpus;
    int gpu_count, claimed, most_processes;
    const char *gpu_obstacle;
    double gpu_seconds; /* since the first was claimed */
    double peak_memory, peak_gpu_memory;
    struct point latest, points[MOST_POINTS + 1];
    size_t count;
    double spacing;
};

static void open_gpus(struct course *course)
{
    const struct gpu_facts *facts;
    struct error ignored;
    int count = 0;
    if (!cuda_gpu_is_present() || cuda_list_gpus(&facts, &count, &ignored) != ST_OK)
        count = 0;
    for (int i = 0; i < count; i++) {
        struct gpu gpu = {0};
        if (monitor_open(facts[i].uuid, facts[i].bus_id, &gpu.monitor, &ignored) != ST_OK)
            continue;
        gpu.memory_before = monitor_read(gpu.monitor, GAUGE_MEMORY_USED);
        APPEND(course->gpus, course->gpu_count, gpu);
    }
    course->gpu_obstacle = !count               ? "there is no NVIDIA GPU"
                           : !course->gpu_count ? "NVML cannot be used"
                                                : "the job took no GPU's memory";
}

/* Inside a container, NVML's lists of processes have other numbers than /proc. */
static void look_at_gpus(struct course *course, struct point *point, double seconds)
{
    double busy = 0, power = 0;
    point->gpu_memory = 0;
    for (struct gpu *gpu = course->gpus; gpu && gpu < course->gpus + course->gpu_count; gpu++) {
        const double more = monitor_read(gpu->monitor, GAUGE_MEMORY_USED) - gpu->memory_before;
        course->claimed += !gpu->is_claimed && more > CLAIMED_BYTES;
        gpu->is_claimed |= more > CLAIMED_BYTES;
        if (!gpu->is_claimed)
            continue;
        busy += monitor_read(gpu->monitor, GAUGE_BUSY);
        power += monitor_read(gpu->monitor, GAUGE_POWER);
        point->gpu_memory = fmax(point->gpu_memory, more);
    }
    if (!course->claimed)
        return;
    course->gpu_seconds += seconds;
    point->totals[GPU_BUSY] += seconds * busy / course->claimed;
    point->totals[GPU_POWER] += seconds * power;
    course->peak_gpu_memory = fmax(course->peak_gpu_memory, point->gpu_memory);
}

static void look_at_memory(struct course *course, struct point *point)
{
    const struct watched *watched = course->watched;
    const double start = clock_seconds(), spent = clock_thread_seconds();
    if (start < course->next_memory_look)
        return;
    point->memory = process_tree_use(watched->escort, watched->ours, TREE_WITH_MEMORY).memory;
    course->peak_memory = fmax(course->peak_memory, point->memory);
    course->next_memory_look = start + (clock_thread_seconds() - spent) / COST_SHARE;
}

static void keep_point(struct course *course, bool is_last)
{
    const double gap = course->latest.at - course->points[course->count - 1].at;
    /* A rate over a moment would be mostly rounding. */
    if (is_last && course->count > 1 && gap < SHORTEST_INTERVAL)
        course->count--;
    if (is_last || gap >= course->spacing)
        course->points[course->count++] = course->latest;
    if (is_last || course->count <= MOST_POINTS)
        return;
    for (size_t i = 1; 2 * i < course->count; i++)
        course->points[i] = course->points[2 * i];
    course->count = (course->count + 1) / 2;
    course->spacing = course->latest.at / (double)course->count;
}

static struct tree_use read_totals(const struct watched *watched, double *totals)
{
    const struct tree_use use = process_tree_use(watched->escort, watched->ours, TREE_WITH_STORAGE);
    totals[CPU] = use.cpu_seconds;
    totals[READ] = use.read_bytes;
    totals[WRITTEN] = use.written_bytes;
    const struct host_traffic traffic = host_traffic_read("");
    totals[RECEIVED] = traffic.received;
    totals[SENT] = traffic.sent;
    return use;
}

static void look(struct course *course)
{
    double now[STEPS + 1];
    const struct tree_use use = read_totals(course->watched, now);
    struct point *point = &course->latest;
    const double seconds = clock_seconds() - course->started - point->at;
    json_t *ranks = read_rank_steps(course->folder);
    for (enum total total = 0; total < STEPS; total++)
        now[total] -= course->before[total];
    now[STEPS] = number_at(json_array_get(ranks, 0), "steps");
    json_decref(ranks);
    /* A process that ends between two readings is for a moment counted nowhere. */
    for (enum total total = 0; total <= STEPS; total++)
        point->totals[total] = fmax(point->totals[total], now[total]);
    point->at += seconds;
    point->totals[BLOCKED] += use.blocked ? seconds : 0;
    course->most_processes = MAX(course->most_processes, use.processes);
    course->peak_memory = fmax(course->peak_memory, use.largest_resident);
    look_at_gpus(course, point, seconds);
}

static bool is_known(const struct course *course, enum total total)
{
    return total >= GPU_BUSY ? course->claimed > 0
                             : total != STEPS || course->latest.totals[STEPS] > 0;
}

static void record_course(const struct course *course, json_t *record)
{
    for (const struct point *at = course->points + 1; at < course->points + course->count; at++) {
        record_append(record, "seconds", at->at);
        record_append(record, "memory", at->memory);
        if (course->claimed)
            record_append(record, "gpu_memory", at->gpu_memory);
        for (enum total total = 0; total < TOTALS; total++)
            if (is_known(course, total))
                record_append(record, rates[total].name,
                              (at->totals[total] - at[-1].totals[total]) / (at->at - at[-1].at));
    }
}

static void record_means(const struct course *course, json_t *record)
{
    const struct point *last = &course->latest;
    struct cpus cpus;
    cpus_detect(&cpus);
    record_metric(record, "duration", last->at, "s");
    record_metric(record, "usable_cores", fmin(cpus.usable, cpus.quota), "1");
    for (enum total total = 0; total < TOTALS; total++) {
        const double seconds = total >= GPU_BUSY ? course->gpu_seconds : last->at;
        if (total != STEPS && is_known(course, total))
            record_metric(record, rates[total].name, last->totals[total] / seconds,
                          rates[total].unit);
        else if (total != STEPS)
            record_unknown(record, rates[total].name, rates[total].unit, course->gpu_obstacle);
    }
    record_metric(record, "cpu_utilization",
                  fmin(last->totals[CPU] / last->at / fmin(cpus.usable, cpus.quota), 1), "1");
    record_count(record, "processes", MAX(course->most_processes, 1), "1");
    if (course->peak_memory > 0)
        record_count(record, "peak_memory", course->peak_memory, "B");
    else
        record_unknown(record, "peak_memory", "B", "the job ended before it was looked at");
    record_count(record, "gpus", course->claimed, "1");
    if (course->claimed)
        record_count(record, "gpu_memory", course->peak_gpu_memory, "B");
}

static void record_ending(const struct watched *watched, bool has_ended, json_t *record)
{
    int status;
    const bool is_told = has_ended && read(watched->ending, &status, sizeof status) > 0;
    record_set(record, "process", json_integer(watched->job));
    record_set(record, "exit_code",
               !is_told ? json_null()
                        : json_integer(WIFSIGNALED(status) ? 128 + WTERMSIG(status)
                                                           : WEXITSTATUS(status)));
    if (has_ended && !is_told)
        record_warn(record, "trainmark was killed, so the watching ended early.");
    if (is_told && WIFSIGNALED(status))
        record_warn(record, "The job was ended by signal %d (%s).", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    else if (is_told && status != 0)
        record_warn(record, "The job exited with code %d.", WEXITSTATUS(status));
}

void watch_job(struct watched *watched, const char *folder, double duration, json_t *record)
{
    struct course *course = xcalloc(1, sizeof *course);
    *course = (struct course){watched, folder, .count = 1};
    open_gpus(course);
    read_totals(watched, course->before);
    course->started = clock_seconds();
    escort_await_job(watched);
    bool has_ended = false;
    for (double interval = SHORTEST_INTERVAL, left = duration; !has_ended && left > 0;) {
        const int milliseconds = (int)ceil(1e3 * fmin(interval, left));
        has_ended = poll(&(struct pollfd){watched->ending, POLLIN}, 1, milliseconds) > 0;
        const double spent = clock_thread_seconds();
        look(course);
        interval = fmax((clock_thread_seconds() - spent) / COST_SHARE, SHORTEST_INTERVAL);
        if (!has_ended)
            look_at_memory(course, &course->latest);
        left = duration - course->latest.at;
        keep_point(course, has_ended || left <= 0);
    }
    record_means(course, record);
    record_course(course, record);
    record_steps(record, read_rank_steps(folder));
    record_ending(watched, has_ended, record);
    for (int i = 0; i < course->gpu_count; i++)
        monitor_close(course->gpus[i].monitor);
    free(course->gpus);
    free(course);
}
