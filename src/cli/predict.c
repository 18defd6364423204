#include "analysis/predict/predict.h"
#include "cli/cases.h"
#include "cli/commands.h"
#include "record/reading.h"
#include "report/answers.h"
#include "report/terminal.h"

#define S struct predict_config
#define SWEEP .flags = OPTION_SWEEP
#define RATE .flags = OPTION_SWEEP | OPTION_RATE

static const struct option_def predict_options[] = {
    {"model", TEXT_AT(S, train.job.model), .flags = OPTION_SWEEP | OPTION_POSITIONAL},
    {"ranks", "N", INT_AT(S, train.placement.ranks), .min = 1, .max = MAX_RANKS, SWEEP,
     .help = "predict for so many (default: --nodes 2,8,64)"},
    {"nodes", "N", INT_AT(S, train.placement.nodes), .min = 1, .max = MAX_HOSTS, SWEEP,
     .help = "or for so many full nodes"},
    {"ranks-per-node", "N", INT_AT(S, train.placement.ranks_per_node), .min = 1, .max = 4096, SWEEP,
     .help = "default: as in the record, or 1"},
    {"from", "DIR", TEXT_AT(S, from),
     .help = "the records to go by (default: those in --out, unless a throughput is given)"},
    {"throughput", "PER_S", REAL_AT(S, throughput), .min = 1e-6, .max = 1e12,
     .help = "or the samples/s of one rank"},
    {"node-throughput", "PER_S", REAL_AT(S, node_throughput), .min = 1e-6, .max = 1e12,
     .help = "and, if it is known, that of one full node"},
    {"link", "RATE", REAL_AT(S, link), RATE,
     .help = "all that one node can send, as in 25Gbit or 8x200Gbit (default: as measured)"},
    {"measured-link", "RATE", REAL_AT(S, measured_link), .flags = OPTION_RATE,
     .help =
         "the nominal rate of the records' link, so that --link falls as far short as that did"},
    {"network", "NAME", TEXT_AT(S, train.placement.network), SWEEP,
     .help = "tcp, or ib for InfiniBand and RoCE"},
    {"local-link", "RATE", REAL_AT(S, local_link), RATE,
     .help = "the all-reduce's bus bandwidth within a node, as in 230GB/s"},
    {"bus", "RATE", REAL_AT(S, bus), RATE, .help = "from the host to each GPU, as in 12GB/s"},
    {"transfer", "TYPE", CHOICE_AT(S, train.job.feed.transfer), .choices = transfer_names, SWEEP,
     .help = "what crosses that bus (default float32)"},
    {"storage", "RATE", REAL_AT(S, storage), RATE,
     .help = "what the storage gives all ranks together"},
    {"sample-size", "BYTES", INT_AT(S, sample_bytes), .min = 1, .max = 1e12, .flags = OPTION_BYTES,
     .help = "of a stored sample (default: as 'data speed' measured, or ImageNet's)"},
    {"samples", "N", INT_AT(S, samples), .min = 1, .max = 1e15,
     .help = "in an epoch (default: ImageNet's, for its models)"},
    {"price", "X", REAL_AT(S, price), .min = 1e-12, .max = 1e18,
     .help = "what one node costs for an hour, for the cost of an epoch"},
    {"bucket-size", "BYTES", TEXT_AT(S, train.bucket_size), SWEEP,
     .help = "gradients that are all-reduced together (default 8MiB)"},
    {"compress", "TYPE", CHOICE_AT(S, train.compression), .choices = compression_names, SWEEP,
     .help = "send gradients in 16 bits"},
    {"overlap", "WORD", CHOICE_AT(S, train.overlap), .choices = overlap_names, SWEEP,
     .help = "all-reduce while backward goes on, as by default"},
    {"accumulate", "N", INT_AT(S, train.accumulation), .min = 1, .max = 1 << 16, SWEEP,
     .help = "batches that are summed in each step"},
    {"global-batch", "N", INT_AT(S, train.global_batch), .min = 1, .max = 0x1p40, SWEEP,
     .help = "divide so many samples among the ranks: strong scaling"},
    {"batch", "N", INT_AT(S, train.job.batch), .min = 1, .max = 1 << 24, SWEEP,
     .help = "of each rank, in the throughput or the record"},
    {"seq", "N", INT_AT(S, train.job.sequence), .min = 1, .max = 1 << 24, SWEEP,
     .help = "likewise"},
    {"image-size", "N", INT_AT(S, train.job.image_size), .min = 1, .max = 1 << 14, SWEEP,
     .help = "likewise"},
    {"classes", "N", INT_AT(S, train.job.classes), .min = 1, .max = MAX_CLASSES, SWEEP,
     .help = "likewise"},
    {"size", "NAME", "full", CHOICE_AT(S, train.job.size), .choices = size_names, SWEEP,
     .help = "likewise"},
    {"precision", "TYPE", CHOICE_AT(S, train.job.device.precision), .choices = precision_names,
     SWEEP, .help = "take only records in this one"},
    {0},
};

