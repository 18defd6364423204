#include "analysis/predict/predict.h"

/* Doubling the ranks pays while it gives this much more. */
static const double PAYING_GAIN = 1.5;
/* How far off a link's rate is taken to be. */
static const double MEASURED_DOUBT = 1.1, NOMINAL_DOUBT = 1.25, TYPED_DOUBT = 1.02;
static const double IMAGENET_SAMPLES = 1281167, IMAGENET_SAMPLE_BYTES = 115e3,
                    IMAGENET_CLASSES = 1000;
enum { CURVE_RANKS = 1 << 14, SECONDS_IN_HOUR = 3600 };

struct forecast {
    const struct predict_config *config;
    struct anchor anchor;
    struct gradient_schedule schedule;
    struct fabric fabric, anchor_fabric;
    double link_doubt;
    int64_t ranks_per_node;
    double input_bytes, stored_bytes; /* of a sample */
    json_t *record;
};

#define ASSUME(forecast, ...)                                                                      \
    json_array_append_new(json_at((forecast)->record, "assumptions"),                              \
                          json_text(format_phrase(__VA_ARGS__).text))

/* One end of the range or its middle: `lean` is -1, 0 or 1, and the higher the faster. */
struct variant {
    struct fabric fabric;
    double pass, update; /* of the anchor's batch */
    double data_seconds; /* the least that a step took for want of data */
};

static struct fabric lean_fabric(struct fabric fabric, double link_doubt, int lean)
{
    fabric.rate *= pow(link_doubt, lean);
    fabric.local_rate *= pow(link_doubt, lean);
    fabric.delay *= pow(2, -lean);
    fabric.spread *= lean < 0 ? 1.75 : lean > 0 ? 0.25 : 1;
    return fabric;
}

/* Finds the time of a pass at which the replay gives the anchor's own step. */
static struct variant calibrate(const struct forecast *forecast, int lean)
{
    const struct anchor *anchor = &forecast->anchor;
    const double edge = lean < 0 ? anchor->throughput.low : anchor->throughput.high,
                 throughput = !lean      ? anchor->throughput.value
                              : edge > 0 ? edge
                                         : anchor->throughput.value * pow(TYPED_DOUBT, lean);
    const double step = (double)anchor->cluster.ranks * anchor->batch * anchor->accumulation /
                        throughput,
                 busy = step * fmax(1 - (anchor->data_wait + fmax(anchor->exposed, 0)) *
                                            anchor->throughput.value / throughput / step,
                                    0.01);
    struct fabric then = lean_fabric(forecast->anchor_fabric, 1, lean);
    struct gradient_schedule schedule = forecast->schedule;
    schedule.batches = anchor->accumulation;
    schedule.count = isnan(anchor->exposed) ? schedule.count : 0;
    double low = 0, high = busy;
    for (int i = 0; i < 40; i++) {
        const double pass = (low + high) / 2;
        *(replay_step(&schedule, &then, anchor->cluster, pass, pass * schedule.update).seconds <
                  busy
              ? &low
              : &high) = pass;
    }
    const bool waited = anchor->data_wait > 0.05 * step && isnan(forecast->config->storage);
    return (struct variant){
        lean_fabric(forecast->fabric, forecast->link_doubt, lean), high, high * schedule.update,
        waited ? (step - fmax(anchor->exposed, 0)) / anchor->batch / anchor->accumulation : 0};
}

struct outcome {
    double throughput, batch;
    struct replayed step;
    const char *limit;
};

