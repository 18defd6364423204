#include "workloads/serving/requests.h"

#include "base/clock.h"
#include "base/statistics.h"
#include "bench/gpu_watch.h"
#include "workloads/latency.h"
#include "workloads/serving/local.h"
#include "workloads/serving/remote.h"
#include "workloads/serving/search.h"

#include <inttypes.h>

static const double USUAL_DURATION = 10, WARMUP_SECONDS = 1, USUAL_PATIENCE = 30;
enum {
    MOST_WARMUP = 20,
    FEW_REQUESTS = 10,
    COUNTED_WARMUP = 2,
    USUAL_CONNECTIONS = 4096,
    MOST_KEPT_LATENCIES = 10000
};

bool infer_sends_requests(const struct infer_config *config)
{
    return config->url || !isnan(config->load.rate) || !isnan(config->load.limit);
}

static bool searches(const struct infer_config *config)
{
    return isnan(config->load.rate) && !isnan(config->load.limit);
}

static bool is_open_loop(const struct infer_config *config)
{
    return !isnan(config->load.rate) || searches(config);
}

static int64_t warmup_of(const struct infer_config *config)
{
    return config->warmup != UNSET  ? config->warmup
           : config->steps != UNSET ? MIN(COUNTED_WARMUP, config->steps - 1)
                                    : MOST_WARMUP;
}

static struct load load_of(const struct infer_config *config)
{
    const bool is_counted = config->steps != UNSET;
    return (struct load){
        .rate = config->load.rate,
        .arrivals = config->load.arrivals,
        .seed = (uint64_t)config->job.seed,
        .concurrency = config->concurrency != UNSET ? config->concurrency
                       : is_open_loop(config)       ? USUAL_CONNECTIONS
                                                    : 1,
        .samples = 1,
        .duration = is_counted                ? INFINITY
                    : isnan(config->duration) ? USUAL_DURATION
                                              : config->duration,
        .least = 1,
        .most = is_counted ? config->steps - warmup_of(config) : 0,
        .limit = config->load.limit,
    };
}

static bool asks_for_ranks(const struct placement_config *placement)
{
    return placement->ranks > 1 || placement->nodes > 1 || placement->ranks_per_node > 1 ||
           placement->hosts;
}

static enum status check_flags(const struct infer_config *config, struct error *error)
{
    const char *flag = config->url ? "url" : searches(config) ? "p99" : "rate";
    const char *rival = config->outputs                                   ? "outputs"
                        : config->decoded                                 ? "decoded"
                        : strcmp(config->job.feed.name, "synthetic") != 0 ? "data"
                        : config->job.framework != FRAMEWORK_NATIVE       ? "framework"
                        : asks_for_ranks(&config->placement)              ? "ranks"
                        : searches(config) && config->steps != UNSET      ? "steps"
                                                                          : NULL;
    if (rival)
        return FAIL(error, ST_INVALID,
                    "--%s does not go with --%s, which sends random requests from one process",
                    rival, flag);
    if (config->warmup > MOST_WARMUP || (config->steps != UNSET && config->warmup >= config->steps))
        return FAIL(error, ST_INVALID,
                    "--warmup: with --%s it is %d at most, and less than --steps", flag,
                    MOST_WARMUP);
    return config->steps > MOST_REQUESTS
               ? FAIL(error, ST_INVALID, "--steps: there are %d requests at most", MOST_REQUESTS)
               : ST_OK;
}

static enum status describe_load(const struct infer_config *config, json_t *record,
                                 struct error *error)
{
    struct load_config asked = config->load;
    const bool is_counted = config->steps != UNSET;
    TRY(check_flags(config, error));
    asked.arrivals = is_open_loop(config) ? MAX(asked.arrivals, 0) : UNSET;
    warn_unused(record, config->load.arrivals != UNSET && !is_open_loop(config), "arrivals",
                "there is no --rate");
    warn_unused(record, is_counted && !isnan(config->duration), "duration",
                "--steps sets the length");
    record_set_config(record, is_counted ? "steps" : "duration",
                      is_counted ? json_integer(config->steps)
                                 : json_real(load_of(config).duration));
    return load_describe(&asked, load_of(config).duration, record, error);
}

static enum status warm_up(const struct infer_config *config, struct target *target,
                           struct progress *progress, struct error *error)
{
    const int64_t count = warmup_of(config);
    const bool is_counted = config->warmup != UNSET || config->steps != UNSET;
    struct load_trial trial = {{NAN, .concurrency = 1, .samples = 1, .duration = WARMUP_SECONDS,
                                .least = is_counted ? count : 1, .most = count, .limit = NAN}};
    if (!count)
        return ST_OK;
    progress->report(progress, "warming up", 0, "");
    enum status status = target->bear(target, &trial, error);
    if (status == ST_OK && !trial.served)
        status = FAIL(error, ST_IO, "no request of the warm-up was served: %s",
                      trial.first_failure.text);
    trial_release(&trial);
    return status;
}

