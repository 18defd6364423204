#include "engine/exchange.h"

#include "base/clock.h"
#include "base/memory.h"
#include "comm/link.h"
#include "engine/device_exchange.h"
#include "nn/control.h"

#include <math.h>

/* By variable. Batch norm's backward pass reads its parameters' gradients after it has written
 * them, and must not see the sum, so reading counts too. To be freed. */
static int *count_nodes_until_ready(const struct graph *graph, int first_update)
{
    int *ready_after = xcalloc((size_t)graph->store->count, sizeof *ready_after);
    for (int i = 0; i < first_update; i++) {
        for (int slot = 0; slot < MAX_INPUTS + MAX_OUTPUTS; slot++) {
            const struct node *node = graph->nodes[i];
            const struct value *value =
                &graph->values[slot < MAX_INPUTS ? node->in[slot] : node->out[slot - MAX_INPUTS]];
            if (value->home == HOME_STORE && value->place.region == REGION_GRADIENTS)
                ready_after[value->place.variable] = i + 1;
        }
    }
    return ready_after;
}

static int by_offset(const void *a, const void *b, void *variables)
{
    const struct variable *all = variables;
    const size_t first = all[*(const int *)a].offset, second = all[*(const int *)b].offset;
    return (first > second) - (first < second);
}

void exchange_lay_buckets(struct exchange *exchange)
{
    const struct graph *graph = &exchange->plan->graph;
    const struct store *store = graph->store;
    while (exchange->first_update < graph->node_count &&
           graph->nodes[exchange->first_update]->pass != PASS_UPDATE)
        exchange->first_update++;
    int *ready_after = count_nodes_until_ready(graph, exchange->first_update);
    int *order = xcalloc((size_t)store->count, sizeof *order);
    for (int i = 0; i < store->count; i++)
        order[i] = i;
    qsort_r(order, (size_t)store->count, sizeof *order, by_offset, store->variables);

    struct bucket *open = NULL;
    for (int i = 0, ready = 0; i < store->count; i++) {
        const struct variable *variable = &store->variables[order[i]];
        if (!ready_after[order[i]])
            continue;
        if (!open || (int64_t)open->sum.bytes >= exchange->settings.bucket_bytes) {
            const struct operation sum = {ALL_REDUCE,
                                          .compression = exchange->settings.compression};
            APPEND(exchange->buckets, exchange->bucket_count,
                   (struct bucket){sum, variable->offset});
            open = &exchange->buckets[exchange->bucket_count - 1];
        }
        open->sum.bytes = variable->offset + shape_bytes(&variable->shape) - open->offset;
        open->ready_after = ready = MAX(ready, ready_after[order[i]]);
    }
    free(order);
    free(ready_after);
}

enum status exchange_init(struct exchange *exchange, const struct plan *plan,
                          const struct exchange_settings *settings, struct error *error)
{
    const struct graph *graph = &plan->graph;
    struct engine *engine = plan->engine;
    *exchange = (struct exchange){*settings, plan,
                                  .part_variable = store_find(graph->store, BATCH_PART_NAME),
                                  .is_alone = team_size(settings->team) == 1};
    if (!engine->backend->uses_host_memory && !engine->backend->collectives)
        return FAIL(error, ST_UNSUPPORTED,
                    "the %s back end cannot sum gradients over ranks or batches",
                    engine->backend->name);
    exchange_lay_buckets(exchange);
    for (int i = 0; i < exchange->bucket_count; i++)
        exchange->buckets[i].sum.data =
            (char *)graph->store->base[REGION_GRADIENTS] + exchange->buckets[i].offset;
    if (settings->batches > 1)
        TRY(engine->backend->allocate(engine->device, graph->store->bytes[REGION_GRADIENTS],
                                      (void **)&exchange->earlier, error));
    return engine->backend->collectives ? device_exchange_prepare(exchange, error) : ST_OK;
}

void exchange_release(struct exchange *exchange)
{
    const struct engine *engine = exchange->plan ? exchange->plan->engine : NULL;
    if (engine && exchange->wire)
        engine->backend->deallocate(engine->device, exchange->wire,
                                    engine->store.bytes[REGION_GRADIENTS] / 2);
    if (engine && exchange->earlier)
        engine->backend->deallocate(engine->device, exchange->earlier,
                                    engine->store.bytes[REGION_GRADIENTS]);
    free(exchange->buckets);
    *exchange = (struct exchange){0};
}

/* to = from + addend, which may be NULL */
static void add_floats(float *to, const float *from, const float *addend, size_t bytes)
{
    enum { WORTH_THREADS = 1 << 18 };
#pragma omp parallel for simd firstprivate(to, from, addend) if (parallel : bytes >= WORTH_THREADS)
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        to[i] = addend ? from[i] + addend[i] : from[i];
}

