#include "workloads/train/profile.h"

#include "base/clock.h"
#include "base/memory.h"
#include "bench/ceilings.h"

#include <stdlib.h>

enum { MOST_STEPS = 50, TRACED_STEPS = 3, TRACED_RANKS = 64, LAGGARDS = 5 };
static const double PROFILE_SECONDS = 1.5;
/* A kernel that reaches this share of its roof is not worth naming. */
static const double NEAR_CEILING = 0.9;

static const char *const pass_names[] = {"forward", "backward", "update"};

struct profiler {
    struct trainer *trainer;
    const struct job *job;
    struct team *others; /* NULL for one rank */
    struct side_plan side;
    /* Sums over the steps. */
    double *side_seconds, *node_seconds[MAX_BUCKETS], step_seconds, input_seconds, wait_seconds,
        exposed_seconds;
    int steps, steps_by_bucket[MAX_BUCKETS];
    double started, step_started, step_ended;
    json_t *events;
};

static struct plan *plan_of(const struct profiler *profiler, int bucket)
{
    return job_timed_plan(profiler->job, profiler->trainer->engine, bucket);
}

static const struct plan *last_plan(const struct profiler *profiler)
{
    return plan_of(profiler, profiler->trainer->supply.bucket);
}

static const char *layer_of(const struct node *node)
{
    return *node->layer ? node->layer : "(model)";
}

/* Chrome's trace format, which Perfetto reads: complete events, in microseconds. */
static json_t *add_event(const struct profiler *profiler, const char *name, const char *category,
                         double start, double seconds)
{
    json_t *event = json_pack("{s:s, s:s, s:s, s:i, s:i, s:f, s:f}", "name", name, "cat", category,
                              "ph", "X", "pid", team_rank(profiler->others) + 1, "tid", 1, "ts",
                              1e6 * (start - profiler->started), "dur", 1e6 * seconds);
    json_array_append_new(profiler->events, event);
    return event;
}

static void trace_exchange(const struct profiler *profiler)
{
    const struct exchange *exchange = &profiler->trainer->exchange;
    double free_from = 0;
    add_event(profiler, "waiting for gradients", "communication", exchange->computed,
              exchange->summed - exchange->computed);
    for (int i = 0; i < exchange->bucket_count; i++) {
        const struct operation *sum = &exchange->buckets[i].sum;
        const double start = fmax(sum->started, free_from);
        json_t *event =
            add_event(profiler, "all-reduce", "all-reduce", start, sum->finished - start);
        record_set(event, "tid", json_integer(2));
        record_set(event, "args",
                   json_pack("{s:i, s:I}", "bucket", i, "bytes", (json_int_t)sum->bytes));
        free_from = sum->finished;
    }
}

static void trace_passes(const struct profiler *profiler, double origin)
{
    const struct graph *graph = &last_plan(profiler)->graph;
    for (int first = 0, last = 0; first < graph->node_count; first = ++last) {
        const enum pass pass = graph->nodes[first]->pass;
        while (last + 1 < graph->node_count && graph->nodes[last + 1]->pass == pass)
            last++;
        const struct node_time from = plan_node_time(last_plan(profiler), first),
                               to = plan_node_time(last_plan(profiler), last);
        add_event(profiler, pass_names[pass], "pass", origin + from.start,
                  to.start + to.seconds - from.start);
    }
}

/* Of a step with several batches, the last. Only rank 0 lists its kernels, to keep the trace small.
 */
