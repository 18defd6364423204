#include "workloads/frameworks/trip.h"

#include "backend/cuda/cuda_backend.h"
#include "base/clock.h"
#include "base/scratch.h"
#include "bench/python_folder.h"
#include "comm/rendezvous.h"
#include "system/cpus.h"
#include "workloads/frameworks/frameworks.h"
#include "workloads/frameworks/interpreter.h"

#include <sys/stat.h>
#include <unistd.h>

/* Relative. docs/frameworks.md explains them. */
static const double LOSS_TOLERANCE = 1e-3, GRADIENT_TOLERANCE = 0.05, OUTPUT_TOLERANCE = 1e-3;
/* A detector sorts and cuts its boxes, where a last digit can put another in a box's place. */
static const double DETECTION_SLACK = 10;

const char *framework_scratch_folder(const struct job_config *config)
{
    return config->framework == FRAMEWORK_NATIVE ? NULL : temporary_folder();
}

enum status trip_ask(struct trip *trip, json_t *request, const char *phase, double patience,
                     struct error *error)
{
    struct adapter *adapter = &trip->adapter;
    const double start = clock_seconds();
    trip->progress->report(trip->progress, phase, NAN, "");
    const enum status status = adapter_ask(adapter, request, phase, patience, error);
    const double failed_after = status == ST_OK     ? INFINITY
                                : adapter->has_died ? 0
                                                    : clock_seconds() - start;
    const struct ballot mine = {ST_OK, {failed_after, status}}, *all;
    TRY(team_vote(trip->others, &mine, &all, error));
    int first = 0;
    bool all_refuse = status == ST_INVALID || status == ST_UNSUPPORTED || status == ST_NO_MEMORY;
    for (int rank = 0; rank < team_size(trip->others); rank++) {
        first = all[rank].values[0] < all[first].values[0] ? rank : first;
        all_refuse &= all[rank].values[1] == status;
    }
    if (isinf(all[first].values[0]))
        return ST_OK;
    json_t *tracebacks = team_gather_json(
        trip->others, adapter->traceback ? json_incref(adapter->traceback) : json_array());
    json_t *traceback = json_array_get(tracebacks, (size_t)first);
    if (json_array_size(traceback))
        record_set(trip->record, "traceback", json_incref(traceback));
    json_decref(tracebacks);
    const bool is_to_blame = all_refuse || team_rank(trip->others) == first;
    return team_agree(trip->others, is_to_blame ? status : ST_OK, error);
}

static enum status make_folder(struct trip *trip, struct error *error)
{
    char *scratch;
    struct stat facts;
    enum status status = scratch_open(temporary_folder(), &scratch, error);
    /* Its owner could put other code in the adapter's place. */
    if (status == ST_OK && (stat(scratch, &facts) != 0 || facts.st_uid != geteuid()))
        status = FAIL(error, ST_IO, "%s is in the way, and is another user's", scratch);
    if (status == ST_OK)
        status = python_folder_make(scratch, "", &trip->folder, error);
    free(scratch);
    return status;
}

static enum status start_process(struct trip *trip, const char *python, struct error *error)
{
    TRY(make_folder(trip, error));
    json_t *added = json_object();
    struct words command = {0}, environment = interpreter_environment(trip->job, added);
    record_set(trip->record, "framework",
               json_pack("{s:o, s:o}", "python", json_text(python), "environment", added));
    words_add(&command, "%s", python);
    words_add(&command, "%s/adapter.py", trip->folder);
    cpus_unpin_this_thread();
    const enum status status = adapter_start(&trip->adapter, &command, &environment, error);
    if (status == ST_UNSUPPORTED)
        interpreter_advise(trip->job, NULL, error);
    words_release(&command);
    words_release(&environment);
    return status;
}

static json_t *describe_images(const struct feed *feed)
{
    const struct standardize_attrs *standard = &feed->dataset->standard;

    return json_pack("{s:i, s:[fff], s:[fff]}", "shorter_side", feed->testing.shorter_side, "mean",
                     standard->mean[0], standard->mean[1], standard->mean[2], "deviation",
                     standard->deviation[0], standard->deviation[1], standard->deviation[2]);
}

