#include "base/clock.h"
#include "base/interruption.h"
#include "cli/commands.h"
#include "report/terminal.h"
#include "serve/server.h"

struct serve_config {
    struct job_config job;
    struct batching batching;
    const char *address;
    int64_t port;
    double patience;
};

#define S struct serve_config

static const struct option_def serve_options[] = {
    MODEL_OPTION(S),
    {"port", "N", "8000", INT_AT(S, port), .max = 65535, .help = "with 0, any that is free"},
    {"listen", "ADDRESS", "127.0.0.1", TEXT_AT(S, address),
     .help = "0.0.0.0 lets other hosts in, with no password and no encryption"},
    MAX_BATCH_OPTION(S),
    QUEUE_OPTIONS(S),
    {"client-timeout", "TIME", "30", REAL_AT(S, patience), .min = 0.01, .max = 3600,
     .flags = OPTION_SECONDS,
     .help = "close a connection that is idle, or has not sent its whole request, after this long"},
    SHAPE_OPTIONS(S),
    WEIGHT_OPTIONS(S),
    NATIVE_OPTIONS(S),
    {0},
};

static enum status start_and_serve(const struct session *session, struct server *server,
                                   json_t *record, struct error *error)
{
    const char *name = server->served->job.model->name;
    TRY(served_start(server->served, record, error));
    if (interruption_requested())
        return FAIL(error, ST_INTERRUPTED, "interrupted before the model was ready");
    if (!server->served->config.weights)
        record_warn(record, "The weights are random, so the answers mean nothing. See --weights.");
    print_sentences(stderr, "warning: ", json_at(record, "warnings"));
    server_admit(server);
    print_line(session->text, "Serving %s at %s until Ctrl-C or SIGTERM. To load it:", name,
               server->url.text);
    print_line(session->text, "  trainmark infer %s --url %s --p99 100ms", name, server->url.text);
    const double start = clock_seconds();
    const enum status status = server_run(server, error);
    record_metric(record, "duration", clock_seconds() - start, "s");
    return status == ST_OK ? served_finish(server->served, record, error) : status;
}

static enum status serve_and_record(const struct session *session, struct served *served,
                                    const struct server_settings *settings, json_t *record,
                                    struct error *error)
{
    struct server server;
    struct error saving;
    TRY(served_open(served, record, error));
    interruption_watch();
    if (server_open(&server, served, settings, error) != ST_OK ||
        session_prepare_output(session, error) != ST_OK) {
        server_close(&server);
        return error->status;
    }
    json_t *stamp = session_stamp(session);
    const enum status status = start_and_serve(session, &server, record, error);
    server_close(&server);
    record_set(record, "url", json_string(server.url.text));
    record_unknown(record, "throughput", "samples/s", "the clients set the pace");
    counters_record(&server.counters, record);
    if (status != ST_OK)
        record_fail(record, error);
    print_line(session->text, "Served %.0f requests, and turned away %.0f.",
               record_value(record, "served_requests"), record_value(record, "failed_requests"));
    if (session_emit(session, record, stamp, &saving) == ST_OK || status != ST_OK)
        return status;
    *error = saving;
    return saving.status;
}

static enum exit_code serve(const struct session *session)
{
    struct serve_config config = {0};
    struct error error;
    if (settings_apply(&session->settings, serve_options, &config, &error) != ST_OK)
        return exit_with(&error);
    if (!config.job.model)
        return exit_with(
            &(struct error){ST_INVALID, "serve needs a model, as in 'trainmark serve resnet50'"});
    const struct server_settings settings = {config.address, (int)config.port, config.patience,
                                             batching_resolve(config.batching, config.job.batch)};
    struct served served;
    json_t *record = record_new("serve");
    batching_record(&settings.batching, record);
    enum status status = served_init(
        &served, &(struct served_request){&config.job, settings.batching.max_batch, true}, record,
        silent_progress(), &error);
    if (status == ST_OK)
        status = serve_and_record(session, &served, &settings, record, &error);
    served_release(&served);
    json_decref(record);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

const struct command serve_command = {
    .name = "serve",
    .arguments = "MODEL",
    .summary = "Answer requests of the Open Inference Protocol, in dynamic batches",
    .examples = "  trainmark serve resnet50 --weights model.safetensors --port 8000\n"
                "  trainmark serve bert-base --seq 64 --max-batch 32 --max-wait 2ms\n",
    .options = (const struct option_def *const[]){serve_options, output_options, NULL},
    .run = serve,
    .takes_no_lists = true,
};