static struct outcome run_on(const struct forecast *forecast, const struct variant *variant,
                             int64_t ranks)
{
    const struct predict_config *config = forecast->config;
    const double batches = forecast->schedule.batches,
                 batch = config->train.global_batch == UNSET
                             ? forecast->anchor.batch
                             : (double)config->train.global_batch / (double)ranks / batches,
                 samples = batch * batches;
    struct outcome outcome = {.batch = batch,
                              replay_step(&forecast->schedule, &variant->fabric,
                                          (struct cluster){ranks, forecast->ranks_per_node},
                                          variant->pass * batch / forecast->anchor.batch,
                                          variant->update)};
    const struct {
        const char *name;
        double seconds;
    } floors[] = {{"bus", samples * forecast->input_bytes / config->bus},
                  {"storage", (double)ranks * samples * forecast->stored_bytes / config->storage},
                  {"input", samples * variant->data_seconds}};
    outcome.limit = outcome.step.exposed > 0.2 * outcome.step.seconds ? "network" : "compute";
    for (size_t i = 0; i < COUNT_OF(floors); i++) {
        outcome.limit = floors[i].seconds > outcome.step.seconds ? floors[i].name : outcome.limit;
        outcome.step.seconds = fmax(outcome.step.seconds, floors[i].seconds);
    }
    outcome.throughput = (double)ranks * samples / outcome.step.seconds;
    return outcome;
}

static struct figure range_on(const struct forecast *forecast, const struct variant *variants,
                              int64_t ranks)
{
    struct figure figure = {run_on(forecast, &variants[1], ranks).throughput, INFINITY, 0};
    for (int i = 0; i < 3; i++) {
        const double throughput = run_on(forecast, &variants[i], ranks).throughput;
        figure = (struct figure){figure.value, fmin(figure.low, throughput),
                                 fmax(figure.high, throughput)};
    }
    return figure;
}

static bool can_run_on(const struct forecast *forecast, int64_t ranks)
{
    const int64_t global = forecast->config->train.global_batch;
    return (ranks <= forecast->ranks_per_node || !isnan(forecast->fabric.rate)) &&
           (global == UNSET || (double)ranks * forecast->schedule.batches <= (double)global);
}

static void record_curve(const struct forecast *forecast, const struct variant *variants,
                         int64_t asked)
{
    json_t *record = forecast->record;
    double before = 0, best = 0;
    int64_t paying = 1, last = 1;
    for (int64_t ranks = 1; ranks <= MAX(CURVE_RANKS, asked) && can_run_on(forecast, ranks);
         ranks *= 2) {
        const struct figure figure = range_on(forecast, variants, ranks);
        record_append(record, "ranks", (double)ranks);
        record_append(record, "throughput", figure.value);
        record_append(record, "throughput_low", figure.low);
        record_append(record, "throughput_high", figure.high);
        /* The step from one node to two can lose, and later ones still pay. */
        paying = figure.value >= PAYING_GAIN * fmax(before, best) ? ranks : paying;
        best = paying == ranks ? figure.value : best;
        before = figure.value;
        if (figure.value < 0.5 * (double)ranks * record_value(record, "one_rank_throughput") &&
            !json_at(record, "metrics.half_wasted_ranks"))
            record_count(record, "half_wasted_ranks", (double)ranks, "1");
        last = ranks;
    }
    if (paying < last ||
        (forecast->config->train.global_batch != UNSET && !isnan(forecast->fabric.rate)))
        record_count(record, "paying_ranks", (double)paying, "1");
    else
        record_unknown(
            record, "paying_ranks", "1",
            format_phrase("each doubling pays up to %ld ranks, where the curve ends", (long)last)
                .text);
}

static void record_per_epoch(json_t *record, const char *name, double at_one_a_second,
                             struct figure rate, const char *unit)
{
    if (isnan(at_one_a_second))
        record_unknown(record, name, unit, "the size of the dataset is not known: give --samples");
    else
        record_interval(record, name, at_one_a_second / rate.value, at_one_a_second / rate.high,
                        at_one_a_second / rate.low, unit);
}

