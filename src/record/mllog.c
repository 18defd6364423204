/* A run towards a target, in the lines that MLPerf's tools read. No submission_* key is written,
 * since the run follows none of its rules. */
#include "record/mllog.h"

#include "base/file.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

struct log {
    FILE *stream;
    double start; /* of the run, in seconds since 1970 */
};

/* Takes over `value` and `metadata`, which may be NULL. */
static void write_event(const struct log *log, double seconds, const char *type, const char *key,
                        json_t *value, json_t *metadata)
{
    json_t *event =
        json_pack("{s:s, s:I, s:s, s:s, s:o?, s:{s:s, s:i}}", "namespace", "", "time_ms",
                  (json_int_t)llround(1e3 * (log->start + seconds)), "event_type", type, "key", key,
                  "value", value, "metadata", "file", "trainmark", "lineno", 0);
    if (metadata)
        json_object_update_new(json_at(event, "metadata"), metadata);
    char *text = json_dumps(event, JSON_REAL_PRECISION(10));
    fprintf(log->stream, MLLOG_MARK "%s\n", text);
    free(text);
    json_decref(event);
}

static void write_fact(const struct log *log, const char *key, json_t *value)
{
    write_event(log, 0, "POINT_IN_TIME", key, value, NULL);
}

enum status mllog_write(const char *path, const struct logged_run *run, struct error *error)
{
    const json_t *config = json_at(run->record, "config"), *series = json_at(run->record, "series");
    const char *metric = qualities[run->goal].metric;
    const double reached = record_value(run->record, "time_to_target");
    struct atomic_file file;
    struct timespec now;
    TRY(atomic_file_open(&file, path, error));
    clock_gettime(CLOCK_REALTIME, &now);
    const struct log log = {file.stream,
                            (double)now.tv_sec + 1e-9 * (double)now.tv_nsec - run->started_ago};
    fputs("# Written by trainmark in the format of MLPerf's logs. This is not an MLPerf result.\n",
          log.stream);
    write_event(&log, -record_value(run->record, "startup"), "INTERVAL_START", "init_start", NULL,
                NULL);
    write_fact(&log, "trainmark_model", json_incref(json_at(config, "model")));
    write_fact(&log, "trainmark_quality", json_string(metric));
    write_fact(&log, "seed", json_incref(json_at(config, "seed")));
    write_fact(&log, "global_batch_size", json_integer((json_int_t)run->global_batch));
    write_fact(&log, "train_samples",
               json_integer((json_int_t)(run->global_batch * run->steps_per_epoch)));
    write_fact(&log, "opt_name", json_incref(json_at(config, "optimizer")));
    write_fact(&log, "opt_base_learning_rate", json_incref(json_at(config, "lr")));
    write_event(&log, 0, "INTERVAL_END", "init_stop", NULL, NULL);
    write_event(&log, 0, "INTERVAL_START", "run_start", NULL, NULL);
    double seconds = 0;
    FOR_EACH (value, json_at(series, metric)) {
        const json_t *steps = json_at(series, format_phrase("%s_step", metric).text),
                     *times = json_at(series, format_phrase("%s_seconds", metric).text);
        if (json_number_value(json_array_get(times, value_index)) > reached)
            break;
        seconds = json_number_value(json_array_get(times, value_index));
        write_event(&log, seconds, "POINT_IN_TIME", "eval_accuracy", json_incref(value),
                    json_pack("{s:f}", "epoch_num",
                              json_number_value(json_array_get(steps, value_index)) /
                                  run->steps_per_epoch));
    }
    write_event(&log, seconds, "INTERVAL_END", "run_stop", NULL,
                json_pack("{s:s}", "status", isnan(reached) ? "aborted" : "success"));
    return atomic_file_commit(&file, error);
}
