#include "analysis/matching.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* Each of these searches the whole other side. */
enum { MOST_EXPLAINED = 30 };

/* Varying the first cannot help varying the rest. */
static const char *const IMPLIED[][2] = {
    {"optimizer", "lr,momentum,nesterov,weight_decay,schedule,clip,beta1,beta2,epsilon"},
    {"nodes", "ranks"},
    {"origin", "tool,framework"},
    {"ranks", "nodes,bucket_size,overlap,compress,lr,lr_scaling"},
    {"data", "data_fingerprint,image_size,channels,classes,vocabulary,translate"},
};

static void add_names(json_t *set, const char *list)
{
    char *copy = xstrdup(list), *rest = copy;
    for (char *name; (name = strsep(&rest, ", "));) {
        for (char *dash; (dash = strchr(name, '-'));)
            *dash = '_';
        if (*name)
            json_row(set, name);
    }
    free(copy);
}

/* A log names few of its settings, and those that it lacks cannot be held against it. */
static void vary_unnamed(json_t *varied, const struct run_groups *imported,
                         const struct run_groups *others)
{
    json_t *by_subject = json_object(), *unused;
    const char *key;
    for (int i = 0; i < others->count; i++) {
        const struct phrase subject = record_subject(others->all[i].latest);
        if (!json_object_get(by_subject, subject.text))
            json_object_set_new_nocheck(by_subject, subject.text, json_object());
        json_object_update_missing(json_object_get(by_subject, subject.text),
                                   json_at(others->all[i].latest, "config"));
    }
    for (int i = 0; i < imported->count; i++) {
        const json_t *log = imported->all[i].latest;
        json_t *named = json_object_get(by_subject, record_subject(log).text);
        json_object_foreach (record_is_imported(log) ? named : NULL, key, unused)
            if (!json_object_get(json_at(log, "config"), key))
                json_row(varied, key);
    }
    json_decref(by_subject);
}

static enum status read_varied(struct matching *matching, const char *list, struct error *error)
{
    json_t *known = json_pack("{s:b, s:b}", "origin", 1, "small", 1), *unused;
    const char *name, *key;
    enum status status = ST_OK;
    add_names(matching->varied, list ? list : "");
    for (int i = 0; i < matching->a.count; i++)
        json_object_update_missing(known, json_at(matching->a.all[i].latest, "config"));
    for (int i = 0; i < matching->b.count; i++)
        json_object_update_missing(known, json_at(matching->b.all[i].latest, "config"));
    json_object_foreach (matching->varied, name, unused) {
        struct suggestion suggestion = {.typed = name};
        json_object_foreach (known, key, unused)
            suggestion_consider(&suggestion, key);
        if (!json_object_get(known, name) && setting_kind(name) == SETTING_OF_WORK)
            status = FAIL(error, ST_INVALID, "--vary: the records have no setting '%s'.%s", name,
                          suggestion_phrase(&suggestion, "").text);
    }
    json_decref(known);
    for (size_t i = 0; i < COUNT_OF(IMPLIED); i++)
        if (json_object_get(matching->varied, IMPLIED[i][0]))
            add_names(matching->varied, IMPLIED[i][1]);
    if (json_object_get(matching->varied, "origin")) {
        vary_unnamed(matching->varied, &matching->a, &matching->b);
        vary_unnamed(matching->varied, &matching->b, &matching->a);
    }
    return status;
}

static bool blocks(const struct matching *matching, const char *key)
{
    return setting_kind(key) == SETTING_OF_WORK && !json_object_get(matching->varied, key);
}

/* What must be equal besides the settings that block, in the order in which pairs are sought. */
enum { SAME_WORK = 1, SAME_DEVICE = 2, SAME_THREADS = 4, SAME_MACHINE_SETTINGS = 8 };
static const unsigned LIKENESSES[] = {SAME_WORK | SAME_MACHINE_SETTINGS,
                                      SAME_WORK | SAME_DEVICE | SAME_THREADS,
                                      SAME_WORK | SAME_DEVICE,
                                      SAME_DEVICE | SAME_THREADS,
                                      SAME_DEVICE,
                                      SAME_WORK | SAME_THREADS,
                                      SAME_WORK,
                                      SAME_THREADS,
                                      0};

static bool must_be_equal(const struct matching *matching, const char *key, unsigned likeness)
{
    if (setting_kind(key) == SETTING_OF_WORK)
        return likeness & SAME_WORK || blocks(matching, key);
    const unsigned own = strcmp(key, "threads") == 0  ? SAME_THREADS
                         : strcmp(key, "device") == 0 ? SAME_DEVICE
                                                      : 0;
    return setting_kind(key) == SETTING_OF_MACHINE && likeness & (own | SAME_MACHINE_SETTINGS);
}

static char *key_of(const struct matching *matching, const struct run_group *group,
                    unsigned likeness)
{
    json_t *settings = json_object(), *value;
    const char *name;
    json_object_foreach (json_at(group->latest, "config"), name, value)
        if (must_be_equal(matching, name, likeness))
            record_set(settings, name, json_text(value_phrase(value).text));
    json_t *key = json_pack(
        "[ssso]", text_at(group->latest, "command"), group->metric,
        must_be_equal(matching, "origin", likeness) ? text_at(group->latest, "origin") : "",
        settings);
    char *text = json_dumps(key, JSON_SORT_KEYS);
    json_decref(key);
    return text;
}

