#include "cli/commands.h"
#include "cli/runner.h"
#include "cli/suite.h"
#include "data/dataset.h"
#include "models/models.h"
#include "report/terminal.h"

#include <stdlib.h>
#include <string.h>

struct list_config {
    const char *suite;
    bool yaml;
};

static const struct option_def list_options[] = {
    {"suite", TEXT_AT(struct list_config, suite), .flags = OPTION_POSITIONAL},
    {"yaml", SWITCH_AT(struct list_config, yaml), .help = "print the suite as a file to edit"},
    {0},
};

static struct model_image input_of(const struct model *model)
{
    const int side = model->image_size;
    return model->task == TASK_DETECT
               ? (struct model_image){model->channels, canvas_height(side), canvas_width(side)}
               : (struct model_image){model->channels, side, side};
}

static json_t *describe_size(const struct model *model)
{
    struct store store = {0};
    struct graph graph;
    graph_init(&graph, &store, false);
    if (model->task == TASK_IMAGES) {
        const struct shape image =
            SHAPE(DT_F32, 1, model->channels, model->image_size, model->image_size);
        model->forward(graph_input(&graph, "input", image), &model->defaults);
    } else if (model->whole) {
        struct model_settings settings = model->defaults;
        settings.image = input_of(model);
        settings.most_objects = 1;
        /* Only training has all of the parameters. */
        model->whole(&graph, 1, FOR_TRAINING, &settings);
        graph_release(&graph);
        graph_init(&graph, &store, false);
        model->whole(&graph, 1, FOR_INFERENCE, &settings);
    } else {
        struct sequence_inputs in =
            add_sequence_inputs(&graph, model->task, 1, model->length, model->length);
        model->over_sequences(&in, &model->defaults);
    }
    json_t *entry =
        json_pack("{s:I, s:I, s:i, s:i}", "parameters", (json_int_t)store_parameter_count(&store),
                  "forward_flops", (json_int_t)graph_flops(&graph, PASS_FORWARD),
                  model->length ? "seq" : "image_size",
                  model->length ? model->length : model->image_size, "batch", model->batch);
    const struct model_image image = input_of(model);
    record_set(entry, "input",
               json_string((model->length ? format_phrase("%d", model->length)
                                          : format_phrase("%dx%d", image.height, image.width))
                               .text));
    graph_release(&graph);
    store_release(&store);
    return entry;
}

static json_t *describe_model(const struct model *model)
{
    json_t *entry = json_pack("{s:s, s:s}", "name", model->name, "summary", model->summary);
    json_object_update_new(entry, describe_size(model));
    if (model->tiny)
        record_set(entry, "tiny", describe_size(model->tiny));
    return entry;
}

static json_t *describe_datasets(void)
{
    json_t *list = json_pack("[{s:s, s:s, s:b}]", "name", "synthetic", "summary",
                             "One random batch, used at every step (the default)", "installed", 1);
    for (const struct known_dataset *known = known_datasets; known->name; known++) {
        char *folder = known_dataset_path(known, NULL);
        json_array_append_new(list, json_pack("{s:s, s:s, s:b}", "name", known->name, "summary",
                                              known->summary, "installed", folder != NULL));
        free(folder);
    }
    return list;
}

static json_t *describe_suites(void)
{
    json_t *list = json_array();
    for (const struct builtin_suite *builtin = builtin_suites; builtin->name; builtin++) {
        const struct suite_text text = {builtin->name, builtin->yaml, strlen(builtin->yaml)};
        struct suite suite;
        struct cases cases = {0};
        json_t *mistakes = json_object();
        suite_read(&suite,
                   &(struct suite_request){&text, false, &(struct settings){0}, runner_options},
                   &cases, mistakes);
        json_array_append_new(list, json_pack("{s:s, s:s, s:i, s:s}", "name", builtin->name,
                                              "summary", suite.summary.text, "cases", cases.count,
                                              "yaml", builtin->yaml));
        settings_release(&suite.for_runner);
        cases_release(&cases);
        json_decref(mistakes);
    }
    return list;
}

static json_t *describe_everything(void)
{
    json_t *record = record_new("list"), *all_models = json_array();
    for (const struct model *model = models; model->name; model++)
        json_array_append_new(all_models, describe_model(model));
    record_set(record, "models", all_models);
    record_set(record, "datasets", describe_datasets());
    record_set(record, "suites", describe_suites());
    return record;
}

static void print_model(const json_t *model)
{
    const json_t *tiny = json_at(model, "tiny");
    printf("  %-14s %10.0f %8s %8s %6s %5.0f  %s\n", text_at(model, "name"),
           number_at(model, "parameters"),
           tiny ? format_phrase("%.0f", number_at(tiny, "parameters")).text : "-",
           text_at(model, "input"), format_number(number_at(model, "forward_flops") / 1e9).text,
           number_at(model, "batch"), text_at(model, "summary"));
}

static void print_everything(const json_t *record)
{
    printf("%-16s %10s %8s %8s %6s %5s\n", "Models", "parameters", "if tiny", "input", "GFLOP",
           "batch");
    FOR_EACH (model, json_at(record, "models"))
        print_model(model);
    puts("\nDatasets");
    FOR_EACH (dataset, json_at(record, "datasets"))
        printf("  %-14s %s%s\n", text_at(dataset, "name"), text_at(dataset, "summary"),
               json_is_true(json_at(dataset, "installed")) ? "" : " (see --data-dir)");
    printf("  %-14s %s\n", "PATH",
           "Class folders, tar shards, TFRecords, any of the above, or a safetensors file");
    printf("  %-14s %s\n", "",
           "Plain or parallel text, LibriSpeech folders, a list of clips, or PASCAL VOC");
    puts("\nSuites");
    FOR_EACH (suite, json_at(record, "suites"))
        printf("  %-14s %s\n", text_at(suite, "name"), text_at(suite, "summary"));
}

static enum status print_suite(const char *name, struct error *error)
{
    struct suite_text text;
    TRY(suite_text_open(&text, name, error));
    fwrite(text.yaml, 1, text.size, stdout);
    suite_text_release(&text);
    return ST_OK;
}

static enum exit_code list_everything(const struct session *session)
{
    /* Merely looking at the list should not leave a folder behind. */
    const bool makes_record = session->output.json || settings_get(&session->settings, "out");
    struct error error;
    enum status status = makes_record ? session_prepare_output(session, &error) : ST_OK;
    json_t *record = describe_everything();
    if (status == ST_OK && !session->output.json)
        print_everything(record);
    if (status == ST_OK && makes_record)
        status = session_emit(session, record, session_stamp(session), &error);
    json_decref(record);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

static enum exit_code list(const struct session *session)
{
    struct list_config config;
    struct error error;
    enum status status = settings_apply(&session->settings, list_options, &config, &error);
    if (status == ST_OK && config.yaml && (!config.suite || session->output.json))
        status = FAIL(&error, ST_INVALID,
                      "--yaml prints one suite and no record, as in 'trainmark list quick --yaml'");
    if (status == ST_OK && config.yaml)
        status = print_suite(config.suite, &error);
    else if (status == ST_OK)
        return config.suite ? list_suite_cases(session, config.suite) : list_everything(session);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

const struct command list_command = {
    .name = "list",
    .arguments = "[SUITE]",
    .summary = "List the models, datasets and suites, or one suite's cases",
    .examples = "  trainmark list\n"
                "  trainmark list quick --yaml > mine.yaml\n",
    .options = (const struct option_def *const[]){list_options, output_options, NULL},
    .run = list,
};