static void trace_step(const struct profiler *profiler)
{
    const struct plan *plan = last_plan(profiler);
    const struct exchange *exchange = &profiler->trainer->exchange;
    const double input = profiler->trainer->supply.spent;
    const double origin = exchange->plan ? exchange->started : profiler->step_started + input;
    add_event(profiler, "step", "step", profiler->step_started,
              profiler->step_ended - profiler->step_started);
    if (input > 0 && exchange->settings.batches <= 1)
        add_event(profiler, "input", "input", profiler->step_started, input);
    if (profiler->others) {
        trace_passes(profiler, origin);
        trace_exchange(profiler);
    }
    for (int i = 0; i < plan->graph.node_count && team_rank(profiler->others) == 0; i++) {
        const struct node *node = plan->graph.nodes[i];
        const struct node_time time = plan_node_time(plan, i);
        json_t *event = add_event(profiler, call_name(node->op, &node->call).text,
                                  pass_names[node->pass], origin + time.start, time.seconds);
        record_set(event, "args",
                   json_pack("{s:s, s:s, s:s, s:f, s:f}", "layer", layer_of(node), "shapes",
                             call_shapes(&node->call).text, "kernel",
                             plan->steps[i].choice->kernel.name, "flops",
                             call_flops(node->op, &node->call), "bytes",
                             call_bytes(node->op, &node->call)));
    }
}

/* A plan's last run stands for all of its runs in the step. Returns their sum, and adds `share` of
 * each to any `sums`. */
static double add_node_seconds(const struct profiler *profiler, const struct plan *plan,
                               double share, double *sums)
{
    double total = 0;
    for (int i = 0; plan && i < plan->graph.node_count; i++) {
        const double seconds = plan_node_time(plan, i).seconds *
                               job_runs_in_step(profiler->job, plan, plan->graph.nodes[i]);
        if (sums)
            sums[i] += share * seconds;
        total += seconds;
    }
    return total;
}

/* A last run that was slower than the others must not claim more time than there was. Returns what
 * an agent's kernels took of the input's time, since they run while its batch is made. */
static double add_kernel_seconds(struct profiler *profiler, double wait)
{
    const struct plan *plan = last_plan(profiler), *side = profiler->side.plan;
    const struct supply *supply = &profiler->trainer->supply;
    const bool is_in_input = side && !side->closes_step;
    const double beside = add_node_seconds(profiler, side, 0, NULL),
                 claimed = add_node_seconds(profiler, plan, 0, NULL) + (is_in_input ? 0 : beside),
                 room = profiler->step_ended - profiler->step_started - supply->spent - wait;
    const double share = side || profiler->job->batches > 1 ? fmin(fmax(room, 0) / claimed, 1) : 1;
    const double side_share = is_in_input ? fmin(supply->spent / beside, 1) : share;
    add_node_seconds(profiler, plan, share, profiler->node_seconds[supply->bucket]);
    add_node_seconds(profiler, side, side_share, profiler->side_seconds);
    return is_in_input ? side_share * beside : 0;
}

static enum status profiled_step(void *context, struct error *error)
{
    struct profiler *profiler = context;
    profiler->step_started = clock_seconds();
    const enum status status = trainer_step(profiler->trainer, error);
    profiler->step_ended = clock_seconds();
    return status;
}

static enum status collect_step(void *context, double fraction, bool *stop, struct error *error)
{
    (void)fraction;
    struct profiler *profiler = context;
    const struct step_times *times = &profiler->trainer->times;
    const double wait = profiler->others ? times->own_wait : 0;
    profiler->input_seconds +=
        fmax(profiler->trainer->supply.spent - add_kernel_seconds(profiler, wait), 0);
    profiler->steps_by_bucket[profiler->trainer->supply.bucket]++;
    profiler->wait_seconds += wait;
    profiler->exposed_seconds += fmin(times->own_wait, times->exposed);
    profiler->step_seconds += profiler->step_ended - profiler->step_started;
    if (profiler->steps++ < TRACED_STEPS)
        trace_step(profiler);
    return team_follow(profiler->others, ST_OK, stop, error);
}

static void add_work(json_t *row, const struct kernel *kernel, double runs, double seconds)
{
    json_add(row, "calls", runs);
    json_add(row, "seconds", seconds);
    json_add(row, "flops", runs * kernel->executed_flops);
    json_add(row, "bytes", runs * call_bytes(kernel->op, kernel->call));
}

struct tables {
    json_t *passes, *operators, *layers, *kernels;
};