static void record_outcome(const struct forecast *forecast, const struct variant *variants,
                           int64_t ranks, double samples)
{
    json_t *record = forecast->record;
    const struct outcome outcome = run_on(forecast, &variants[1], ranks);
    const struct figure rate = range_on(forecast, variants, ranks);
    const double replayed = forecast->anchor.batch * forecast->schedule.batches /
                            (variants[1].pass * forecast->schedule.batches + variants[1].update);
    const bool is_known = forecast->anchor.one_rank > 0 &&
                          forecast->schedule.batches == forecast->anchor.accumulation;
    const double one = is_known ? forecast->anchor.one_rank : replayed, ideal = one * (double)ranks;
    record_interval(record, "throughput", rate.value, rate.low, rate.high, "samples/s");
    record_metric(record, "one_rank_throughput", one, "samples/s");
    record_interval(record, "scaling_efficiency", rate.value / ideal, rate.low / ideal,
                    rate.high / ideal, "1");
    record_set(json_at(record, "metrics.scaling_efficiency"), "denominator",
               json_string("one_rank_throughput"));
    record_metric(record, "step_time", outcome.step.seconds, "s");
    record_metric(record, "communication", outcome.step.communication, "s");
    record_metric(record, "communication_exposed", outcome.step.exposed, "s");
    record_count(record, "buckets", forecast->schedule.count, "1");
    record_set(record, "verdict", json_string(outcome.limit));
    record_per_epoch(record, "epoch_time", samples, rate, "s");
    if (!isnan(forecast->config->price))
        record_per_epoch(record, "epoch_cost",
                         samples * number_at(record, "config.nodes") * forecast->config->price /
                             SECONDS_IN_HOUR,
                         rate, "1");
}

static enum status settle_network(const struct forecast *forecast, const json_t *measured,
                                  bool *is_tcp, struct error *error)
{
    const char *given = forecast->config->train.placement.network,
               *seen = text_at(measured, "transport");
    *is_tcp = given ? strncasecmp(given, "tcp", 3) == 0
                    : strstr(seen, "tcp") ||
                          (!strstr(seen, "infiniband") &&
                           !(record_value(measured, "busbw") > usable_rate(INFINITY, true)));
    if (given && !*is_tcp && !strcasestr(" ib roce rdma ", format_phrase(" %s ", given).text))
        return FAIL(error, ST_INVALID,
                    "--network: '%s' is not tcp, or ib, which stands for RoCE too", given);
    if (!given && !*seen && !isnan(forecast->config->link)) {
        *is_tcp = true;
        record_warn(forecast->record,
                    "The link is taken to run TCP. With RDMA, give --network ib.");
    }
    return ST_OK;
}

/* What the measured link gave of what one of its nominal rate should. It holds for its own kind. */
static double measured_share(const struct predict_config *config, struct measured_link far,
                             bool is_tcp)
{
    const bool was_tcp = strstr(text_at(far.record, "transport"), "tcp");
    const double share = far.rate / usable_rate(config->measured_link, was_tcp);
    return is_tcp == was_tcp && share > 0
               ? fmin(share, config->link / usable_rate(config->link, is_tcp))
               : 1;
}

static void warn_of_link(const struct forecast *forecast, struct measured_link far)
{
    const struct predict_config *config = forecast->config;
    const struct anchor *anchor = &forecast->anchor;
    const bool is_nominal = !isnan(config->link);
    if (!is_nominal && config->train.placement.network && far.record)
        record_warn(forecast->record,
                    "--network was not used: the link is the one that was measured.");
    const bool crosses = anchor->cluster.ranks > anchor->cluster.ranks_per_node;
    warn_unused(forecast->record,
                !isnan(config->measured_link) && (!is_nominal || (!far.record && !crosses)),
                "measured-link", "it needs --link, and a record of two nodes");
    if (crosses && !far.record && isnan(config->measured_link))
        record_warn(forecast->record, "The known run is taken to have had this link too. If it had "
                                      "another, give that as --measured-link.");
    FOR_EACH (warning, record_is_imported(far.record) ? json_at(far.record, "warnings") : NULL)
        record_warn(forecast->record, "Of the link's log: %s", string_of(warning));
}

static bool has_full_node(const struct anchor *anchor)
{
    return anchor->cluster.ranks_per_node > 1 && anchor->cluster.ranks > 1;
}

