/* What stored records and the model itself say, for a prediction. */
#include "analysis/predict/predict.h"

#include "workloads/train/train_job.h"

/* A kernel's time is taken to be its arithmetic and its traffic, at this many FLOPs for a byte. */
static const double FLOPS_PER_BYTE = 12;
/* A test that ends below this size has measured a link's delay, and not its rate. */
static const double LEAST_MESSAGE = 1 << 20;

static struct cluster cluster_of(const json_t *record)
{
    const int64_t ranks = (int64_t)fmin(fmax(number_at(record, "config.ranks"), 1), MAX_RANKS);
    return (struct cluster){
        ranks,
        divide_up(ranks, (int64_t)fmin(fmax(number_at(record, "config.nodes"), 1), MAX_RANKS))};
}

static bool agrees(const json_t *record, const char *key, int64_t given)
{
    const double stored = number_at(json_at(record, "config"), key);
    return given == UNSET || isnan(stored) || stored == (double)given;
}

static bool is_of_training(const struct predict_config *config, const json_t *record)
{
    const struct job_config *job = &config->train.job;
    return record_is(record, "train") && !is_estimate(record) &&
           number_at(record, "config.batch") >= 1 &&
           strcmp(text_at(record, "config.model"), job->model) == 0 &&
           (*size_tag(record) != '\0') == (job->size != 0) && agrees(record, "batch", job->batch) &&
           agrees(record, "seq", job->sequence) && agrees(record, "image_size", job->image_size) &&
           (job->device.precision == UNSET || strcmp(text_at(record, "config.precision"),
                                                     precision_names[job->device.precision]) == 0);
}

/* The run with the most ranks holds the most of what more ranks cost. Of equals, the latest. */
static bool is_better_anchor(const struct run_group *group, const struct run_group *best)
{
    const int64_t more =
        best ? cluster_of(group->latest).ranks - cluster_of(best->latest).ranks : 1;
    return more ? more > 0
                : strcmp(text_at(group->latest, "run.started"),
                         text_at(best->latest, "run.started")) >= 0;
}

static enum status anchor_figures(const struct predict_config *config, struct anchor *anchor,
                                  struct error *error)
{
    const int64_t each = config->train.placement.ranks_per_node;
    const bool has_node = !isnan(config->node_throughput);
    if (has_node && each == UNSET)
        return FAIL(error, ST_INVALID,
                    "--node-throughput needs --ranks-per-node, to say of how many ranks it is");
    *anchor =
        (struct anchor){NULL,
                        has_node ? (struct cluster){each, each} : (struct cluster){1, MAX(each, 1)},
                        (double)config->train.job.batch,
                        (double)MAX(config->train.accumulation, 1),
                        {has_node ? config->node_throughput : config->throughput, NAN, NAN},
                        NAN,
                        0,
                        config->throughput};
    return ST_OK;
}

enum status find_anchor(const struct predict_config *config, const struct run_groups *groups,
                        struct anchor *anchor, struct error *error)
{
    const struct run_group *best = NULL;
    if (!isnan(config->throughput) || !isnan(config->node_throughput))
        return anchor_figures(config, anchor, error);
    for (int i = 0; i < groups->count; i++)
        if (is_of_training(config, groups->all[i].latest) &&
            is_better_anchor(&groups->all[i], best))
            best = &groups->all[i];
    if (!best)
        return FAIL(error, ST_INVALID,
                    "no record has this training's speed. Run 'trainmark train %s' with these "
                    "settings, name a "
                    "folder with --from, or give one rank's samples/s as --throughput",
                    config->train.job.model);
    const struct cluster cluster = cluster_of(best->latest);
    *anchor = (struct anchor){best,
                              cluster,
                              number_at(best->latest, "config.batch"),
                              fmax(number_at(best->latest, "config.accumulate"), 1),
                              best->figure,
                              group_mean(best, "communication_exposed"),
                              fmax(group_mean(best, "data_wait"), 0),
                              cluster.ranks == 1 ? best->figure.value
                                                 : group_mean(best, "one_rank_throughput")};
    return ST_OK;
}

static bool crosses_nodes(const json_t *record)
{
    return number_at(record, "config.nodes") > 1;
}

static bool is_on_gpu(const json_t *record)
{
    return *record_gpu_name(record) || strcmp(text_at(record, "config.device"), "cuda") == 0;
}

