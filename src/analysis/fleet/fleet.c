#include "analysis/fleet/fleet.h"

#include "base/memory.h"
#include "base/statistics.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool is_of_one_node(const json_t *record)
{
    return !(number_at(record, "config.nodes") > 1);
}

const char *place_of(const json_t *record)
{
    return is_of_one_node(record)            ? text_at(record, "system.host")
           : json_at(record, "config.hosts") ? text_at(record, "config.hosts")
                                             : "all nodes";
}

json_t *fleet_note(const struct fleet *fleet, const char *list, const char *kind, const char *host,
                   const json_t *source, const char *format, ...)
{
    char text[600];
    FORMAT_INTO(text, format);
    json_t *note = json_pack("{s:s, s:o, s:o}", "kind", kind, "host", json_text(host), "text",
                             json_text(text));
    json_object_set(note, "gpu", json_at(source, "config.gpu_number"));
    if (json_at(source, "run.case_command") && !record_is_imported(source)) {
        json_t *rerun = json_copy(json_at(source, "run.case_command"));
        json_array_append_new(rerun,
                              json_text(format_phrase("--out=%s", fleet->request.folder).text));
        if (strcmp(list, "doubts") == 0)
            json_array_append_new(rerun, json_string("--repeat=5"));
        record_set(note, "rerun", rerun);
    }
    json_array_append_new(json_at(fleet->record, list), note);
    return note;
}

struct figure unit_figure(const json_t *runs, const char *metric)
{
    const size_t count = json_array_size(runs);
    double sum = 0, squares = 0;
    FOR_EACH (run, runs)
        sum += record_value(run, metric);
    const double mean = sum / (double)count;
    FOR_EACH (run, runs)
        squares += pow(record_value(run, metric) - mean, 2);
    const json_t *own = json_object_get(json_at(json_array_get(runs, 0), "metrics"), metric);
    const double margin =
        student_t95((double)count - 1) * sqrt(squares / ((double)count - 1) / (double)count);
    return count > 1 ? (struct figure){mean, mean - margin, mean + margin}
                     : (struct figure){mean, number_at(own, "low"), number_at(own, "high")};
}

bool is_too_vague(struct figure figure, double expected, int side)
{
    return side < 0 ? figure.low < expected / 2 : figure.high > expected * 2;
}

struct phrase unsteady_phrase(struct figure figure, double expected)
{
    return format_phrase("too unsteady to judge (%.0f%% to %.0f%% of it): measure it again",
                         100 * fmax(figure.low, 0) / expected, 100 * figure.high / expected);
}

/* Without what follows from the machine, so that a node with cores offline is among its like. */
static struct phrase case_name(const json_t *record)
{
    static const char *const shown[] = {"precision", "collective", "pattern",
                                        "blocks",    "slice",      "path"};
    struct phrase name = format_phrase("%.80s", record_subject(record).text);
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        const char *value = text_at(json_at(record, "config"), shown[i]);
        if (*value && strcmp(value, "fp32") != 0)
            text_append(name.text, sizeof name.text, " %.40s", value);
    }
    if (number_at(record, "config.ranks") > 1)
        text_append(name.text, sizeof name.text, " on %.0f ranks",
                    number_at(record, "config.ranks"));
    return name;
}

static char *work_of(const json_t *record)
{
    json_t *settings =
               json_pack("{s:s, s:s, s:s, s:b}", " command", text_at(record, "command"), " origin",
                         text_at(record, "origin"), " gpu", record_gpu_name(record), " pairs",
                         json_at(record, "pairs") != NULL),
           *value;
    const char *key;
    json_object_foreach (json_at(record, "config"), key, value)
        if (setting_kind(key) == SETTING_OF_WORK ? strcmp(key, "small") != 0
                                                 : strcmp(key, "path") == 0)
            json_object_set(settings, key, value);
    char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(settings);
    return text;
}

static int by_age(const json_t *record, const json_t *other)
{
    return strcmp(text_at(record, "run.started"), text_at(other, "run.started"));
}

/* A short run says nothing of what a long soak found. */
static bool replaces(const json_t *record, const json_t *other)
{
    const double longer =
        fmax(number_at(record, "config.soak"), 0) - fmax(number_at(other, "config.soak"), 0);
    return longer > 0 || (longer == 0 && by_age(record, other) >= 0);
}

static struct phrase unit_name(const json_t *record)
{
    return format_phrase("%.200s\n%s", place_of(record),
                         value_phrase(json_at(record, "config.gpu_number")).text);
}