static void run_last_batch(struct exchange *exchange)
{
    const struct exchange_settings *settings = &exchange->settings;
    const struct bucket *end = exchange->buckets + exchange->bucket_count;
    int done = 0;
    for (struct bucket *bucket = exchange->buckets; bucket < end; bucket++) {
        const int needed = settings->overlaps ? bucket->ready_after : exchange->first_update;
        plan_run_nodes(exchange->plan, done, needed);
        done = needed;
        if (exchange->earlier)
            add_floats(bucket->sum.data, bucket->sum.data,
                       exchange->earlier + bucket->offset / sizeof(float), bucket->sum.bytes);
        if (settings->overlaps || bucket == exchange->buckets)
            exchange->computed = clock_seconds();
        if (!exchange->is_alone)
            team_start(settings->team, &bucket->sum);
    }
    plan_run_nodes(exchange->plan, done, exchange->first_update);
    if (!exchange->is_alone)
        team_wait(settings->team, &end[-1].sum);
    exchange->summed = clock_seconds();
    plan_run_nodes(exchange->plan, exchange->first_update, exchange->plan->graph.node_count);
}

void exchange_run(struct exchange *exchange, const struct plan *plan, int64_t batch)
{
    if (plan->graph.node_count != exchange->plan->graph.node_count)
        BUG("the plans of one model differ in more than their shapes");
    exchange->plan = plan;
    const struct team *team = exchange->settings.team;
    const struct store *store = exchange->plan->graph.store;
    struct device *device = plan->engine->device;
    exchange->part = batch * team_size(team) + team_rank(team);
    if (exchange->part_variable >= 0)
        device->backend->copy(
            device, STREAM_COMPUTE,
            store_address(store, (struct store_place){REGION_WEIGHTS, exchange->part_variable}),
            &exchange->part, sizeof exchange->part);
    exchange->started = clock_seconds();
    if (device->backend->collectives) {
        device_exchange_run(exchange, batch);
        return;
    }
    if (!exchange->earlier || batch + 1 == exchange->settings.batches) {
        run_last_batch(exchange);
        return;
    }
    plan_run_nodes(exchange->plan, 0, exchange->first_update);
    add_floats(exchange->earlier, store->base[REGION_GRADIENTS], batch ? exchange->earlier : NULL,
               store->bytes[REGION_GRADIENTS]);
}

double exchange_busy_seconds(const struct exchange *exchange)
{
    double busy = 0, free_from = 0;
    for (int i = 0; i < exchange->bucket_count; i++) {
        const struct operation *sum = &exchange->buckets[i].sum;
        busy += sum->finished - fmax(sum->started, free_from);
        free_from = sum->finished;
    }
    return busy;
}

static double fastest_all_reduce(struct team *team, void *data, size_t bytes)
{
    enum { TRIES = 3 };
    double fastest = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        struct operation sum = {ALL_REDUCE, data, bytes};
        link_run(team, &sum);
        fastest = fmin(fastest, sum.finished - sum.started);
    }
    return fastest;
}

struct bucket_cost {
    double delay, rate;
};

static struct bucket_cost cost_on_hosts(struct team *team, size_t gradient_bytes)
{
    enum { SAMPLE_BYTES = 4 << 20 };
    static const double WAKE_SECONDS = 100e-6; /* of the thread that communicates */
    const size_t bytes = MIN(gradient_bytes, SAMPLE_BYTES);
    float *zeros = xcalloc(bytes, 1);
    const double round = fastest_all_reduce(team, zeros, sizeof(float)) / ceil(log2(team->size));
    const double rate = (double)bytes / fastest_all_reduce(team, zeros, bytes);
    free(zeros);
    return (struct bucket_cost){WAKE_SECONDS + 2 * (team->size - 1) * round, rate};
}

/* The gradients are still zeros, and stay so. Links between GPUs need far more to fill them. */
static struct bucket_cost cost_on_devices(struct team *team, const struct store *store)
{
    enum { SAMPLE_BYTES = 64 << 20 };
    const size_t bytes = MIN(store->bytes[REGION_GRADIENTS], SAMPLE_BYTES);
    void *zeros = store->base[REGION_GRADIENTS];
    const double delay = fastest_all_reduce(team, zeros, sizeof(float));
    return (struct bucket_cost){delay, (double)bytes / fastest_all_reduce(team, zeros, bytes)};
}

/* Each bucket costs a delay, and the last one cannot be hidden. With n bytes in buckets of b, that
 * is n / b * delay + b / rate, which is least at b = sqrt(n * delay * rate). */
int64_t choose_bucket_bytes(struct team *team, const struct store *store)
{
    enum { LEAST_BYTES = 256 << 10 };
    const size_t bytes = store->bytes[REGION_GRADIENTS];
    const struct bucket_cost cost =
        team->device ? cost_on_devices(team, store) : cost_on_hosts(team, bytes);
    /* A power of two, so that runs on one machine mostly choose alike. */
    int64_t chosen =
        (int64_t)exp2(rint(log2(fmax(sqrt((double)bytes * cost.delay * cost.rate), LEAST_BYTES))));
    team_broadcast(team, &chosen, sizeof chosen);
    return chosen;
}