/* Among equals the largest pair first, so that each machine's most threads meet. */
static void pair_equals(struct matching *matching, unsigned likeness)
{
    json_t *waiting = json_object();
    for (int i = 0; i < matching->b.count; i++) {
        char *key = key_of(matching, &matching->b.all[i], likeness);
        if (!json_object_get(waiting, key))
            record_set(waiting, key, json_array());
        if (!matching->b_is_paired[i])
            json_array_append_new(json_object_get(waiting, key), json_integer(i));
        free(key);
    }
    for (int i = matching->a.count - 1; i >= 0; i--) {
        char *key = key_of(matching, &matching->a.all[i], likeness);
        json_t *equals = json_object_get(waiting, key);
        const size_t left = json_array_size(equals);
        if (matching->partner_of_a[i] < 0 && left) {
            matching->partner_of_a[i] = (int)json_integer_value(json_array_get(equals, left - 1));
            matching->b_is_paired[matching->partner_of_a[i]] = true;
            json_array_remove(equals, left - 1);
        }
        free(key);
    }
    json_decref(waiting);
}

enum status matching_init(struct matching *matching, const json_t *a, const json_t *b,
                          const char *vary, struct error *error)
{
    *matching = (struct matching){.varied = json_object()};
    groups_init(&matching->a, a, false);
    groups_init(&matching->b, b, false);
    groups_sort(&matching->a);
    groups_sort(&matching->b);
    matching->partner_of_a = xcalloc((size_t)matching->a.count, sizeof(int));
    matching->b_is_paired = xcalloc((size_t)matching->b.count, sizeof(bool));
    for (int i = 0; i < matching->a.count; i++)
        matching->partner_of_a[i] = -1;
    TRY(read_varied(matching, vary, error));
    for (size_t i = 0; i < COUNT_OF(LIKENESSES); i++)
        pair_equals(matching, LIKENESSES[i]);
    return ST_OK;
}

void matching_release(struct matching *matching)
{
    groups_release(&matching->a);
    groups_release(&matching->b);
    json_decref(matching->varied);
    free(matching->partner_of_a);
    free(matching->b_is_paired);
}

static void add_difference(json_t *rows, const char *key, const json_t *a, const json_t *b)
{
    if (!json_equal(a, b) && strcmp(value_phrase(a).text, value_phrase(b).text) != 0)
        json_array_append_new(rows, json_pack("{s:s, s:o, s:o}", "name", key, "a",
                                              json_text(value_phrase(a).text), "b",
                                              json_text(value_phrase(b).text)));
}

json_t *setting_differences(const json_t *a, const json_t *b)
{
    json_t *rows = json_array(), *first = json_at(a, "config"), *second = json_at(b, "config"),
           *value;
    const char *key;
    json_object_foreach (first, key, value)
        add_difference(rows, key, value, json_object_get(second, key));
    json_object_foreach (second, key, value)
        if (!json_object_get(first, key))
            add_difference(rows, key, NULL, value);
    add_difference(rows, "origin", json_at(a, "origin"), json_at(b, "origin"));
    return rows;
}

struct obstacles {
    int count;
    struct phrase told, names;
};

static struct obstacles obstacles_between(const struct matching *matching, const json_t *a,
                                          const json_t *b)
{
    struct obstacles found = {0};
    json_t *rows = setting_differences(a, b);
    FOR_EACH (row, rows) {
        if (!blocks(matching, text_at(row, "name")))
            continue;
        text_append(found.told.text, sizeof found.told.text, "%s%s is %s in A and %s in B",
                    found.count ? "; " : "", text_at(row, "name"), text_at(row, "a"),
                    text_at(row, "b"));
        text_append(found.names.text, sizeof found.names.text, "%s%s", found.count++ ? "," : "",
                    text_at(row, "name"));
    }
    json_decref(rows);
    if (record_is_imported(a) != record_is_imported(b) && blocks(matching, "origin"))
        return (struct obstacles){found.count, {"one side is another tool's log"}, {"origin"}};
    return found;
}

static void explain(const struct matching *matching, const struct run_group *group, bool is_a,
                    json_t *sentences)
{
    const struct run_groups *others = is_a ? &matching->b : &matching->a;
    const bool searches = json_object_size(sentences) < MOST_EXPLAINED;
    struct obstacles fewest = {-1};
    for (int i = 0; searches && i < others->count; i++) {
        const json_t *own = group->latest, *other = others->all[i].latest;
        if (strcmp(record_subject_of_any_size(own).text, record_subject_of_any_size(other).text) !=
            0)
            continue;
        const struct obstacles found =
            obstacles_between(matching, is_a ? own : other, is_a ? other : own);
        fewest = fewest.count < 0 || found.count < fewest.count ? found : fewest;
    }
    const bool has_version = strstr(fewest.names.text, "workload_version");
    const char *side = is_a ? "A" : "B";
    char *sentence =
        fewest.count > 0
            ? xformat("%s was not compared: %s. %s%s.", group->name.text, fewest.told.text,
                      has_version ? "The work changed between these releases"
                                  : "To allow that, add --vary ",
                      has_version ? "" : fewest.names.text)
        : fewest.count < 0 && searches
            ? xformat("%s has a result only in %s.", group->name.text, side)
            : xformat("%s, batch %s, of %s has no partner left.", group->name.text,
                      value_phrase(json_at(group->latest, "config.batch")).text, side);
    json_object_set_new_nocheck(sentences, sentence, json_text(sentence));
    free(sentence);
}

json_t *explain_unpaired(const struct matching *matching)
{
    json_t *sentences = json_object();
    for (int i = 0; i < matching->a.count; i++)
        if (matching->partner_of_a[i] < 0)
            explain(matching, &matching->a.all[i], true, sentences);
    for (int i = 0; i < matching->b.count; i++)
        if (!matching->b_is_paired[i])
            explain(matching, &matching->b.all[i], false, sentences);
    json_t *list = json_sorted_values(sentences, NULL);
    json_decref(sentences);
    return list;
}
