/*
 * Prepares each distinct call of some jobs that goes to cuDNN or cuBLASLt, with the real libraries
 * and no GPU, and takes it as far as it can go towards running.
 *
 *   plan_graphs first|every PRECISION < JOBS
 *
 * A job is a line such as "train resnet50 --batch 64". `first` stops at the first candidate that
 * takes a call, as a run without tuning does. Prints the libraries, and then a line of JSON for
 * each call. Exits 3 if a library is missing.
 */
#include "backend/cuda/cuda_backend.h"
#include "base/memory.h"
#include "cli/settings.h"
#include "deviceless.h"
#include "ops/ops.h"
#include "workloads/infer/infer_job.h"
#include "workloads/train/train_job.h"
#include "workloads/workload.h"

static struct device *device;
static bool tries_every;
static struct error error;
/* Kept to the end, as an engine keeps them. Each is the first that took its call. */
static struct seen_call {
    const struct op_def *op;
    struct call call;
    struct kernel kernel;
} * *seen;
static int seen_count;

static void must(enum status status)
{
    if (status != ST_OK)
        BUG("%s", error.text);
}

static void print(json_t *facts)
{
    char *line = json_line(facts);
    puts(line);
    fflush(stdout);
    free(line);
    json_decref(facts);
}

static bool is_new(const struct node *node)
{
    for (int i = 0; i < seen_count; i++)
        if (seen[i]->op == node->op && memcmp(&seen[i]->call, &node->call, sizeof node->call) == 0)
            return false;
    return true;
}

/* Nothing reads or writes at these addresses. */
static void run_on_nothing(const struct kernel *kernel)
{
    static _Alignas(BUFFER_ALIGNMENT) char places[MAX_INPUTS + MAX_OUTPUTS + 1][BUFFER_ALIGNMENT];
    struct operands operands = {.workspace = places[MAX_INPUTS + MAX_OUTPUTS]};
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        operands.in[slot] = has_input(kernel->call, slot) ? places[slot] : NULL;
    for (int slot = 0; slot < kernel->call->outputs; slot++)
        operands.out[slot] = places[MAX_INPUTS + slot];
    kernel->def->run(kernel, &operands);
}

static bool try_candidate(const struct kernel_def *def, struct seen_call *node, json_t *attempts)
{
    struct kernel kernel;
    deviceless_counts = (struct deviceless_counts){0};
    const bool takes = kernel_prepare(&kernel, def, device, node->op, &node->call);
    if (takes)
        run_on_nothing(&kernel);
    json_array_append_new(attempts,
                          json_pack("{s:s, s:b, s:I, s:i, s:i, s:i, s:o}", "name",
                                    takes ? kernel.name : def->name, "takes", takes, "workspace",
                                    (json_int_t)kernel.workspace_bytes, "plans",
                                    deviceless_counts.plans, "packs", deviceless_counts.packs,
                                    "products", deviceless_counts.products, "refusal",
                                    json_text(deviceless_counts.refusal.text)));
    if (node->kernel.def)
        kernel_release(&kernel);
    else
        node->kernel = kernel;
    if (device->backend->sync(device, &error) != ST_OK)
        must(error_prefix(&error, "%s for %s (%s)", def->name, node->op->name,
                          call_shapes(&node->call).text));
    return takes;
}

static void try_call(const char *job, const struct node *of_graph)
{
    struct seen_call *node = xcalloc(1, sizeof *node);
    *node = (struct seen_call){of_graph->op, of_graph->call};
    APPEND(seen, seen_count, node);
    json_t *attempts = json_array();
    for (const struct kernel_def *const *def = device->candidates; *def; def++)
        if ((*def)->op == node->op && strcmp((*def)->name, "trainmark") != 0 &&
            try_candidate(*def, node, attempts) && !tries_every)
            break;
    json_t *facts =
        json_pack("{s:s, s:s, s:s, s:s}", "job", job, "op", node->op->name, "call",
                  call_name(node->op, &node->call).text, "shapes", call_shapes(&node->call).text);
    if (node->op == &op_attention || node->op == &op_attention_grad) {
        const struct attention_attrs *attrs = ATTRS(attention_attrs, &node->call);
        record_set(facts, "attention",
                   json_pack("{s:b, s:b, s:b, s:b, s:I}", "causal", attrs->causal, "padding",
                             has_input(&node->call, ATTENTION_LENGTHS), "dropout",
                             attrs->dropout.probability > 0, "cross",
                             has_input(&node->call, ATTENTION_MEMORY), "queries",
                             (json_int_t)node->call.in[0].dim[1]));
    }
    record_set(facts, "attempts", attempts);
    if (json_array_size(attempts))
        print(facts);
    else
        json_decref(facts);
}

/* With the graphs that test the model, which synthetic data would leave out. */
static void try_job(const char *line, struct job *job)
{
    struct engine engine;
    if (!job->trains)
        job->plan_kinds |= job_testing_kinds(job);
    must(job_build(job, job->batch, &engine, &error));
    for (int p = 0; p < engine.plan_count; p++)
        for (int i = 0; i < engine.plans[p]->graph.node_count; i++)
            if (is_new(engine.plans[p]->graph.nodes[i]))
                try_call(line, engine.plans[p]->graph.nodes[i]);
    engine_release(&engine);
    job_release(job);
}

static void try_line(const char *line, const char *precision)
{
    char *text = xformat("%s --device cuda --precision %s", line, precision), **words = NULL;
    char *rest = text;
    const bool trains = strcmp(strsep(&rest, " "), "train") == 0;
    int count = 0;
    while (rest)
        APPEND(words, count, strsep(&rest, " "));
    const struct option_def *const tables[] = {trains ? train_options : infer_options, NULL};
    struct settings settings = {0};
    json_t *record = record_new(text);
    must(settings_read_arguments(&settings, tables, count, words, &error));
    if (trains) {
        struct train_config config = {0};
        struct train_job job;
        must(settings_apply(&settings, *tables, &config, &error));
        must(train_job_init(&job, &config, NULL, record, NULL, &error));
        try_job(line, &job.base);
    } else {
        struct infer_config config = {0};
        struct infer_job job;
        must(settings_apply(&settings, *tables, &config, &error));
        must(infer_job_init(&job, &config, NULL, record, NULL, &error));
        try_job(line, &job.base);
    }
    json_decref(record);
    settings_release(&settings);
    free(words);
    free(text);
}

int main(int count, char **words)
{
    struct device_settings settings = {.threads = 1};
    while (count == 3 && precision_names[settings.precision] &&
           strcmp(precision_names[settings.precision], words[2]) != 0)
        settings.precision++;
    if (count != 3 || !precision_names[settings.precision])
        return 2;
    tries_every = strcmp(words[1], "every") == 0;
    if (deviceless_start(&error) != ST_OK) {
        fprintf(stderr, "%s\n", error.text);
        return 3;
    }
    must(cuda_backend.open(&settings, &device, &error));
    print(cuda_describe_libraries());
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = 0;
        try_line(line, words[2]);
    }
    for (int i = 0; i < seen_count; i++) {
        kernel_release(&seen[i]->kernel);
        free(seen[i]);
    }
    free(seen);
    cuda_backend.close(device);
    return 0;
}