/* The links that the known run had. Were they those asked about, every link would predict alike. */
static void settle_anchor_fabric(struct forecast *forecast, struct measured_link far,
                                 struct measured_link near, bool is_tcp)
{
    const struct predict_config *config = forecast->config;
    const json_t *run = forecast->anchor.group ? forecast->anchor.group->latest : NULL;
    struct fabric *then = &forecast->anchor_fabric;
    *then = forecast->fabric;
    if (far.rate > 0 || !isnan(config->measured_link))
        then->rate = far.rate > 0 ? far.rate : usable_rate(config->measured_link, is_tcp);
    if (near.rate > 0 || has_full_node(&forecast->anchor))
        then->local_rate = near.rate > 0 ? near.rate : INFINITY;
    if (!isnan(config->local_link) && isinf(then->local_rate))
        ASSUME(forecast, "The known run's links within a node cost it nothing.");
    if (run) {
        then->overlaps = !json_is_false(json_at(run, "config.overlap"));
        then->wire_share = strstr(text_at(run, "config.compress"), "16") ? 0.5 : 1;
    }
}

static enum status settle_links(struct forecast *forecast, const struct run_groups *groups,
                                int64_t ranks, struct error *error)
{
    const struct predict_config *config = forecast->config;
    const struct anchor *anchor = &forecast->anchor;
    const json_t *run = anchor->group ? anchor->group->latest : NULL;
    const struct measured_link far = find_link(groups, anchor, true),
                               near = find_link(groups, anchor, false);
    const bool is_nominal = !isnan(config->link), is_known_node = has_full_node(anchor);
    bool is_tcp;
    TRY(settle_network(forecast, far.record, &is_tcp, error));
    if (!is_nominal && isnan(far.rate) &&
        (ranks > forecast->ranks_per_node ||
         anchor->cluster.ranks > anchor->cluster.ranks_per_node))
        return FAIL(
            error, ST_INVALID,
            "the link between nodes is not known. Give a node's rate, as in --link 25Gbit, or run "
            "'trainmark probe network' on two nodes");
    warn_of_link(forecast, far);
    const bool keeps_delay =
        far.delay > 0 &&
        (!is_nominal || is_tcp == (strstr(text_at(far.record, "transport"), "tcp") != NULL));
    const double rate =
        is_nominal ? usable_rate(config->link, is_tcp) * measured_share(config, far, is_tcp)
                   : far.rate;
    /* What a full node's own links cost is in its throughput. */
    const double local = !isnan(config->local_link) ? config->local_link
                         : near.rate > 0            ? near.rate
                         : is_known_node            ? INFINITY
                                                    : fmax(USUAL_LOCAL_RATE, rate);
    forecast->link_doubt = is_nominal && !far.record ? NOMINAL_DOUBT : MEASURED_DOUBT;
    forecast->fabric = (struct fabric){rate,
                                       keeps_delay ? far.delay : usual_delay(is_tcp),
                                       local,
                                       near.delay > 0 ? near.delay : USUAL_LOCAL_DELAY,
                                       strcmp(text_at(run, "config.device"), "cpu") != 0,
                                       config->train.overlap != OVERLAP_NO,
                                       config->train.compression > COMPRESS_NONE ? 0.5 : 1,
                                       USUAL_SPREAD};
    settle_anchor_fabric(forecast, far, near, is_tcp);
    if (is_nominal)
        record_set_config(forecast->record, "link", json_real(config->link));
    if (is_nominal)
        record_set_config(forecast->record, "network", json_string(is_tcp ? "tcp" : "ib"));
    if (!isnan(rate)) {
        record_metric(forecast->record, "busbw", rate, "B/s");
        ASSUME(forecast, "An all-reduce gets %s GB/s between nodes, %s.",
               format_number(rate / 1e9).text,
               !is_nominal ? "as was measured"
               : is_tcp    ? "which is what TCP leaves of the link"
                           : "which is what RDMA leaves of the link");
    }
    if (forecast->ranks_per_node > 1 && isnan(config->local_link) && !(near.rate > 0) &&
        !is_known_node)
        ASSUME(forecast,
               "A node's own ranks reach each other at %s GB/s. See --local-link and "
               "--node-throughput.",
               format_number(local / 1e9).text);
    return ST_OK;
}

