#include "engine/device_exchange.h"

#include "base/clock.h"
#include "comm/link.h"

/* Counted from the exchange's first. Each bucket has the last two. */
enum { EVENT_STARTED, EVENT_ENDED, EVENT_READY, EVENT_SUMMED, EVENTS_OF_BUCKET = 2 };

static int event_of(const struct exchange *exchange, int which, int bucket)
{
    return DEVICE_EVENTS - exchange->events + which + EVENTS_OF_BUCKET * bucket;
}

static bool has_others(const struct exchange *exchange)
{
    return team_size(exchange->settings.team) > 1;
}

/* The nodes that have run when the bucket sets off. */
static int stretch_end(const struct exchange *exchange, int bucket)
{
    const bool overlaps = exchange->settings.overlaps && has_others(exchange);
    return overlaps && bucket + 1 < exchange->bucket_count ? exchange->buckets[bucket].ready_after
                                                           : exchange->first_update;
}

static int stretch_start(const struct exchange *exchange, int bucket)
{
    return bucket ? stretch_end(exchange, bucket - 1) : 0;
}

enum status device_exchange_prepare(struct exchange *exchange, struct error *error)
{
    const struct engine *engine = exchange->plan->engine;
    const enum compression compression =
        has_others(exchange) ? exchange->settings.compression : COMPRESS_NONE;
    exchange->events = EVENT_READY + EVENTS_OF_BUCKET * exchange->bucket_count;
    if (FIRST_NODE_EVENT + exchange->events > DEVICE_EVENTS)
        return FAIL(error, ST_UNSUPPORTED, "--bucket-size: %d buckets are too many for a GPU",
                    exchange->bucket_count);
    if (compression != COMPRESS_NONE)
        TRY(engine->backend->allocate(engine->device, engine->store.bytes[REGION_GRADIENTS] / 2,
                                      (void **)&exchange->wire, error));
    if (exchange->wire || exchange->earlier)
        engine->backend->collectives->prepare(engine->device, wire_dtype(compression));
    for (int i = 0; i < engine->plan_count; i++) {
        struct plan *plan = engine->plans[i];
        if (!plan->graph.training || plan->closes_step != exchange->plan->closes_step)
            continue;
        for (int bucket = 0; bucket < exchange->bucket_count; bucket++)
            plan_capture_stretch(plan, stretch_start(exchange, bucket),
                                 stretch_end(exchange, bucket));
        plan_capture_stretch(plan, exchange->first_update, plan->graph.node_count);
    }
    return engine->backend->sync(engine->device, error);
}

static void keep_batch(const struct exchange *exchange, int64_t batch)
{
    const struct engine *engine = exchange->plan->engine;
    const float *gradients = engine->store.base[REGION_GRADIENTS];
    const size_t bytes = engine->store.bytes[REGION_GRADIENTS];
    for (int bucket = 0; bucket < exchange->bucket_count; bucket++)
        plan_run_stretch(exchange->plan, stretch_start(exchange, bucket),
                         stretch_end(exchange, bucket));
    if (batch == 0)
        engine->backend->copy(engine->device, STREAM_COMPUTE, exchange->earlier, gradients, bytes);
    else
        engine->backend->collectives->add(engine->device, STREAM_COMPUTE, exchange->earlier,
                                          gradients, bytes / sizeof(float));
}

static void send_bucket(const struct exchange *exchange, int number)
{
    struct device *device = exchange->plan->engine->device;
    const struct backend *backend = device->backend;
    const struct bucket *bucket = &exchange->buckets[number];
    const size_t count = bucket->sum.bytes / sizeof(float);
    struct operation sum = bucket->sum;
    backend->record(device, STREAM_COMPUTE, event_of(exchange, EVENT_READY, number));
    backend->wait(device, STREAM_COMMUNICATION, event_of(exchange, EVENT_READY, number));
    if (exchange->wire) {
        sum.data = exchange->wire + bucket->offset / sizeof(float);
        backend->collectives->narrow(device, STREAM_COMMUNICATION, sum.data, bucket->sum.data,
                                     count);
    }
    link_start(exchange->settings.team, &sum, sum.data);
    if (exchange->wire)
        backend->collectives->widen(device, STREAM_COMMUNICATION, bucket->sum.data, sum.data,
                                    count);
    backend->record(device, STREAM_COMMUNICATION, event_of(exchange, EVENT_SUMMED, number));
}

static void compute_and_send(const struct exchange *exchange)
{
    const struct engine *engine = exchange->plan->engine;
    for (int i = 0; i < exchange->bucket_count; i++) {
        const struct bucket *bucket = &exchange->buckets[i];
        plan_run_stretch(exchange->plan, stretch_start(exchange, i), stretch_end(exchange, i));
        if (exchange->earlier)
            engine->backend->collectives->add(engine->device, STREAM_COMPUTE, bucket->sum.data,
                                              exchange->earlier + bucket->offset / sizeof(float),
                                              bucket->sum.bytes / sizeof(float));
        if (!exchange->is_alone)
            send_bucket(exchange, i);
    }
}

static double seconds_into_batch(const struct exchange *exchange, int which, int bucket)
{
    struct device *device = exchange->plan->engine->device;
    return device->backend->seconds(device, event_of(exchange, EVENT_STARTED, 0),
                                    event_of(exchange, which, bucket));
}

/* The device's clock is tied to the host's at the end, for which the host has just waited. */
static void read_times(struct exchange *exchange)
{
    const double ended = clock_seconds();
    const int last = exchange->bucket_count - 1;
    exchange->started = ended - seconds_into_batch(exchange, EVENT_ENDED, 0);
    for (int i = 0; i <= last; i++) {
        struct operation *sum = &exchange->buckets[i].sum;
        sum->started = exchange->started + seconds_into_batch(exchange, EVENT_READY, i);
        sum->finished = exchange->started + seconds_into_batch(exchange, EVENT_SUMMED, i);
    }
    exchange->computed = exchange->buckets[exchange->settings.overlaps ? last : 0].sum.started;
    exchange->summed = exchange->buckets[last].sum.finished;
}

void device_exchange_run(struct exchange *exchange, int64_t batch)
{
    const struct plan *plan = exchange->plan;
    struct device *device = plan->engine->device;
    const struct backend *backend = device->backend;
    if (batch + 1 < exchange->settings.batches) {
        keep_batch(exchange, batch);
    } else if (exchange->is_alone && !exchange->earlier) {
        plan_run(plan);
    } else if (exchange->is_alone) {
        compute_and_send(exchange);
        plan_run_stretch(plan, exchange->first_update, plan->graph.node_count);
    } else {
        backend->record(device, STREAM_COMPUTE, event_of(exchange, EVENT_STARTED, 0));
        compute_and_send(exchange);
        backend->wait(device, STREAM_COMPUTE,
                      event_of(exchange, EVENT_SUMMED, exchange->bucket_count - 1));
        plan_run_stretch(plan, exchange->first_update, plan->graph.node_count);
        backend->record(device, STREAM_COMPUTE, event_of(exchange, EVENT_ENDED, 0));
        link_wait(exchange->settings.team);
        read_times(exchange);
    }
}