struct measured_link find_link(const struct run_groups *groups, const struct anchor *anchor,
                               bool is_between_nodes)
{
    struct measured_link link = {NAN, NAN};
    for (const struct run_group *group = groups->all; group && group < groups->all + groups->count;
         group++) {
        const json_t *record = group->latest;
        const bool is_of_device = !anchor->group ||
                                  !json_at(anchor->group->latest, "config.device") ||
                                  is_on_gpu(record) == is_on_gpu(anchor->group->latest);
        if (group_mean(group, "busbw") > 0 &&
            !(number_at(record, "config.max_size") < LEAST_MESSAGE) &&
            crosses_nodes(record) == is_between_nodes && is_of_device &&
            strcmp(text_at(record, "run.started"), text_at(link.record, "run.started")) >= 0)
            link = (struct measured_link){group_mean(group, "busbw"), group_mean(group, "latency"),
                                          record};
    }
    /* Beside a training, a link gives less than to a probe. */
    const json_t *run = anchor->group ? anchor->group->latest : NULL;
    const double rate =
        run ? group_mean(anchor->group, "bytes_sent") / group_mean(anchor->group, "communication")
            : NAN;
    if (rate > 0 && crosses_nodes(run) == is_between_nodes)
        link = (struct measured_link){rate, link.delay, run};
    return link;
}

static void fill_schedule(const struct train_job *job, const struct plan *plan,
                          struct gradient_schedule *schedule)
{
    const struct graph *graph = &plan->graph;
    struct exchange exchange = {job->exchange, plan};
    double *done = xcalloc((size_t)graph->node_count + 1, sizeof *done);
    exchange_lay_buckets(&exchange);
    for (int i = 0; i < graph->node_count; i++)
        done[i + 1] = done[i] + call_flops(graph->nodes[i]->op, &graph->nodes[i]->call) +
                      FLOPS_PER_BYTE * call_bytes(graph->nodes[i]->op, &graph->nodes[i]->call);
    const double pass = done[exchange.first_update];
    *schedule = (struct gradient_schedule){.update = done[graph->node_count] / pass - 1,
                                           (double)job->exchange.batches};
    for (int i = 0; i < exchange.bucket_count; i++)
        APPEND(schedule->buckets, schedule->count,
               (struct planned_bucket){(double)exchange.buckets[i].sum.bytes,
                                       done[exchange.buckets[i].ready_after] / pass});
    free(exchange.buckets);
    free(done);
}

enum status plan_gradients(const struct train_config *config, struct gradient_schedule *schedule,
                           double *input_bytes, json_t *record, struct error *error)
{
    static const char *const settings[] = {"model", "size",       "batch",
                                           "seq",   "image_size", "accumulate"};
    struct train_config alone = *config;
    struct train_job job = {0};
    struct engine engine = {0};
    json_t *described = record_new("");
    alone.job.device = (struct device_config){"cpu", UNSET, UNSET, PRECISION_FP32};
    alone.placement = (struct placement_config){1, UNSET, UNSET};
    enum status status = train_job_init(&job, &alone, NULL, described, NULL, error);
    if (status == ST_OK && (job.base.is_users_own || job.base.model->task == TASK_GENERATE ||
                            job.base.model->task == TASK_PLAY))
        status = FAIL(error, ST_INVALID,
                      "a step of %s is not one backward pass, so it cannot be replayed",
                      config->job.model);
    if (status == ST_OK && job.exchange.bucket_bytes == BUCKET_BYTES_AUTO)
        status = FAIL(error, ST_INVALID,
                      "--bucket-size auto needs a link to measure. List the sizes to try, as in "
                      "1MiB,8MiB,64MiB");
    if (status == ST_OK)
        status = job_build(&job.base, job.base.batch, &engine, error);
    if (status == ST_OK) {
        const int last = job_bucket_count(&job.base) - 1;
        const struct loading loading = feed_epochs(&job.base.feed, job.base.batch);
        fill_schedule(&job, job_timed_plan(&job.base, &engine, last), schedule);
        *input_bytes = (double)batch_bytes(&loading, last) / (double)job.base.batch;
        record_set_config(record, "bucket_size", json_integer(job.exchange.bucket_bytes));
        record_count(record, "parameters", record_value(described, "parameters"), "1");
        record_count(record, "classes", fmax(job.base.settings.classes, 0), "1");
    }
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        json_object_set(json_at(record, "config"), settings[i],
                        json_object_get(json_at(described, "config"), settings[i]));
    engine_release(&engine);
    job_release(&job.base);
    json_decref(described);
    return status;
}