/* NaN if it is not known. */
static double settle_data(struct forecast *forecast, const struct run_groups *groups)
{
    const struct predict_config *config = forecast->config;
    const bool takes_images = json_at(forecast->record, "config.image_size"),
               is_imagenet =
                   takes_images && record_value(forecast->record, "classes") == IMAGENET_CLASSES;
    json_object_del(json_at(forecast->record, "metrics"), "classes");
    forecast->input_bytes /=
        takes_images && config->train.job.feed.transfer == TRANSFER_UINT8 ? sizeof(float) : 1;
    forecast->stored_bytes = config->sample_bytes != UNSET ? (double)config->sample_bytes : NAN;
    for (int i = 0; i < groups->count && config->sample_bytes == UNSET; i++)
        forecast->stored_bytes =
            fmax(forecast->stored_bytes, group_mean(&groups->all[i], "image_bytes_mean"));
    if (isnan(forecast->stored_bytes) && is_imagenet)
        forecast->stored_bytes = IMAGENET_SAMPLE_BYTES;
    if (!isnan(config->storage) && config->sample_bytes == UNSET)
        ASSUME(forecast, "A stored sample takes %s. See --sample-size.",
               format_bytes(forecast->stored_bytes).text);
    if (config->samples == UNSET && is_imagenet)
        ASSUME(forecast, "An epoch is ImageNet's %.0f samples. See --samples.", IMAGENET_SAMPLES);
    return config->samples != UNSET ? (double)config->samples
           : is_imagenet            ? IMAGENET_SAMPLES
                                    : NAN;
}

static int64_t stored_or(const json_t *run, const char *key, int64_t given)
{
    const double stored = number_at(json_at(run, "config"), key);
    return given == UNSET && stored >= 1 && stored <= 1 << 24 ? (int64_t)stored : given;
}

static enum status settle_model(struct forecast *forecast, struct error *error)
{
    struct anchor *anchor = &forecast->anchor;
    struct train_config model = forecast->config->train;
    const json_t *run = anchor->group ? anchor->group->latest : NULL;
    model.job.batch = stored_or(run, "batch", model.job.batch);
    model.job.sequence = stored_or(run, "seq", model.job.sequence);
    model.job.image_size = stored_or(run, "image_size", model.job.image_size);
    model.job.classes = stored_or(run, "classes", model.job.classes);
    model.accumulation = MAX(stored_or(run, "accumulate", model.accumulation), 1);
    model.global_batch = UNSET;
    model.job.feed.transfer = UNSET;
    TRY(plan_gradients(&model, &forecast->schedule, &forecast->input_bytes, forecast->record,
                       error));
    anchor->batch = number_at(forecast->record, "config.batch");
    if (!run && model.job.batch == UNSET)
        record_warn(forecast->record,
                    "The throughput is taken to be at a batch of %.0f for each rank. See --batch.",
                    anchor->batch);
    if (run)
        ASSUME(forecast, "It starts from %s samples/s on %ld rank%s of %.60s (%.20s, %.40s).",
               format_number(anchor->throughput.value).text, (long)anchor->cluster.ranks,
               anchor->cluster.ranks > 1 ? "s" : "", record_machine(run).text,
               text_at(run, "origin"), text_at(run, "run.started"));
    if (forecast->config->train.global_batch != UNSET)
        ASSUME(forecast,
               "A smaller batch takes less time in proportion, which flatters very small ones.");
    return ST_OK;
}

