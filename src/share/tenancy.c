#include "share/tenancy.h"

#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "share/channel.h"
#include "workloads/serving/local.h"
#include "workloads/train/trainer.h"

/* Of the work before a measurement, and of each stretch after it. */
static const double WARMING_SECONDS = 0.2, FILLING_SECONDS = 0.05;

struct training {
    struct target target;
    struct train_config config;
    struct train_job job;
    struct device *device;
    struct engine engine;
    struct trainer trainer;
};

/* It must not move. */
struct tenancy {
    const struct lease *lease;
    struct training training;
    struct served served;
    struct local_target serving;

    struct job *job;
    struct target *target;
    struct device *device;
};

static enum status train(struct target *target, struct load_trial *trial, struct error *error)
{
    struct trainer *trainer = &((struct training *)target)->trainer;
    trial_begin(trial);
    for (double due; isfinite(due = trial_due(trial, clock_seconds()));) {
        const int64_t number = trial_offer(trial, due, 0);
        TRY(trainer_step(trainer, error));
        const double ended = clock_seconds();
        if (!isfinite(trainer->loss))
            return FAIL(error, ST_WRONG_RESULT, "the loss is no longer finite");
        trial->batches++;
        trial->service_seconds += ended - due;
        trial_serve(trial, number, ended);
    }
    return ST_OK;
}

static enum status init_training(struct tenancy *tenancy, json_t *record, struct progress *progress,
                                 struct error *error)
{
    struct training *training = &tenancy->training;
    options_set_defaults(train_options, &training->config);
    const struct feed_config synthetic = training->config.job.feed;
    training->config.job = tenancy->lease->config.job;
    training->config.job.feed = synthetic;
    training->config.placement.ranks = 1;
    return train_job_init(&training->job, &training->config, NULL, record, progress, error);
}

static enum status init_serving(struct tenancy *tenancy, json_t *record, struct progress *progress,
                                struct error *error)
{
    const struct tenant_config *config = &tenancy->lease->config;
    const bool is_open = tenant_is_open(config);
    struct batching batching = batching_resolve(config->batching, config->job.batch);
    const enum status status = served_init(
        &tenancy->served,
        &(struct served_request){&config->job, is_open ? batching.max_batch : 0, is_open}, record,
        progress, error);
    if (is_open)
        batching_record(&batching, record);
    tenancy->serving = local_target(&tenancy->served,
                                    is_open ? batching : (struct batching){tenancy->job->batch, 1});
    return status;
}

static enum status init(struct tenancy *tenancy, json_t *record, struct progress *progress,
                        struct error *error)
{
    const struct tenant_config *config = &tenancy->lease->config;
    const bool is_open = tenant_is_open(config), trains = config->role == ROLE_TRAIN;
    const struct load_config load = {is_open ? config->load.rate : NAN, config->load.limit,
                                     is_open ? MAX(config->load.arrivals, 0) : UNSET};
    record_set_config(record, "task", json_string(tenant_task_names[config->role]));
    warn_unused(record, trains && !isnan(config->load.rate), "rate",
                "training goes as fast as it can");
    warn_unused(
        record,
        !is_open && (batching_is_given(&config->batching) || config->load.arrivals != UNSET),
        "max-batch, --max-wait, --max-queue or --arrivals", "no requests arrive at a --rate");
    TRY(load_describe(&load, INFINITY, record, error));
    const enum status status =
        (trains ? init_training : init_serving)(tenancy, record, progress, error);
    json_object_del(json_at(record, "config"), "duration");
    return status;
}

static void begin(struct tenancy *tenancy, const struct lease *lease)
{
    const bool trains = lease->config.role == ROLE_TRAIN;
    *tenancy =
        (struct tenancy){lease, .training.target = {train},
                         .serving = local_target(&tenancy->served, (struct batching){0}),
                         .job = trains ? &tenancy->training.job.base : &tenancy->served.job,
                         .target = trains ? &tenancy->training.target : &tenancy->serving.target};
}

static void release(struct tenancy *tenancy)
{
    struct training *training = &tenancy->training;
    served_release(&tenancy->served);
    trainer_release(&training->trainer);
    engine_release(&training->engine);
    if (training->device)
        training->device->backend->close(training->device);
    job_release(&training->job.base);
}

enum status tenant_describe(const struct tenant_config *config, json_t *record, struct error *error)
{
    struct lease on_cpu = {*config};
    struct device_config *device = &on_cpu.config.job.device;
    struct tenancy tenancy;
    begin(&tenancy, &on_cpu);
    device->name =
        device_names_gpu(device->name) || strcmp(device->name, "auto") == 0 ? "cpu" : device->name;
    device->precision = PRECISION_FP32;
    const enum status status = init(&tenancy, record, NULL, error);
    release(&tenancy);
    record_set_config(record, "device", json_text(config->job.device.name));
    record_set_config(record, "precision",
                      json_string(precision_names[config->job.device.precision]));
    if (config->job.device.threads == UNSET)
        json_object_del(json_at(record, "config"), "threads");
    return status;
}

static enum status start_training(struct training *training, json_t *record,
                                  struct progress *progress, struct error *error)
{
    struct job *job = &training->job.base;
    TRY(device_open(&job->device, &training->device, record, error));
    TRY(job_fit(job, training->device, &training->engine, error));
    TRY(job_start(job, &training->engine, record, error));
    return trainer_init(&training->trainer, &training->job, &training->engine, record, progress,
                        error);
}

