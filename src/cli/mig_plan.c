#include "analysis/layout_ranking.h"
#include "cli/mig.h"
#include "record/mistakes.h"
#include "record/reading.h"
#include "report/mig_tables.h"
#include "report/page.h"
#include "report/terminal.h"
#include "system/mig/card.h"
#include "system/mig/wish.h"

enum status mig_named_geometry(const char *gpu, struct mig_geometry *geometry, struct error *error)
{
    return mig_geometry_for(gpu, geometry) ? ST_OK
                                           : FAIL(error, ST_INVALID,
                                                  "--gpu: '%s' is not one of %s. For another card, "
                                                  "leave it out and run this there",
                                                  gpu, mig_known_kinds().text);
}

static enum status find_geometry(const struct mig_config *config, struct card *card,
                                 struct mig_geometry *geometry, struct error *error)
{
    int number;
    if (config->gpu)
        return mig_named_geometry(config->gpu, geometry, error);
    TRY(mig_card_number(config, &number, error));
    if (card_open(MAX(number, 0), card, error) == ST_OK &&
        card_geometry(card, geometry, error) == ST_OK) {
        if (mig_memory_units(geometry))
            return ST_OK;
        error_set(error, ST_UNSUPPORTED, "GPU %d (%s) %s", card->index, card->name,
                  card->has_mig ? "tells where its slices may lie only to root, with MIG on"
                                : "has no MIG");
    }
    text_append(error->text, sizeof error->text, ". To plan for another, give --gpu: one of %s",
                mig_known_kinds().text);
    return error->status;
}

/* Those to which no slice can be added. */
static void list_layouts(const struct session *session, const struct mig_geometry *geometry,
                         json_t *record)
{
    int count;
    struct mig_layout *all = mig_all_layouts(geometry, &count);
    json_t *full = json_array();
    for (int i = 0; i < count; i++) {
        bool is_full = true;
        for (int k = 0; k < count; k++)
            is_full &= k == i || !mig_contains(&all[k], &all[i]);
        if (is_full)
            json_array_append_new(full, mig_describe_layout(&all[i], mig_memory_units(geometry)));
    }
    free(all);
    record_set(record, "legal_layouts", full);
    struct table table = legal_layouts_table(full);
    table_print(&table, session->text);
    print_line(session->text, "Any of these may have slices left out. To rank them, name a model "
                              "or give --tenants FILE.");
}

static void warn_of_queues(const struct tenants *tenants, json_t *record)
{
    static const double BUSY = 0.8;
    FOR_EACH (planned, json_at(json_array_get(json_at(record, "plan"), 0), "tenants")) {
        const struct tenant *tenant = &tenants->all[planned_index];
        const double load = number_at(planned, "demand") / number_at(planned, "capacity");
        if (tenant_is_open(&tenant->config) && isnan(tenant->config.load.limit) && load > BUSY &&
            load <= 1)
            record_warn(record,
                        "%s would be busy %.0f%% of the time, and its requests would wait long. "
                        "With a p99, the plan leaves room for that.",
                        tenant->name.text, 100 * load);
    }
}

static enum status rank(const struct session *session, const struct mig_config *config,
                        struct speed_source source, json_t *record, struct error *error)
{
    const char *from = config->from ? config->from : session->output.out;
    struct stored_records stored = {0};
    struct tenants tenants;
    json_t *mistakes = json_object();
    tenants_read(&tenants, config->tenants ? config->tenants : "1", &config->tenant, mistakes);
    enum status status = mistakes_report(mistakes, error);
    if (status == ST_OK && (config->from || is_folder(from)))
        status = records_read(&stored, from, error);
    print_sentences(stderr, "warning: ", stored.passed_over);
    source.records = stored.all;
    if (status == ST_OK) {
        json_object_set_new(record, "plan", rank_layouts(&source, &tenants, mistakes));
        status = mistakes_report(mistakes, error);
        warn_of_queues(&tenants, record);
    }
    record_set_config(record, "tenants", json_integer(tenants.count));
    record_set_config(record, tenants.mix ? "mix" : "model",
                      json_text(tenants.mix ? tenants.mix : config->tenant.job.model));
    json_decref(mistakes);
    records_release(&stored);
    tenants_release(&tenants);
    return status;
}

static enum status write_best(const struct session *session, const struct mig_config *config,
                              const json_t *best, json_t *record, struct error *error)
{
    struct mig_layout layout;
    if (!mig_layout_from(best, &layout) || !layout.count)
        return ST_OK;
    int number;
    TRY(mig_card_number(config, &number, error));
    /* The name says what the file holds, so no other plan's is overwritten. */
    char *path =
        config->to ? xstrdup(config->to)
                   : xformat("%s/mig-parted-%s%s.yaml", session->output.out, text_at(best, "name"),
                             number < 0 ? "" : format_phrase("-gpu%d", number).text);
    const enum status status = parted_write(path, &layout, number, error);
    if (status == ST_OK) {
        record_set(record, "mig_parted", json_text(path));
        print_line(session->text, "For mig-parted: %s      Next: sudo trainmark mig apply %s%s",
                   path, text_at(best, "name"),
                   number < 0 ? "" : format_phrase(" --device cuda:%d", number).text);
    }
    free(path);
    return status;
}

enum status mig_plan(const struct session *session, const struct mig_config *config, json_t *record,
                     struct error *error)
{
    struct mig_geometry geometry;
    struct card card = {0};
    TRY(find_geometry(config, &card, &geometry, error));
    record_set_config(record, "gpu", json_text(config->gpu ? geometry.kind : card.name));
    record_set(record, "profiles", mig_describe_profiles(&geometry));
    if (!config->tenants && !config->tenant.job.model) {
        warn_unused(record, config->to || config->from, config->to ? "to" : "from",
                    "there are no tenants");
        TRY(session_prepare_output(session, error));
        list_layouts(session, &geometry, record);
        return ST_OK;
    }
    if (config->to && atomic_file_probe(config->to, error) != ST_OK)
        return error->status = ST_INVALID;
    TRY(rank(session, config,
             (struct speed_source){NULL, &geometry, config->gpu ? NULL : card.name}, record,
             error));
    TRY(session_prepare_output(session, error));
    const json_t *best = json_array_get(json_at(record, "plan"), 0);
    record_set(record, "origin", json_string("predicted"));
    record_set(record, "layout", json_deep_copy(best));
    print_plan(session->text, record);
    TRY(write_best(session, config, best, record, error));
    FOR_EACH (tenant, json_at(best, "tenants"))
        if (!json_is_true(json_at(tenant, "met")))
            return FAIL(error, ST_MISSED_TARGET,
                        "no layout meets every demand. In the nearest, %s, %s falls short: %s",
                        text_at(best, "name"), text_at(tenant, "name"), text_at(tenant, "reason"));
    return ST_OK;
}
