/* The bus probe's part for several GPUs. */
#include "base/clock.h"
#include "base/memory.h"
#include "probes/bus.h"

/* Events of different GPUs cannot be compared, so the host's clock times these steps. They are long
 * enough for its waking not to count. */
static const double TOGETHER_STEP_SECONDS = 0.02;
enum { MOST_REPEATS = 256 };

struct together {
    const struct bus *bus;
    enum direction direction;
    int64_t repeats;
};

static enum status copy_on_all(void *context, struct error *error)
{
    const struct together *work = context;
    const struct bus *bus = work->bus;
    /* In turns, so that no GPU starts much later than the first. */
    for (int64_t turn = 0; turn < work->repeats; turn++)
        for (int i = 0; i < bus->count; i++)
            bus_end_enqueue(&bus->ends[i], work->direction, bus->bytes, 1);
    for (int i = 0; i < bus->count; i++) {
        bare_gpus.turn_to(bus->ends[i].device);
        TRY(cuda_backend.sync(bus->ends[i].device, error));
    }
    return ST_OK;
}

static enum status measure_together(const struct bus *bus, enum direction direction,
                                    const char *metric, struct error *error)
{
    json_t *record = bus->probe->record;
    const double copies =
        TOGETHER_STEP_SECONDS * record_value(record, "bandwidth") / (double)bus->bytes;
    struct together work = {bus, direction, (int64_t)fmin(ceil(copies), MOST_REPEATS)};
    const struct timing_policy policy = {.warmup = 1, .duration = bus->seconds * bus->count};
    struct timing timing = {0};
    bus->probe->progress->report(bus->probe->progress, "copying on all GPUs at once", NAN, "");
    for (int i = 0; i < bus->count; i++)
        TRY(bus_end_clear(&bus->ends[i], direction, bus->bytes, error));
    enum status status = timing_run(
        &timing, &policy, &(struct timed_work){&work, copy_on_all, .clock = clock_seconds}, error);
    for (int i = 0; i < bus->count && status == ST_OK; i++)
        status = bus_end_verify(&bus->ends[i], direction, bus->bytes, error);
    if (status == ST_OK)
        timing_record_rate(&timing, record, metric,
                           (double)bus->bytes * (double)work.repeats * bus->count, "B/s");
    timing_release(&timing);
    return status;
}

static enum status measure_alone(const struct bus *bus, struct bus_end *end, struct error *error)
{
    json_t *row =
        json_pack("{s:i, s:o}", "gpu", end->gpu->index, "name", json_text(end->gpu->name));
    json_array_append_new(json_at(bus->rows, "gpus"), row);
    bus->probe->progress->report(bus->probe->progress, "copying on each GPU", NAN, "");
    TRY(bus_measure_each_way(bus, end, row, error));
    TRY(bus_end_read_link(end, error));
    add_link(row, end->link, fmax(number_at(row, "bandwidth"), number_at(row, "to_host")));
    return ST_OK;
}

static struct gpu_link slower_of(struct gpu_link a, struct gpu_link b)
{
    return isnan(a.rate) || a.rate <= b.rate ? a : b;
}

static enum status measure_pair(const struct bus *bus, struct bus_end *from, struct bus_end *to,
                                struct error *error)
{
    const bool is_direct = bare_gpus.connect(from->device, to->device);
    struct gpu_link link = slower_of(from->link, to->link);
    if (is_direct && from->monitor && to->monitor)
        link = link_to_peer(from->monitor, to->monitor, to->gpu->bus_id, link);
    struct rate rate = {0};
    bus->probe->progress->report(bus->probe->progress, "copying between GPUs", NAN, "");
    /* A copy may be carried out by either of the two. */
    bare_gpus.connect(to->device, from->device);
    const enum status status = measure_peer_copies(from, to, bus->seconds, &rate, error);
    json_t *row = json_pack("{s:i, s:i, s:b, s:o}", "from", from->gpu->index, "to", to->gpu->index,
                            "is_direct", is_direct, "bandwidth", json_number(rate_mean(&rate)));
    add_link(row, link, rate_mean(&rate));
    json_array_append_new(json_at(bus->rows, "peers"), row);
    timing_release(&rate.timing);
    return status;
}

enum status bus_measure_gpus(const struct bus *bus, struct error *error)
{
    double least = INFINITY, most = 0;
    struct bus_end *first = &bus->ends[0];
    /* Its buffers may be larger than the others', or on a far node. */
    TRY(bus_end_allocate(first, bus->bytes, &bus->topology, first->node, false, error));
    TRY(bus_end_pin(first, error));
    for (int i = 0; i < bus->count; i++)
        TRY(measure_alone(bus, &bus->ends[i], error));
    TRY(measure_together(bus, TO_DEVICE, "all_gpus_bandwidth", error));
    TRY(measure_together(bus, TO_HOST, "all_gpus_to_host_bandwidth", error));
    for (int from = 0; from < bus->count; from++)
        for (int to = 0; to < bus->count; to++)
            if (from != to)
                TRY(measure_pair(bus, &bus->ends[from], &bus->ends[to], error));
    FOR_EACH (pair, json_at(bus->rows, "peers")) {
        least = fmin(least, number_at(pair, "bandwidth"));
        most = fmax(most, number_at(pair, "bandwidth"));
    }
    record_metric(bus->probe->record, "peer_bandwidth_least", least, "B/s");
    record_metric(bus->probe->record, "peer_bandwidth_most", most, "B/s");
    return ST_OK;
}