static struct load load_of(const struct tenancy *tenancy, double duration, uint64_t draw)
{
    const struct tenant_config *config = &tenancy->lease->config;
    const bool is_open = tenant_is_open(config);
    /* Copies of a tenant must not get their requests at the same moments. */
    const uint64_t seed =
        (uint64_t)config->job.seed + (uint64_t)tenancy->lease->number + draw * MOST_TENANTS;
    return (struct load){is_open ? config->load.rate : NAN,
                         config->load.arrivals,
                         seed,
                         .concurrency = 1,
                         .samples = is_open ? 1 : job_step_samples(tenancy->job),
                         duration,
                         .least = 1,
                         .limit = config->load.limit};
}

/* Unmeasured. Gives the time until which its last request has the rate covered. */
static enum status work(struct tenancy *tenancy, struct load load, double *until,
                        struct error *error)
{
    struct load_trial trial = {load};
    const enum status status = tenancy->target->bear(tenancy->target, &trial, error);
    *until = trial.next_due;
    trial_release(&trial);
    return status;
}

static enum status warm(struct tenancy *tenancy, struct error *error)
{
    struct load load = load_of(tenancy, WARMING_SECONDS, 1);
    load.rate = NAN;
    return work(tenancy, load, &(double){0}, error);
}

static enum status open_tenancy(struct tenancy *tenancy, json_t *reply, struct error *error)
{
    json_t *record = record_new("");
    struct progress *silent = silent_progress();
    enum status status = init(tenancy, record, silent, error);
    tenancy->job->device.settings.part = tenancy->lease->part;
    const bool trains = tenancy->lease->config.role == ROLE_TRAIN;
    if (status == ST_OK)
        status = trains ? start_training(&tenancy->training, record, silent, error)
                        : served_open(&tenancy->served, record, error);
    if (status == ST_OK && !trains)
        status = served_start(&tenancy->served, record, error);
    tenancy->device = trains ? tenancy->training.device : tenancy->served.device;
    if (status == ST_OK)
        status = warm(tenancy, error);
    if (status == ST_OK && cuda_facts(tenancy->device))
        record_set(reply, "driver", cuda_describe_sharing(tenancy->device));
    static const char *const kept[] = {"config", "gpu", "origin", "warnings"};
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        json_object_set(reply, kept[i], json_at(record, kept[i]));
    json_decref(record);
    return status;
}

static enum status measure(struct tenancy *tenancy, const json_t *order, json_t *reply,
                           struct error *error)
{
    struct load_trial trial = {load_of(tenancy, number_at(order, "duration"), 0)};
    trial.load.start = number_at(order, "start");
    const double before = clock_process_seconds();
    enum status status = tenancy->target->bear(tenancy->target, &trial, error);
    const double used = clock_process_seconds() - before;
    if (status == ST_OK)
        status = trial_record(&trial, reply, error);
    if (status == ST_OK && tenancy->device->backend->uses_host_memory)
        record_metric(reply, "core_activity",
                      fmin(used / trial_seconds(&trial) / tenancy->device->threads, 1), "1");
    if (status == ST_OK)
        record_metric(reply, "start_delay",
                      trial.attempts[0].due + trial.attempts[0].lag - trial.started, "s");
    trial_release(&trial);
    return status;
}

/* So that a slower tenant does not have the device to itself for its last step. */
static enum status fill(struct tenancy *tenancy, struct error *error)
{
    double until = 0;
    for (uint64_t draw = 2; !channel_is_ready(tenancy->lease->channel, until - clock_seconds());
         draw++)
        TRY(work(tenancy, load_of(tenancy, FILLING_SECONDS, draw), &until, error));
    return ST_OK;
}

static enum status close_tenancy(struct tenancy *tenancy, json_t *reply, struct error *error)
{
    struct engine *engine = &tenancy->training.engine;
    if (tenancy->lease->config.role == ROLE_INFER)
        return served_finish(&tenancy->served, reply, error);
    job_record_peak_memory(tenancy->device, reply);
    TRY(engine_recheck(engine, error));
    record_count(reply, "kernels_checked", engine->choices.count, "1");
    return engine_check_finite(engine, error);
}

void *tenant_work(void *lease)
{
    struct tenancy tenancy;
    begin(&tenancy, lease);
    const int channel = tenancy.lease->channel;
    enum status status = ST_OK;
    struct error error;
    for (json_t *order; (order = channel_receive(channel)); json_decref(order)) {
        const enum order what = (enum order)json_integer_value(json_at(order, "do"));
        json_t *reply = record_new("");
        if (status == ST_OK && what != ORDER_REST && what != ORDER_OPEN && !tenancy.device)
            BUG("a tenant was given work before it was opened");
        if (status == ST_OK && what != ORDER_REST)
            status = what == ORDER_OPEN      ? open_tenancy(&tenancy, reply, &error)
                     : what == ORDER_WARM    ? warm(&tenancy, &error)
                     : what == ORDER_MEASURE ? measure(&tenancy, order, reply, &error)
                                             : close_tenancy(&tenancy, reply, &error);
        channel_reply(channel, reply, status, &error);
        if (status == ST_OK && what == ORDER_MEASURE)
            status = fill(&tenancy, &error);
    }
    release(&tenancy);
    return NULL;
}