/* A later command's runs replace an earlier one's, as after a repair. */
static void add_run(struct fleet *fleet, json_t *record)
{
    char *work = work_of(record);
    if (!json_object_get(fleet->cases, work))
        json_object_set_new_nocheck(
            fleet->cases, work,
            json_pack("{s:o, s:{}}", "name", json_text(case_name(record).text), "units"));
    json_t *units = json_at(json_object_get(fleet->cases, work), "units"),
           *runs = json_object_get(units, unit_name(record).text);
    const json_t *other = json_array_get(runs, 0);
    if (other && strcmp(text_at(other, "run.invocation"), text_at(record, "run.invocation")) == 0)
        json_array_append(runs, record);
    else if (!other || replaces(record, other))
        json_object_set_new_nocheck(units, unit_name(record).text, json_pack("[O]", record));
    free(work);
}

static void add_node(struct fleet *fleet, const char *host, json_t *record)
{
    json_t *node = json_row(fleet->nodes, host);
    const json_t *latest = json_at(node, "latest");
    /* A log says little of its machine. */
    if (record && (!latest || (record_is_imported(record) == record_is_imported(latest)
                                   ? by_age(record, latest) >= 0
                                   : record_is_imported(latest))))
        json_object_set(node, "latest", record);
}

/* A failed run has fewer settings than one that ended, so only these tell what it was. */
static struct phrase attempt_name(const json_t *record)
{
    return format_phrase("%.150s\n%.80s\n%g %d", unit_name(record).text,
                         record_subject(record).text, fmax(number_at(record, "config.nodes"), 1),
                         json_is_true(json_at(record, "config.pairs")));
}

/* An imported log has only their names. */
static void add_members(struct fleet *fleet, const json_t *record)
{
    char *names = xstrdup(record_is_imported(record) ? text_at(record, "config.hosts") : ""),
         *rest = names;
    for (const char *host; (host = strsep(&rest, ",")) && *host;)
        add_node(fleet, host, NULL);
    FOR_EACH (rank, json_at(record, "ranks"))
        add_node(fleet, text_at(rank, "host"), NULL);
    free(names);
}

static void gather(struct fleet *fleet)
{
    json_t *attempts = json_object(), *last;
    const char *name;
    FOR_EACH (record, fleet->request.records) {
        if (!record_is_timed(record) || is_estimate(record) || !*text_at(record, "system.host"))
            continue;
        if (is_of_one_node(record))
            add_node(fleet, place_of(record), record);
        else
            add_members(fleet, record);
        last = json_object_get(attempts, attempt_name(record).text);
        /* Within one command, a failure is not made good by a repeat. */
        const bool stands =
            last && !record_ok(last) &&
            strcmp(text_at(last, "run.invocation"), text_at(record, "run.invocation")) == 0;
        if (!last || (replaces(record, last) && !stands))
            json_object_set_nocheck(attempts, attempt_name(record).text, record);
        if (record_ok(record))
            add_run(fleet, record);
    }
    json_object_foreach (attempts, name, last) {
        if (strcmp(text_at(last, "status"), "failed") == 0)
            fleet_note(fleet, "problems", "failed", place_of(last), last, "%s failed: %s",
                       case_name(last).text, text_at(last, "message"));
        else if (!record_ok(last) && !is_of_one_node(last))
            fleet_note(fleet, "doubts", "unjudged", NULL, last, "%s did not run: %s",
                       case_name(last).text, text_at(last, "message"));
    }
    json_decref(attempts);
}