static void keep_latencies(const struct load_trial *trial, json_t *record)
{
    const int64_t stride = divide_up(trial->offered, MOST_KEPT_LATENCIES);
    for (int64_t i = 0; i < trial->offered; i += stride) {
        record_append(record, "arrival_seconds", trial->attempts[i].due - trial->started);
        record_append(record, "latency", trial->attempts[i].latency);
    }
}

/* `gpu` may be NULL. */
static enum status send_load(const struct infer_config *config, struct target *target,
                             struct gpu_watch *gpu, json_t *record, struct progress *progress,
                             struct error *error)
{
    TRY(warm_up(config, target, progress, error));
    if (searches(config))
        return search_rate(target, load_of(config), record, progress, error);
    struct load_trial trial = {load_of(config), progress, "sending requests"};
    enum status status = target->bear(target, &trial, error);
    if (status == ST_OK)
        status = trial_record(&trial, record, error);
    if (status == ST_OK && !trial.load.most && trial.load.rate * trial.load.duration < FEW_REQUESTS)
        record_warn(
            record,
            "Under %d requests arrive in that --duration, so these figures are mostly chance.",
            FEW_REQUESTS);
    if (status == ST_OK) {
        gpu_watch_cover_span(gpu,
                             (struct span){trial.started, trial.started + trial_seconds(&trial)},
                             (double)trial.served);
        keep_latencies(&trial, record);
    }
    trial_release(&trial);
    return status;
}

static enum status load_model(const struct infer_config *config, struct served *served,
                              struct batching batching, json_t *record, struct progress *progress,
                              struct error *error)
{
    struct local_target local = local_target(served, batching);
    struct watched_progress watched;
    progress->report(progress, "checking and tuning kernels", 0, "");
    TRY(served_open(served, record, error));
    TRY(served_start(served, record, error));
    struct gpu_watch *gpu = gpu_watch_start(served->device);
    const enum status status = send_load(config, &local.target, gpu, record,
                                         watched_progress_init(&watched, progress), error);
    telemetry_finish(&watched.telemetry, served->device->threads, record);
    TRY(gpu_watch_finish(gpu, status, record, error));
    return served_finish(served, record, error);
}

static enum status send_in_process(const struct infer_config *config, json_t *record,
                                   struct progress *progress, struct error *error)
{
    const struct batching batching = batching_resolve(config->batching, config->job.batch);
    struct served served;
    batching_record(&batching, record);
    warn_unused(record, config->concurrency != UNSET, "concurrency", "it is for --url");
    warn_unused(record, config->tensors != UNSET, "tensors", "it is for --url");
    enum status status =
        served_init(&served, &(struct served_request){&config->job, batching.max_batch, true},
                    record, progress, error);
    if (status == ST_OK && progress)
        status = load_model(config, &served, batching, record, progress, error);
    served_release(&served);
    return status;
}

static enum status send_to_server(const struct infer_config *config, json_t *record,
                                  struct progress *progress, struct error *error)
{
    struct remote remote;
    record_unknown(record, "throughput", "samples/s", "the run has not finished");
    record_set_config(record, "model", json_text(config->job.model));
    record_set_config(record, "workload_version", json_integer(1));
    record_set_config(record, "url", json_text(config->url));
    record_set_config(record, "batch", json_integer(1));
    record_set_config(record, "seed", json_integer(config->job.seed));
    if (!is_open_loop(config) || config->concurrency != UNSET)
        record_set_config(record, "concurrency", json_integer(load_of(config).concurrency));
    warn_unused(record, config->job.batch > 1, "batch", "each request has one sample");
    warn_unused(record, batching_is_given(&config->batching),
                "max-batch, --max-wait or --max-queue", "the server has its own");
    warn_unused(record, config->job.weights != NULL, "weights", "the server has its own");
    const struct device_config *device = &config->job.device;
    warn_unused(record,
                strcmp(device->name, "auto") != 0 || device->threads != UNSET ||
                    device->precision != PRECISION_FP32,
                "device, --threads or --precision", "the server has its own");
    enum status status =
        remote_init(&remote, config->url, config->job.model,
                    isnan(config->patience) ? USUAL_PATIENCE : config->patience, error);
    if (status == ST_OK && progress) {
        progress->report(progress, "asking the server about its model", 0, "");
        status = remote_open(&remote, &config->job, config->tensors, record, error);
    }
    if (status == ST_OK && progress)
        status = send_load(config, &remote.target, NULL, record, progress, error);
    remote_release(&remote);
    return status;
}

enum status infer_requests(const struct infer_config *config, json_t *record,
                           struct progress *progress, struct error *error)
{
    TRY(describe_load(config, record, error));
    return (config->url ? send_to_server : send_in_process)(config, record, progress, error);
}
