/* tf_cnn_benchmarks. Under Horovod every rank prints: steps with its own rate, and a total of all.
 */
#include "import/log.h"

struct tf_run {
    json_t *record;
    double global_batch, total, running, error, steps;
    bool has_lost_loss;
    struct phrase failure;
};

static bool recognises(const char *line)
{
    return strstr(line, "SingleSess:") || strstr(line, "total images/sec:") ||
           (strstr(line, "images/sec:") && strstr(line, "jitter"));
}

static void finish(struct tf_run *run)
{
    json_t *record = run->record;
    if (!record)
        return;
    const double ranks = run->global_batch / number_at(record, "config.batch");
    const bool is_by_rank = json_at(record, "config.horovod");
    const double rate = run->total > 0 ? run->total : run->running * (is_by_rank ? ranks : 1),
                 factor = run->error > 0 ? exp(1.96 * run->error / run->running) : NAN;
    set_count(record, "ranks", ranks);
    json_object_del(json_at(record, "config"), "horovod");
    record_unknown(record, "throughput", "samples/s", "the log does not have it");
    if (rate > 0) {
        record_interval(record, "throughput", rate, rate / factor, rate * factor, "samples/s");
        record_count(record, "timed_steps", fmax(run->steps, 0), "1");
    }
    if (run->has_lost_loss)
        FAIL_IMPORT(record, ST_WRONG_RESULT, "the loss is not finite");
    else if (*run->failure.text && isnan(run->total))
        FAIL_IMPORT(record, ST_CRASHED, "the benchmark failed: %s", run->failure.text);
    else if (!(rate > 0))
        FAIL_IMPORT(record, ST_CRASHED, "the log ends before its first result");
    else if (isnan(run->total))
        record_warn(record, "The log is cut short after %.0f steps, and this is their mean.",
                    run->steps);
}

/* "10<tab>images/sec: 432.5 +/- 0.3 (jitter = 0.7)<tab>7.863" */
static void read_step(struct tf_run *run, const char *line)
{
    const char *rate = strstr(line, "images/sec:"), *step = rate,
               *loss = text_after(text_after(rate, "jitter"), ")");
    if (!loss)
        return;
    while (step > line && strchr(" \t", step[-1]))
        step--;
    while (step > line && strchr("0123456789", step[-1]))
        step--;
    run->steps = strtod(step, NULL);
    run->running = number_after(rate, ":");
    run->error = number_after(rate, "+/-");
    run->has_lost_loss |= !isfinite(strtod(loss, NULL));
}

static void read_setting(struct tf_run *run, const char *line)
{
    const char *mode = text_after(line, "Mode:"), *data = text_after(line, "Dataset:"),
               *devices = text_after(line, "Devices:"), *each = strstr(line, " per device");
    if (mode && !strcasestr(mode, "train"))
        record_set(run->record, "command", json_string("infer"));
    if (data)
        record_set_config(run->record, "data",
                          json_text(strstr(data, "synthetic") ? "synthetic" : data));
    if (devices && *devices == '[')
        record_set_config(run->record, "device",
                          json_string(strcasestr(devices, "gpu") ? "cuda" : "cpu"));
    if (strstr(line, "Variables:") && strstr(line, "horovod"))
        record_set_config(run->record, "horovod", json_true());
    if (strstr(line, " global"))
        run->global_batch = fmax(run->global_batch, number_after(line, "Batch size:"));
    while (each && each > line && strchr("0123456789.", each[-1]))
        each--;
    if (each)
        set_count(run->record, "batch", strtod(each, NULL));
}

static enum status read_runs(struct tool_log *log, struct error *error)
{
    (void)error;
    struct tf_run run = {0};
    struct phrase gpu = {""};
    while (log_next_line(log)) {
        const char *line = log->line, *model = text_after(line, "Model:"),
                   *name = text_after(text_after(line, "device:"), "name:");
        if (name && strchr(name, ','))
            gpu = format_phrase("%.*s", (int)MIN(strcspn(name, ","), 100), name);
        if (run.record ? model && (run.running > 0 || run.total > 0) : model || recognises(line)) {
            finish(&run);
            run = (struct tf_run){log_add_record(log, "train"), NAN, NAN, NAN, NAN, NAN};
            set_model(run.record, model && log->is_whole ? first_word(model).text : "");
            record_set_config(run.record, "framework", json_string("tensorflow"));
        }
        run.failure = python_error(line, run.failure);
        if (!run.record || !log->is_whole)
            continue;
        if (*gpu.text)
            record_set_config(run.record, "gpu", json_text(gpu.text));
        read_setting(&run, line);
        read_step(&run, line);
        run.total = fmin(run.total, number_after(line, "total images/sec:"));
    }
    finish(&run);
    return ST_OK;
}

const struct log_format tf_cnn_format = {"tf_cnn_benchmarks", "tf_cnn_benchmarks", recognises,
                                         read_runs};
