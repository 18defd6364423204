#include "import/import.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/words.h"
#include "cli/commands.h"
#include "report/imports.h"
#include "report/terminal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FILES_NAMED = 100 };

struct import_config {
    struct import_hints hints;
    const char *files;
};

#define S struct import_config

static const struct option_def import_options[] = {
    {"files", TEXT_AT(S, files), .flags = OPTION_POSITIONAL | OPTION_MANY},
    {"host", "NAME", TEXT_AT(S, hints.host),
     .help = "the machine (default: as in the log, or the file's name)"},
    {"gpu", "NAME", TEXT_AT(S, hints.gpu),
     .help = "this and the next six fill in what a log does not say"},
    {"model", "NAME", TEXT_AT(S, hints.model),
     .help = "with --batch, it gives a trace a throughput"},
    {"batch", "N", INT_AT(S, hints.batch), .min = 1, .max = 1 << 30, .help = "of one rank"},
    {"ranks", "N", INT_AT(S, hints.ranks), .min = 1, .max = 1 << 20, .help = "in all"},
    {"nodes", "N", INT_AT(S, hints.nodes), .min = 1, .max = 1 << 16,
     .help = "that the ranks were on; predict assumes one"},
    {"precision", "TYPE", TEXT_AT(S, hints.precision), .help = "as in fp16"},
    {"task", "NAME", CHOICE_AT(S, hints.task), .choices = import_task_names,
     .help = "what was done with the model"},
    {0},
};

/* What every record's stamp starts from. Were each to name all of very many files, the records
 * would grow with the square of their number, so then each names only its own. */
static json_t *shared_stamp(const struct session *session, const struct words *paths)
{
    json_t *stamp = session_stamp(session), *others = json_array();
    int next = 0;
    FOR_EACH (word, json_at(stamp, "command_line")) {
        if (next < paths->count && strcmp(session->command_line[word_index], paths->all[next]) == 0)
            next++;
        else
            json_array_append(others, word);
    }
    if (paths->count > MOST_FILES_NAMED)
        json_object_set(stamp, "command_line", others);
    json_decref(others);
    return stamp;
}

/* The id is from what it holds, so that a log that is imported twice does not count as two runs. */
static json_t *stamp_of(const json_t *shared, const struct words *paths, const json_t *record)
{
    json_t *stamp = json_deep_copy(shared),
           *content = json_pack("[OOOOO]", json_at(record, "config"), json_at(record, "metrics"),
                                json_at(record, "series"), json_at(record, "system"),
                                json_at(stamp, "label"));
    if (paths->count > MOST_FILES_NAMED)
        json_array_insert(json_at(stamp, "command_line"), 2, json_at(record, "source"));
    char *text = json_dumps(content, JSON_SORT_KEYS);
    const struct phrase id = format_phrase("%016" PRIx64, random_key(0, text));
    json_object_update(stamp, json_at(record, "run"));
    record_set(stamp, "id", json_string(id.text));
    free(text);
    json_decref(content);
    return stamp;
}

static enum status import_files(struct import_hints hints, const struct words *paths,
                                json_t *records, struct error *error)
{
    json_t *by_name = json_object();
    for (int i = 0; i < paths->count; i++)
        json_add(json_row(by_name, basename(paths->all[i])), "files", 1);
    enum status status = ST_OK;
    for (int i = 0; status == ST_OK && i < paths->count; i++) {
        hints.shares_its_name = number_at(json_row(by_name, basename(paths->all[i])), "files") > 1;
        status = import_file(paths->all[i], &hints, records, error);
    }
    json_decref(by_name);
    return status;
}

static enum status emit_all(const struct session *session, const struct words *paths,
                            const json_t *records, struct error *error)
{
    json_t *shared = shared_stamp(session, paths);
    enum status status = session_prepare_output(session, error);
    FOR_EACH (record, status == ST_OK ? records : NULL)
        status = session_emit(session, record, stamp_of(shared, paths, record), error);
    json_decref(shared);
    return status;
}

static enum status import_all(const struct session *session, json_t *records, struct error *error)
{
    struct import_config config = {0};
    struct words paths = {0};
    TRY(settings_apply(&session->settings, import_options, &config, error));
    if (!config.files)
        return FAIL(error, ST_INVALID,
                    "import needs a file, as in 'trainmark import all_reduce.log'");
    char *files = xstrdup(config.files), *rest = files;
    for (const char *path; (path = strsep(&rest, "\n"));)
        words_add(&paths, "%s", path);
    free(files);
    enum status status = import_files(config.hints, &paths, records, error);
    if (status == ST_OK)
        status = emit_all(session, &paths, records, error);
    words_release(&paths);
    TRY(status);
    print_imports(session->text, records);
    print_line(session->text, "%zu record%s in %s.      Next: trainmark report %s",
               json_array_size(records), json_array_size(records) == 1 ? "" : "s",
               session->output.out, session->output.out);
    return ST_OK;
}

static enum exit_code import(const struct session *session)
{
    struct error error;
    json_t *records = json_array();
    enum exit_code code =
        import_all(session, records, &error) == ST_OK ? EXIT_OK : exit_with(&error);
    FOR_EACH (record, records)
        code = code == EXIT_OK && !record_ok(record) ? EXIT_FAILED : code;
    json_decref(records);
    return code;
}

const struct command import_command = {
    .name = "import",
    .arguments = "FILE...",
    .summary = "Turn other tools' logs into records",
    .examples =
        "  trainmark import all_reduce.log fio/*.json --out offer-b\n"
        "  trainmark import trace.json.gz --model resnet50 --batch 64\n\n"
        "It reads nccl-tests, Horovod's synthetic benchmark, tf_cnn_benchmarks, MLPerf's logs,\n"
        "MIGPerf's CSV, fio's JSON, nvbandwidth, and traces of PyTorch's profiler or Horovod.\n",
    .options = (const struct option_def *const[]){import_options, output_options, NULL},
    .run = import,
};