/* A plan counts for the `share` of the steps that it took, under the shapes of the `longest`. */
static double tabulate(const struct profiler *profiler, const struct plan *plan,
                       const struct plan *longest, const double *node_seconds, double share,
                       const struct tables *tables)
{
    double busy = 0;
    for (int i = 0; i < plan->graph.node_count; i++) {
        const struct node *node = plan->graph.nodes[i];
        const struct choice *choice = plan->steps[i].choice;
        const double seconds = node_seconds[i] / profiler->steps;
        const double runs = share * job_runs_in_step(profiler->job, plan, node);
        busy += seconds;
        json_add(tables->passes, pass_names[node->pass], seconds);
        add_work(json_row(tables->operators, node->op->name), &choice->kernel, runs, seconds);
        json_add(json_row(tables->operators, node->op->name), pass_names[node->pass], seconds);
        json_t *layer = json_row(tables->layers, layer_of(node));
        json_add(layer, "seconds", seconds);
        json_add(layer, pass_names[node->pass], seconds);

        const struct choice *named = longest->steps[i].choice;
        json_t *kernel = json_row(tables->kernels, format_phrase("%p", (const void *)named).text);
        if (!json_object_get(kernel, "layer")) {
            record_set(kernel, "name", json_string(call_name(node->op, &node->call).text));
            record_set(kernel, "layer", json_string(layer_of(node)));
            record_set(kernel, "shapes", json_string(call_shapes(&named->call).text));
            record_set(kernel, "kernel", json_string(choice->kernel.name));
        }
        add_work(kernel, &choice->kernel, runs, seconds);
    }
    return busy;
}

/* The roofline: a kernel takes at least its FLOPs at the peak, and its bytes at full bandwidth. */
static void place_on_roofline(json_t *kernel, double flop_ceiling, double bandwidth)
{
    const double seconds = number_at(kernel, "seconds");
    const double flops = number_at(kernel, "flops"), bytes = number_at(kernel, "bytes");
    const double for_arithmetic = flops / flop_ceiling, for_memory = bytes / bandwidth;
    const bool memory_bound = flops == 0 || for_memory > for_arithmetic;
    const bool is_known = flops == 0 || !isnan(for_arithmetic + for_memory);
    const double least = memory_bound ? for_memory : for_arithmetic;
    record_set(kernel, "flop_rate", json_number(flops / seconds));
    record_set(kernel, "bandwidth", json_number(bytes / seconds));
    record_set(kernel, "intensity", json_number(flops / bytes));
    record_set(kernel, "bound",
               json_text(!is_known      ? NULL
                         : memory_bound ? "memory"
                                        : "arithmetic"));
    record_set(kernel, "ceiling_share", json_number(is_known ? least / seconds : NAN));
}

static json_t *longest_below_ceiling(const json_t *kernels)
{
    json_t *laggards = json_array();
    FOR_EACH (kernel, kernels)
        if (number_at(kernel, "ceiling_share") < NEAR_CEILING &&
            json_array_size(laggards) < LAGGARDS)
            json_array_append(laggards, kernel);
    return laggards;
}

static void record_profile(const struct profiler *profiler, double flop_ceiling, double bandwidth,
                           json_t *record)
{
    const struct tables tables = {json_object(), json_object(), json_object(), json_object()};
    const double step = profiler->step_seconds / profiler->steps;
    const double input = profiler->input_seconds / profiler->steps;
    json_add(tables.passes, "input", input);
    const int buckets = job_bucket_count(profiler->job);
    double busy = 0;
    for (int bucket = 0; bucket < buckets; bucket++)
        if (profiler->steps_by_bucket[bucket])
            busy += tabulate(profiler, plan_of(profiler, bucket), plan_of(profiler, buckets - 1),
                             profiler->node_seconds[bucket],
                             (double)profiler->steps_by_bucket[bucket] / profiler->steps, &tables);
    if (profiler->side.plan)
        busy += tabulate(profiler, profiler->side.plan, profiler->side.plan, profiler->side_seconds,
                         1, &tables);
    const double wait = profiler->wait_seconds / profiler->steps;
    const double exposed = profiler->exposed_seconds / profiler->steps;
    if (profiler->others) {
        json_add(tables.passes, "communication", exposed);
        json_add(tables.passes, "slower_ranks", wait - exposed);
    }
    json_add(tables.passes, "idle", step - input - busy - wait);
    profile_memory(plan_of(profiler, buckets - 1), tables.layers);

    json_t *kernels = json_sorted_values(tables.kernels, "seconds");
    FOR_EACH (kernel, kernels)
        place_on_roofline(kernel, flop_ceiling, bandwidth);
    record_metric(record, "device_busy", busy / step, "1");
    record_metric(record, "ceiling_bandwidth", bandwidth, "B/s");
    record_set(record, "profile",
               json_pack("{s:i, s:f, s:o, s:o, s:o, s:o, s:o}", "steps", profiler->steps,
                         "step_seconds", step, "passes", tables.passes, "operators",
                         json_sorted_values(tables.operators, "seconds"), "layers",
                         json_sorted_values(tables.layers, NULL), "below_ceiling",
                         longest_below_ceiling(kernels), "kernels", kernels));
    record_set(record, "trace", json_pack("{s:O}", "traceEvents", profiler->events));
    json_decref(tables.operators);
    json_decref(tables.layers);
    json_decref(tables.kernels);
}

