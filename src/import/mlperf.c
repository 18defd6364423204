/* Logs in MLPerf's format: a mark, and then an event in JSON. */
#include "import/log.h"
#include "record/mllog.h"

struct mlperf_run {
    json_t *record, *facts; /* the first value of each key */
    double start, stop, quality;
    double epoch, epoch_start; /* of the latest that began */
    bool is_success, skips_epochs;
    long broken_lines;
};

static bool recognises(const char *line)
{
    return strstr(line, MLLOG_MARK) != NULL;
}

static void read_epoch(struct mlperf_run *run, bool starts, double number, double time)
{
    if (starts && number != run->epoch) {
        /* Some benchmarks count samples here, or parts of an epoch. */
        run->skips_epochs |= !isnan(run->epoch) && number != run->epoch + 1;
        run->epoch = number;
        run->epoch_start = time;
    } else if (!starts && number == run->epoch && time > run->epoch_start) {
        if (json_array_size(json_at(run->record, "series.epoch_seconds")) < MOST_LOGGED_VALUES)
            record_append(run->record, "epoch_seconds", time - run->epoch_start);
        run->epoch_start = NAN;
    }
}

static void read_event(struct mlperf_run *run, const json_t *event)
{
    static const char kept[] = " submission_benchmark submission_platform trainmark_model "
                               "trainmark_quality global_batch_size "
                               "d_batch_size gradient_accumulation_steps train_samples ";
    const char *key = text_at(event, "key");
    const double time = 1e-3 * number_at(event, "time_ms");
    if (strcmp(key, "run_start") == 0) {
        run->start = fmin(run->start, time);
    } else if (strcmp(key, "run_stop") == 0 && isnan(run->stop)) {
        run->stop = time;
        run->is_success = strcmp(text_at(event, "metadata.status"), "success") == 0;
    } else if (strcmp(key, "epoch_start") == 0 || strcmp(key, "epoch_stop") == 0) {
        read_epoch(run, ends_with(key, "start"), number_at(event, "metadata.epoch_num"), time);
    } else if (strcmp(key, "eval_accuracy") == 0) {
        run->quality = number_at(event, "value");
    } else if (strstr(kept, format_phrase(" %s ", key).text) && !json_object_get(run->facts, key)) {
        json_object_set(run->facts, key, json_at(event, "value"));
    }
}

/* Without the first epoch, which warms up. The last may end early, at the target. */
static void record_throughput(struct mlperf_run *run)
{
    const json_t *epochs = json_at(run->record, "series.epoch_seconds");
    const double samples = number_at(run->facts, "train_samples");
    FOR_EACH (seconds, epochs)
        if (seconds_index && seconds_index + 1 < json_array_size(epochs) && samples > 0 &&
            !run->skips_epochs)
            record_append(run->record, "throughput", samples / json_number_value(seconds));
    record_unknown(run->record, "throughput", "samples/s",
                   "the log times fewer than three whole epochs");
    record_mean_of(run->record, "throughput", "throughput", "samples/s");
}

static void finish(struct mlperf_run *run)
{
    json_t *record = run->record;
    if (!record)
        return;
    const json_t *facts = run->facts;
    const char *benchmark = text_at(facts, "submission_benchmark");
    const double batch = number_at(facts, "d_batch_size"),
                 global = number_at(facts, "global_batch_size");
    set_model(record, strcmp(benchmark, "bert") == 0 ? "bert-large"
                      : *benchmark                   ? first_word(benchmark).text
                                                     : text_at(facts, "trainmark_model"));
    set_started(record, run->start);
    set_count(record, "global_batch", global);
    if (fmax(number_at(facts, "gradient_accumulation_steps"), 1) == 1 && fmod(global, batch) == 0) {
        set_count(record, "batch", batch);
        set_count(record, "ranks", global / batch);
    }
    if (*text_at(facts, "submission_platform"))
        record_set(json_at(record, "system"), "platform",
                   json_text(text_at(facts, "submission_platform")));
    record_throughput(run);
    const bool is_accuracy = strcmp(benchmark, "resnet") == 0 ||
                             strcmp(text_at(facts, "trainmark_quality"), "accuracy") == 0;
    if (!isnan(run->quality))
        record_metric(record, is_accuracy ? "accuracy" : "quality", run->quality, "1");
    if (run->is_success && run->stop >= run->start)
        record_metric(record, "time_to_target", run->stop - run->start, "s");
    if (run->broken_lines)
        record_warn(record, "%ld events were damaged, and are lost.", run->broken_lines);
    if (!isnan(run->stop) && !run->is_success)
        FAIL_IMPORT(record, ST_MISSED_TARGET, "the run stopped short of its target");
    else if (isnan(run->stop) && !json_at(record, "series.epoch_seconds") && isnan(run->quality))
        FAIL_IMPORT(record, ST_CRASHED, "the log ends before its first result");
    else if (isnan(run->stop - run->start))
        record_warn(record, "The log is cut short, so its time to the target is lost.");
    json_decref(run->facts);
}

static bool begins_run(const char *key)
{
    return strstr(" cache_clear init_start run_start submission_benchmark ",
                  format_phrase(" %s ", key).text);
}

static enum status read_runs(struct tool_log *log, struct error *error)
{
    (void)error;
    struct mlperf_run run = {0};
    while (log_next_line(log)) {
        /* The lines of several ranks can run together. */
        for (const char *text = log->line; (text = text_after(text, MLLOG_MARK));) {
            json_t *event = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
            if (!run.record || (!isnan(run.stop) && begins_run(text_at(event, "key")))) {
                finish(&run);
                run = (struct mlperf_run){
                    log_add_record(log, "train"), json_object(), NAN, NAN, NAN, NAN, NAN};
            }
            run.broken_lines += !event;
            read_event(&run, event);
            json_decref(event);
        }
    }
    finish(&run);
    return ST_OK;
}

const struct log_format mlperf_format = {"mllog", "MLPerf's logs", recognises, read_runs};