static struct phrase plain_name(const char *host, bool keeps_domain)
{
    const bool is_address = !host[strspn(host, "0123456789.")];
    struct phrase name = format_phrase(
        "%.*s", (int)(is_address || keeps_domain ? strlen(host) : strcspn(host, ".")), host);
    for (char *letter = name.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return name;
}

/* One side's names may lack the domain, as a scheduler's do. */
static void find_missing(struct fleet *fleet)
{
    const struct hosts *expected = fleet->request.expected;
    json_t *whole = json_object(), *shortened = json_object(), *node;
    const char *host;
    json_object_foreach (fleet->nodes, host, node) {
        json_row(whole, plain_name(host, true).text);
        json_row(shortened, plain_name(host, false).text);
    }
    for (int i = 0; expected && i < expected->count; i++) {
        host = expected->all[i].name.text;
        if (!json_object_get(whole, plain_name(host, true).text) &&
            !json_object_get(whole, plain_name(host, false).text) &&
            !json_object_get(shortened, plain_name(host, true).text))
            record_set(json_row(fleet->nodes, host), "is_expected", json_true());
    }
    json_decref(whole);
    json_decref(shortened);
}

static int by_name(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static void number_nodes(struct fleet *fleet)
{
    const char **names = xcalloc(json_object_size(fleet->nodes), sizeof *names), *host;
    json_t *node, *hosts = json_array();
    size_t count = 0;
    json_object_foreach (fleet->nodes, host, node) {
        names[count++] = host;
        fleet->measured += json_at(node, "latest") != NULL;
    }
    qsort(names, count, sizeof *names, by_name);
    for (size_t i = 0; i < count; i++) {
        node = json_object_get(fleet->nodes, names[i]);
        record_set(node, "number", json_integer((json_int_t)i));
        json_array_append(hosts, json_at(node, "name"));
        if (!json_at(node, "latest") && (json_at(node, "is_expected") || fleet->measured))
            fleet_note(fleet, "problems", "missing", names[i], NULL,
                       "it has no results of its own");
    }
    record_set(fleet->record, "fleet", json_pack("{s:o, s:[]}", "hosts", hosts, "measures"));
    record_count(fleet->record, "nodes", (double)count, "1");
    free(names);
}

static void judge_teams(const struct fleet *fleet)
{
    const char *work, *unit;
    json_t *each, *runs;
    json_object_foreach (fleet->cases, work, each) {
        json_object_foreach (json_at(each, "units"), unit, runs) {
            json_t *record = json_array_get(runs, json_array_size(runs) - 1);
            const json_t *rank = json_at(record, "straggler"),
                         *row = json_array_get(json_at(record, "ranks"),
                                               (size_t)json_integer_value(rank));
            if (json_is_integer(rank) && row)
                fleet_note(fleet, "problems", "straggler", text_at(row, "host"), record,
                           "its rank %.0f holds up %s", number_at(row, "rank"),
                           text_at(each, "name"));
            if (json_at(record, "pairs"))
                judge_links(fleet, record);
        }
    }
}

static void conclude(const struct fleet *fleet)
{
    json_t *record = fleet->record, *bad = json_object(), *names = json_array();
    FOR_EACH (problem, json_at(record, "problems"))
        if (strcmp(text_at(problem, "kind"), "link") != 0)
            json_row(bad, text_at(problem, "host"));
    FOR_EACH (host, json_at(record, "fleet.hosts"))
        if (json_object_get(bad, string_of(host)))
            json_array_append(names, host);
    record_set(record, "bad_hosts", names);
    json_decref(bad);
    if (!(number_at(record, "judged") > 0))
        fleet_note(fleet, "doubts", "unjudged", NULL, NULL,
                   "a median needs three nodes or GPUs with the same case. Run on more, or give "
                   "--spec FILE");
    record_count(record, "results_judged", fmax(number_at(record, "judged"), 0), "1");
    json_object_del(record, "judged");
    const bool fails = json_array_size(json_at(record, "problems")) ||
                       json_array_size(json_at(record, "odd_settings"));
    record_set(record, "verdict",
               json_string(fails                                        ? "fail"
                           : json_array_size(json_at(record, "doubts")) ? "inconclusive"
                                                                        : "pass"));
}

static enum status judge(struct fleet *fleet, struct error *error)
{
    gather(fleet);
    if (!json_object_size(fleet->nodes) && !json_object_size(fleet->cases) &&
        !json_array_size(json_at(fleet->record, "problems")))
        return FAIL(error, ST_INVALID, "%s holds no measurement. 'trainmark run accept' makes them",
                    fleet->request.folder);
    find_missing(fleet);
    number_nodes(fleet);
    judge_speeds(fleet);
    judge_teams(fleet);
    list_differences(fleet);
    TRY(judge_by_spec(fleet, error));
    conclude(fleet);
    return ST_OK;
}

enum status check_fleet(const struct fleet_request *request, json_t *record, struct error *error)
{
    static const char *const lists[] = {"problems", "doubts", "odd_settings"};
    struct fleet fleet = {*request, record, json_object(), .cases = json_object()};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        record_set(record, lists[i], json_array());
    const enum status status = judge(&fleet, error);
    json_decref(fleet.nodes);
    json_decref(fleet.cases);
    return status;
}
