#include "cli/mig.h"

#include "base/interruption.h"
#include "cli/commands.h"
#include "report/mig_tables.h"
#include "report/terminal.h"
#include "system/mig/change.h"

#include <unistd.h>

enum action { LIST, PLAN, APPLY, RESTORE };
static const char *const action_names[] = {"list", "plan", "apply", "restore", NULL};

#define S struct mig_config

static const struct option_def mig_options[] = {
    {"action", CHOICE_AT(S, action), .choices = action_names, .flags = OPTION_POSITIONAL},
    {"model", TEXT_AT(S, tenant.job.model), .flags = OPTION_POSITIONAL},
    {"device", "cuda:N", "auto", TEXT_AT(S, tenant.job.device.name),
     .help = "the GPU, numbered as nvidia-smi does; needed to change one of several"},
    {"dry-run", SWITCH_AT(S, is_dry), .help = "apply, restore: show the steps, and take none"},
    {"config", "NAME", TEXT_AT(S, parted_config),
     .help = "apply: which of those in a file of mig-parted"},
    {"gpu", "KIND", TEXT_AT(S, gpu),
     .help = "list, plan: for a30, a100-40gb, a100-80gb, h100-80gb or h200, and not the GPU that "
             "is here"},
    {"tenants", "N|FILE", TEXT_AT(S, tenants),
     .help = "plan: as for share (default: one, of the model)"},
    {"from", "DIR", TEXT_AT(S, from),
     .help = "plan: the records to go by (default: those in --out)"},
    {"to", "FILE", TEXT_AT(S, to),
     .help = "plan: where the YAML for mig-parted goes (default: into --out)"},
    PLANNED_OPTIONS,
    {"precision", "TYPE", "fp32", CHOICE_AT(S, tenant.job.device.precision),
     .choices = precision_names, .help = "of the tenants, and so of the records that count"},
    {0},
};

enum status mig_card_number(const struct mig_config *config, int *number, struct error *error)
{
    const char *name = config->tenant.job.device.name,
               *digits = starts_with(name, "cuda:") ? name + strlen("cuda:") : name;
    const bool is_number = *digits && strlen(digits) < 5 && !digits[strspn(digits, "0123456789")];
    *number = is_number ? (int)strtol(digits, NULL, 10) : -1;
    return is_number || strcmp(name, "auto") == 0 || strcmp(name, "cuda") == 0
               ? ST_OK
               : FAIL(error, ST_INVALID, "--device: '%s' is not one GPU, such as cuda:0", name);
}

static enum status describe_card(int index, json_t *cards, struct error *error)
{
    struct card card;
    struct mig_geometry geometry;
    struct mig_layout layout;
    struct mig_device devices[MOST_MIG_DEVICES];
    int count;
    bool is_unfinished;
    TRY(card_open(index, &card, error));
    TRY(card_geometry(&card, &geometry, error));
    TRY(mig_visible_layout(&card, &layout, error));
    TRY(card_devices(&card, devices, &count, error));
    json_t *described = mig_describe_layout(&layout, mig_memory_units(&geometry));
    FOR_EACH (slice, json_at(described, "slices")) {
        record_set(slice, "devices", json_array());
        for (int i = 0; i < count; i++)
            if (devices[i].slice_id == layout.slices[slice_index].id)
                json_array_append_new(json_at(slice, "devices"), json_text(devices[i].uuid));
    }
    const int saved = mig_saved_count(&card, &is_unfinished);
    json_array_append_new(
        cards, json_pack("{s:i, s:o, s:o, s:b, s:b, s:i, s:b, s:o, s:o}", "index", index, "name",
                         json_text(card.name), "uuid", json_text(card.uuid), "has_mig",
                         card.has_mig, "awaits_reset", card.is_on != card.will_be_on,
                         "saved_layouts", saved, "unfinished", is_unfinished, "profiles",
                         mig_describe_profiles(&geometry), "layout", described));
    return ST_OK;
}

static enum status list(const struct session *session, const struct mig_config *config,
                        json_t *record, struct error *error)
{
    struct mig_geometry geometry;
    int number, count;
    TRY(mig_card_number(config, &number, error));
    if (config->gpu) {
        TRY(mig_named_geometry(config->gpu, &geometry, error));
        TRY(session_prepare_output(session, error));
        record_set_config(record, "gpu", json_string(geometry.kind));
        record_set(record, "profiles", mig_describe_profiles(&geometry));
        struct table table = profiles_table(json_at(record, "profiles"));
        table_print(&table, session->text);
        return ST_OK;
    }
    TRY(session_prepare_output(session, error));
    if (card_count(&count, error) != ST_OK)
        return error_prefix(error,
                            "there is no GPU to list (--gpu h100-80gb shows a kind's slices)");
    record_set(record, "cards", json_array());
    for (int index = MAX(number, 0); index < (number < 0 ? count : number + 1); index++)
        TRY(describe_card(index, json_at(record, "cards"), error));
    print_cards(session->text, json_at(record, "cards"));
    return ST_OK;
}

/* Never a guess between several. */
static enum status choose_card(const struct mig_config *config, struct card *card,
                               struct error *error)
{
    int number, count, candidates = 0, last = 0;
    bool is_unfinished;
    TRY(mig_card_number(config, &number, error));
    TRY(card_count(&count, error));
    for (int index = 0; index < count && number < 0; index++) {
        TRY(card_open(index, card, error));
        if (card->has_mig && (config->action == APPLY || mig_saved_count(card, &is_unfinished)) &&
            ++candidates)
            last = index;
    }
    if (candidates > 1)
        return FAIL(error, ST_INVALID, "that could mean %d GPUs: name one with --device cuda:N",
                    candidates);
    return card_open(number < 0 ? last : number, card, error);
}