/* Ranks start their clocks as they leave one collective, so they agree to about its latency. */
static void gather_traces(struct profiler *profiler)
{
    struct team *team = profiler->others;
    json_array_append_new(profiler->events,
                          json_pack("{s:s, s:s, s:i, s:{s:s}}", "name", "process_name", "ph", "M",
                                    "pid", team->rank + 1, "args", "name",
                                    team_name_rank(team, team->rank).text));
    json_t *all = team_gather_json(team, team->rank > 0 && team->rank < TRACED_RANKS
                                             ? json_incref(profiler->events)
                                             : json_array());
    FOR_EACH (events, all)
        json_array_extend(profiler->events, events);
    json_decref(all);
}

enum status profile_training(struct trainer *trainer, double flop_ceiling, json_t *record,
                             struct error *error)
{
    const struct plan *plan = job_timed_plan(trainer->supply.job, trainer->engine, 0);
    const struct side_plan side = job_side_plan(trainer->supply.job, trainer->engine);
    const int side_nodes = side.plan ? side.plan->graph.node_count : 0;
    const int buckets = job_bucket_count(trainer->supply.job);
    double bandwidth;
    if (2 * (plan->graph.node_count + side_nodes) + FIRST_NODE_EVENT +
            MAX(trainer->exchange.events, trainer->closing.events) >
        DEVICE_EVENTS)
        return FAIL(error, ST_UNSUPPORTED, "--profile: the model has too many operators");
    TRY(peak_bandwidth(trainer->device, &bandwidth, error));

    TRY(team_agree(trainer->team, ST_OK, error));

    struct profiler profiler = {
        .trainer = trainer,
        .others = team_size(trainer->team) > 1 ? trainer->team : NULL,
        .job = trainer->supply.job,
        .side = side,
        .side_seconds = xcalloc((size_t)side_nodes + 1, sizeof(double)),
        .started = clock_seconds(),
        .events = json_array(),
    };
    const struct timing_policy policy = {.steps = MOST_STEPS, .duration = PROFILE_SECONDS};
    const struct timed_work work = {&profiler, profiled_step, collect_step, clock_seconds};
    struct timing timing;
    for (int bucket = 0; bucket < buckets; bucket++) {
        profiler.node_seconds[bucket] = xcalloc((size_t)plan->graph.node_count, sizeof(double));
        plan_of(&profiler, bucket)->times_nodes = true;
    }
    if (side.plan) {
        side.plan->times_nodes = true;
        side.plan->first_event = 2 * plan->graph.node_count;
    }
    const enum status status = timing_run(&timing, &policy, &work, error);
    if (status == ST_OK && profiler.others)
        gather_traces(&profiler);
    if (status == ST_OK)
        record_profile(&profiler, flop_ceiling, bandwidth, record);
    timing_release(&timing);
    json_decref(profiler.events);
    free(profiler.side_seconds);
    if (side.plan)
        side.plan->times_nodes = false;
    for (int bucket = 0; bucket < buckets; bucket++) {
        free(profiler.node_seconds[bucket]);
        plan_of(&profiler, bucket)->times_nodes = false;
    }
    return status;
}