static json_t *start_request(const struct trip *trip)
{
    const struct job *job = trip->job;
    const struct model_settings *settings = &job->settings;
    return json_pack("{s:s, s:O, s:b, s:i, s:o, s:o, s:o, s:i, s:i}", "do", "start", "config",
                     json_at(trip->record, "config"), "trains", job->trains, "rank",
                     team_rank(trip->others), "gpu",
                     job_gpu(job) ? json_integer(job_gpu(job)->index) : json_null(), "images",
                     framework_reads_images(job) ? describe_images(&job->feed) : json_null(),
                     "own_model", json_text(job->is_users_own ? job->config->model : NULL),
                     "positions", settings->positions, "token_types", settings->token_types);
}

/* Whatever a reply has under these keys is for the record. */
static void adopt_reply(const struct trip *trip)
{
    json_object_update_recursive(json_at(trip->record, "framework"),
                                 json_at(trip->adapter.reply, "framework"));
    FOR_EACH (warning, json_at(trip->adapter.reply, "warnings"))
        record_warn(trip->record, "%s", string_of(warning));
}

static enum status start(struct trip *trip, struct error *error)
{
    char *python;
    enum status status = interpreter_find(trip->job->config, &python, error);
    if (status == ST_OK)
        status = start_process(trip, python, error);
    status = team_agree(trip->others, status, error);
    if (status == ST_OK) {
        status = trip_ask(trip, start_request(trip), "loading the framework", INFINITY, error);
        if (status == ST_UNSUPPORTED)
            interpreter_advise(trip->job, python, error);
    }
    adopt_reply(trip);
    free(python);
    return status;
}

enum status trip_measure_ceiling(struct trip *trip, struct error *error)
{
    const struct job *job = trip->job;
    const bool is_on_gpu = job_gpu(job) != NULL;
    struct device *device;
    struct error obstacle;
    if (isnan(trip->ceiling.flop_rate) || (is_on_gpu && trip->ceiling.flop_rate > 0))
        return ST_OK;
    const struct vector_kernels *narrow;
    if (!is_on_gpu && job->device.settings.precision == PRECISION_BF16 &&
        (cpu_has_tiles() || cpu_narrow_kernels(NULL, &narrow, &obstacle) != ST_OK)) {
        trip->ceiling = (struct ceiling){
            NAN, format_phrase("%s", cpu_has_tiles() ? "the ceiling of AMX is not measured"
                                                     : "this processor has no bf16 instructions")};
        return ST_OK;
    }
    if (is_on_gpu)
        record_gpu(trip->record, job_gpu(job));
    /* A framework brings its own libraries, and may run where the native engine cannot. */
    if (device_open(&job->device, &device, trip->record, &obstacle) != ST_OK) {
        trip->ceiling = (struct ceiling){NAN, format_phrase("%.250s", obstacle.text)};
        return ST_OK;
    }
    const enum status status = raise_peak_flop_rate(device, &trip->ceiling, error);
    device->backend->close(device);
    return status;
}

static json_t *host_of_each_rank(const struct team *team)
{
    json_t *hosts = json_array();
    for (int rank = 0; rank < team_size(team); rank++) {
        int first = 0;
        while (team && !is_same_host(&team->members[first], &team->members[rank]))
            first++;
        json_array_append_new(hosts, json_integer(first));
    }
    return hosts;
}

static enum status connect_ranks(struct trip *trip, struct error *error)
{
    static const char phase[] = "connecting the ranks";
    struct rendezvous at;
    TRY(rendezvous_find(trip->others, trip->network, &at, error));
    TRY(trip_ask(trip,
                 json_pack("{s:s, s:s, s:o}", "do", "listen", "address", at.address.text, "hosts",
                           host_of_each_rank(trip->others)),
                 phase, INFINITY, error));
    json_int_t port = json_integer_value(json_at(trip->adapter.reply, "port"));
    team_broadcast(trip->others, &port, sizeof port);
    TRY(trip_ask(trip,
                 json_pack("{s:s, s:I, s:o}", "do", "connect", "port", port, "interface",
                           json_text(at.interface.text)),
                 phase, INFINITY, error));
    adopt_reply(trip);
    trip->transport = format_phrase("%s", text_at(trip->adapter.reply, "transport"));
    return ST_OK;
}

static enum status compare_one(const struct trip *trip, const json_t *check, const char *key,
                               const char *words, double tolerance, struct error *error)
{
    const double theirs = number_at(check, key), ours = number_at(json_at(check, "native"), key);
    /* A critic's loss may lie near zero. */
    const double scale = strcmp(key, "loss") == 0 ? fmax(fabs(ours), 1) : ours;
    if (fabs(theirs - ours) <= tolerance * scale)
        return ST_OK;
    return FAIL(error, ST_WRONG_RESULT,
                "%s does not compute the same: from the same weights and batch, its %s is %.7g, "
                "and the native engine's %.7g",
                trip->adapter.name, words, theirs, ours);
}