static enum status carry_out(const struct session *session, const struct mig_config *config,
                             struct mig_change *change, struct error *error)
{
    const char *layout = config->tenant.job.model;
    const bool is_file = layout && access(layout, F_OK) == 0;
    struct mig_wish wish;
    if (config->parted_config && !is_file)
        return FAIL(error, ST_INVALID,
                    "--config picks a layout in a file of mig-parted, and none is given");
    if (layout && !is_file)
        TRY(mig_wish_parse(&wish, layout, error));
    TRY(choose_card(config, change->card, error));
    if (is_file)
        TRY(parted_read(&(struct parted_request){layout, config->parted_config, change->card->index,
                                                 change->card->pci_id},
                        &wish, error));
    interruption_watch();
    TRY(mig_change_begin(change, error));
    TRY(session_prepare_output(session, error));
    const enum status status =
        layout ? mig_apply(change, &wish, true, error) : mig_restore(change, error);
    return status == ST_INVALID && is_file ? error_prefix(error, "%s", layout) : status;
}

static enum status change_layout(const struct session *session, const struct mig_config *config,
                                 json_t *record, struct error *error)
{
    struct card card = {0};
    struct mig_geometry geometry;
    struct mig_change change = {&card, config->is_dry, json_array()};
    enum status status = carry_out(session, config, &change, error);
    record_set(record, "steps", change.steps);
    record_set_config(record, "dry_run", json_boolean(config->is_dry));
    record_set_config(record, "gpu", json_text(*card.name ? card.name : NULL));
    record_set_config(record, "gpu_number", json_integer(card.index));
    if (status == ST_OK && (status = card_geometry(&card, &geometry, error)) == ST_OK) {
        record_set(record, "layout_before",
                   mig_describe_layout(&change.before, mig_memory_units(&geometry)));
        record_set(record, "layout",
                   mig_describe_layout(&change.after, mig_memory_units(&geometry)));
        print_change(session->text, record);
    }
    mig_change_release(&change);
    return status;
}

static enum status check_words(const struct session *session, const struct mig_config *config,
                               struct error *error)
{
    static const char *const flags[] = {
        [LIST] = " gpu ", [APPLY] = " model dry-run config ", [RESTORE] = " dry-run "};
    if (config->action == UNSET)
        return FAIL(error, ST_INVALID, "mig needs an action: list, plan, apply or restore");
    if (config->action == APPLY && !config->tenant.job.model)
        return FAIL(error, ST_INVALID,
                    "mig apply needs a layout, such as 3g,2g,2g or off, or a file of mig-parted");
    for (int i = 0; i < session->settings.count; i++) {
        const struct setting *setting = &session->settings.all[i];
        const struct phrase name = format_phrase(" %s ", setting->option->name);
        const bool is_used =
            strstr(" action device json out label ", name.text) ||
            (config->action == PLAN ? !strstr(" dry-run config ", name.text)
                                    : strstr(flags[config->action], name.text) != NULL);
        if (!is_used)
            return FAIL(error, ST_INVALID, "mig %s takes no %s%s", action_names[config->action],
                        setting->option->flags & OPTION_POSITIONAL ? "word such as " : "--",
                        setting->option->flags & OPTION_POSITIONAL ? setting->text
                                                                   : setting->option->name);
    }
    return ST_OK;
}

static enum exit_code mig(const struct session *session)
{
    struct mig_config config = {0};
    struct error error, saving;
    tenant_set_defaults(&config.tenant);
    if (settings_apply(&session->settings, mig_options, &config, &error) != ST_OK ||
        check_words(session, &config, &error) != ST_OK)
        return exit_with(&error);
    json_t *record = record_new("mig"), *stamp = session_stamp(session);
    record_set_config(record, "action", json_string(action_names[config.action]));
    enum status status =
        (config.action == LIST   ? list
         : config.action == PLAN ? mig_plan
                                 : change_layout)(session, &config, record, &error);
    print_sentences(stderr, "warning: ", json_at(record, "warnings"));
    if (status != ST_OK)
        record_fail(record, &error);
    if (status == ST_INVALID || session_prepare_output(session, &saving) != ST_OK)
        json_decref(stamp);
    else if (session_emit(session, record, stamp, &saving) != ST_OK && status == ST_OK)
        status = (error = saving).status;
    json_decref(record);
    return status == ST_OK ? EXIT_OK : exit_with(&error);
}

const struct command mig_command = {
    .name = "mig",
    .arguments = "ACTION",
    .summary = "List, plan, apply or restore the MIG layout of a GPU",
    .examples =
        "  trainmark mig list\n"
        "  trainmark mig plan --gpu a100-80gb\n"
        "  trainmark mig plan resnet50 --rate 800 --p99 50ms --gpu a100-80gb --from results\n"
        "  trainmark mig plan --tenants tenants.yaml\n"
        "  trainmark mig apply 3g,2g,2x1g --dry-run\n"
        "  sudo trainmark mig apply mig-parted.yaml --device cuda:1\n"
        "  sudo trainmark mig restore\n",
    .options = (const struct option_def *const[]){mig_options, output_options, NULL},
    .run = mig,
    .takes_no_lists = true,
};