/* Only for its sweeps: nothing is timed. */
static const struct workload sweeps = {"predict", predict_options, sizeof(struct predict_config)};

static enum status read_groups(const struct session *session, struct stored_records *stored,
                               struct run_groups *groups, struct error *error)
{
    const char *from = settings_get(&session->settings, "from");
    const bool has_figures = settings_get(&session->settings, "throughput") ||
                             settings_get(&session->settings, "node-throughput");
    if (from || (!has_figures && is_folder(session->output.out)))
        TRY(records_read(stored, from ? from : session->output.out, error));
    print_sentences(stderr, "warning: ", stored->passed_over);
    json_t *measured = json_array();
    FOR_EACH (record, stored->all)
        if (!is_estimate(record))
            json_array_append(measured, record);
    groups_init(groups, measured, true);
    json_decref(measured);
    return ST_OK;
}

static enum status predict_all(const struct session *session, const struct cases *cases,
                               const struct run_groups *groups, json_t *records,
                               struct error *error)
{
    for (const struct bench_case *next = cases->all; next < cases->all + cases->count; next++) {
        struct predict_config config = {0};
        options_set_defaults(train_options, &config.train);
        TRY(settings_apply(&next->settings, predict_options, &config, error));
        json_array_append_new(records, record_new("predict"));
        TRY(predict(&config, groups, json_array_get(records, json_array_size(records) - 1), error));
    }
    TRY(session_prepare_output(session, error));
    FOR_EACH (record, records) {
        json_t *stamp = session_stamp(session);
        record_set(stamp, "case_command", case_command(&cases->all[record_index]));
        TRY(session_emit(session, record, stamp, error));
    }
    print_predictions(session->text, records);
    return ST_OK;
}

static enum exit_code predict_sweep(const struct session *session)
{
    struct stored_records stored = {0};
    struct run_groups groups = {0};
    struct settings settings = {0};
    struct cases cases = {0};
    struct error error;
    if (!settings_get(&session->settings, "model"))
        return exit_with(&(struct error){
            ST_INVALID,
            "predict needs a model, as in 'trainmark predict resnet50 --ranks 64 --link 25Gbit'"});
    settings_overlay(&settings, &session->settings, predict_options);
    if (!settings_get(&settings, "ranks") && !settings_get(&settings, "nodes"))
        settings_put(&settings, option_find(predict_options, "nodes"), "2,8,64");
    json_t *records = json_array();
    enum status status = cases_add_sweep(&cases, &sweeps, &settings, "", &error);
    if (status == ST_OK)
        status = read_groups(session, &stored, &groups, &error);
    if (status == ST_OK)
        status = predict_all(session, &cases, &groups, records, &error);
    json_decref(records);
    groups_release(&groups);
    records_release(&stored);
    cases_release(&cases);
    settings_release(&settings);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

const struct command predict_command = {
    .name = "predict",
    .arguments = "MODEL",
    .summary = "Predict training on more ranks, or with another link, bus or storage",
    .examples =
        "  trainmark predict resnet50 --nodes 4,16,64 --link 25Gbit,100Gbit --network ib\n"
        "  trainmark predict bert-large --batch 32 --throughput 210 --node-throughput 1600 \\\n"
        "      --ranks-per-node 8 --ranks 512 --link 8x200Gbit --network ib\n",
    .options = (const struct option_def *const[]){predict_options, output_options, NULL},
    .run = predict_sweep,
};