static enum status compare(const struct trip *trip, struct error *error)
{
    const json_t *check = json_at(trip->record, "framework.check");
    const double slack = trip->job->model->task == TASK_DETECT ? DETECTION_SLACK : 1;
    const double distance = number_at(check, "output_distance");
    if (trip->job->trains) {
        TRY(compare_one(trip, check, "loss", "loss", slack * LOSS_TOLERANCE, error));
        return compare_one(trip, check, "gradient_norm", "gradients' norm", GRADIENT_TOLERANCE,
                           error);
    }
    if (distance <= slack * OUTPUT_TOLERANCE)
        return ST_OK;
    return FAIL(error, ST_WRONG_RESULT,
                "%s does not compute the same: from the same weights and sample, its outputs "
                "differ from the native engine's by %.2g of their size",
                trip->adapter.name, distance);
}

static enum status build(struct trip *trip, enum status status, struct error *error)
{
    TRY(team_agree(trip->others, status, error));
    TRY(trip_ask(trip, json_pack("{s:s}", "do", "build"), "building the model", INFINITY, error));
    adopt_reply(trip);
    return ST_OK;
}

static enum status build_twin(struct trip *trip, struct error *error)
{
    json_t *native = json_object();
    record_set(json_at(trip->record, "framework"), "check",
               trip->job->trains ? json_pack("{s:O}", "native", native) : json_object());
    trip->progress->report(trip->progress, "working out the right answer", NAN, "");
    enum status status = hand_over_trial(trip->job, trip->folder, native, error);
    json_decref(native);
    if (status == ST_OK)
        status = hand_over_data(trip->job, trip->folder, &trip->work, error);
    TRY(build(trip, status, error));
    return team_agree(trip->others, compare(trip, error), error);
}

/* There is nothing to check it against, and only the framework knows what it holds and does. */
static enum status build_own_model(struct trip *trip, struct error *error)
{
    record_set(json_at(trip->record, "framework"), "check", json_null());
    TRY(build(trip, ST_OK, error));
    const json_t *reply = trip->adapter.reply;
    trip->work.flops =
        (struct batch_flops){number_at(reply, "forward_flops"), number_at(reply, "flops")};
    record_count(trip->record, "parameters", number_at(reply, "parameters"), "1");
    return ST_OK;
}

/* Starts the adapter and has it build the model, agree with the native engine and join the other
 * ranks. */
static enum status trip_begin(struct trip *trip, struct error *error)
{
    const struct job *job = trip->job;
    const int framework = job->config->framework;
    trip->others = job_others(job);
    trip->adapter = (struct adapter){framework_titles[framework], job->config->stall_seconds};
    trip->transport = (struct phrase){"none"};
    TRY(start(trip, error));
    TRY(team_agree(trip->others, trip_measure_ceiling(trip, error), error));
    TRY((job->is_users_own ? build_own_model : build_twin)(trip, error));
    if (job->trains && (trip->others || framework == FRAMEWORK_HOROVOD))
        TRY(connect_ranks(trip, error));
    TRY(trip_ask(trip, json_pack("{s:s}", "do", "prepare"), "preparing the steps", INFINITY,
                 error));
    adopt_reply(trip);
    return ST_OK;
}

static void trip_release(struct trip *trip)
{
    adapter_release(&trip->adapter);
    if (trip->folder)
        remove_tree(trip->folder);
    free(trip->folder);
}

static enum status take_trip(struct trip trip, struct error *error)
{
    enum status status = trip_begin(&trip, error);
    if (status == ST_OK)
        status = trip_time(&trip, error);
    /* Rank 0's adapter serves the others until they are done. */
    status = team_agree(trip.others, status, error);
    trip_release(&trip);
    return status;
}

enum status framework_train(const struct train_job *job, json_t *record, struct progress *progress,
                            struct error *error)
{
    return take_trip(
        (struct trip){&job->base, &job->policy, job->config->placement.network, record, progress},
        error);
}

enum status framework_infer(const struct infer_job *job, json_t *record, struct progress *progress,
                            struct error *error)
{
    return take_trip((struct trip){&job->base, &job->policy, NULL, record, progress}, error);
}