static void record_request(const struct forecast *forecast, int64_t ranks)
{
    const struct predict_config *config = forecast->config;
    json_t *record = forecast->record;
    record_set(record, "origin", json_string("predicted"));
    record_set_config(record, "ranks", json_integer(ranks));
    record_set_config(record, "nodes", json_integer(divide_up(ranks, forecast->ranks_per_node)));
    record_set_config(record, "ranks_per_node", json_integer(forecast->ranks_per_node));
    record_set_config(record, "overlap", json_boolean(config->train.overlap != OVERLAP_NO));
    record_set_config(record, "compress",
                      json_string(compression_names[MAX(config->train.compression, 0)]));
    if (config->train.global_batch != UNSET)
        record_set_config(record, "global_batch", json_integer(config->train.global_batch));
    if (config->train.job.feed.transfer != UNSET)
        record_set_config(record, "transfer",
                          json_string(transfer_names[config->train.job.feed.transfer]));
    if (!isnan(config->local_link))
        record_set_config(record, "local_link", json_real(config->local_link));
    if (!isnan(config->bus))
        record_set_config(record, "bus", json_real(config->bus));
    if (!isnan(config->storage))
        record_set_config(record, "storage", json_real(config->storage));
    if (!isnan(config->price))
        record_set_config(record, "price", json_real(config->price));
}

static enum status forecast_on(struct forecast *forecast, const struct run_groups *groups,
                               struct error *error)
{
    const struct predict_config *config = forecast->config;
    const struct placement_config *placement = &config->train.placement;
    TRY(find_anchor(config, groups, &forecast->anchor, error));
    forecast->ranks_per_node = placement->ranks_per_node != UNSET ? placement->ranks_per_node
                               : placement->ranks != UNSET && placement->nodes != UNSET
                                   ? divide_up(placement->ranks, placement->nodes)
                                   : forecast->anchor.cluster.ranks_per_node;
    const int64_t ranks =
        placement->ranks != UNSET ? placement->ranks : placement->nodes * forecast->ranks_per_node;
    if (ranks > MAX_RANKS || (placement->nodes != UNSET &&
                              divide_up(ranks, forecast->ranks_per_node) != placement->nodes))
        return FAIL(error, ST_INVALID,
                    "--ranks, --nodes and --ranks-per-node must agree, on %d ranks at most",
                    MAX_RANKS);
    TRY(settle_model(forecast, error));
    record_request(forecast, ranks);
    TRY(settle_links(forecast, groups, ranks, error));
    const double samples = settle_data(forecast, groups);
    if (!isnan(config->storage) && isnan(forecast->stored_bytes))
        return FAIL(error, ST_INVALID,
                    "--storage needs --sample-size, or a record of 'trainmark data speed'");
    warn_unused(forecast->record, !isnan(config->price) && isnan(samples), "price",
                "it needs --samples, the size of an epoch");
    if (!can_run_on(forecast, ranks))
        return FAIL(error, ST_INVALID, "--global-batch leaves some of %ld ranks without a sample",
                    (long)ranks);
    const struct variant variants[] = {calibrate(forecast, -1), calibrate(forecast, 0),
                                       calibrate(forecast, 1)};
    const struct anchor *anchor = &forecast->anchor;
    if (variants[1].pass * anchor->throughput.value / (double)anchor->cluster.ranks /
            anchor->batch <
        1e-6)
        return FAIL(error, ST_INVALID,
                    "%s samples/s on %ld ranks is more than such links could sum. Check their "
                    "rates, --measured-link and --batch",
                    format_number(anchor->throughput.value).text, (long)anchor->cluster.ranks);
    record_outcome(forecast, variants, ranks, samples);
    record_curve(forecast, variants, ranks);
    return ST_OK;
}

enum status predict(const struct predict_config *config, const struct run_groups *groups,
                    json_t *record, struct error *error)
{
    struct forecast forecast = {config, .record = record};
    record_set(record, "assumptions", json_array());
    const enum status status = forecast_on(&forecast, groups, error);
    free(forecast.schedule.buckets);
    return status;
}
