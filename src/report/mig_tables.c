#include "report/mig_tables.h"

#include "report/phrases.h"
#include "report/terminal.h"

#include <math.h>
#include <string.h>

const char PLAN_CAVEAT[] =
    "A ~ marks an estimate. Slices are taken not to disturb each other, which "
    "'trainmark share' measures.";

struct table profiles_table(const json_t *profiles)
{
    struct table table = {{"Slice", "#id", "#at most", "#SMs", "#memory", "placements"}};
    FOR_EACH (profile, profiles) {
        struct phrase starts = {""};
        FOR_EACH (start, json_at(profile, "starts"))
            text_append(starts.text, sizeof starts.text, "%s%.0f", start_index ? "," : "",
                        json_number_value(start));
        table_cell(&table, "%s", text_at(profile, "name"));
        table_cell(&table, "%.0f", number_at(profile, "id"));
        table_cell(&table, "%.0f", number_at(profile, "most"));
        table_cell(&table, "%.0f", number_at(profile, "multiprocessors"));
        table_cell(&table, "%s", format_bytes(number_at(profile, "memory")).text);
        table_cell(&table, "%s",
                   *starts.text
                       ? format_phrase("{%s}:%.0f", starts.text, number_at(profile, "span")).text
                       : "-");
    }
    return table;
}

struct table legal_layouts_table(const json_t *layouts)
{
    struct table table = {{"Layout", "#SMs", "on the card's memory"}};
    FOR_EACH (layout, layouts) {
        double multiprocessors = 0;
        FOR_EACH (slice, json_at(layout, "slices"))
            multiprocessors += number_at(slice, "multiprocessors");
        table_cell(&table, "%s", text_at(layout, "name"));
        table_cell(&table, "%.0f", multiprocessors);
        table_cell(&table, "%s", layout_strip(layout).text);
    }
    return table;
}

static struct phrase capacity_phrase(const json_t *tenant)
{
    const double capacity = number_at(tenant, "capacity");
    return capacity > 0
               ? format_phrase("%s%s",
                               strcmp(text_at(tenant, "origin"), "measured") == 0 ? "" : "~",
                               format_number(capacity).text)
               : (struct phrase){"-"};
}

struct table planned_tenants_table(const json_t *layout)
{
    struct table table = {{"Tenant", "slices", "#samples/s", "#needed", "basis"}};
    FOR_EACH (tenant, json_at(layout, "tenants")) {
        table_cell(&table, "%s", text_at(tenant, "name"));
        table_cell(&table, "%s", *text_at(tenant, "slices") ? text_at(tenant, "slices") : "none");
        table_cell(&table, "%s", capacity_phrase(tenant).text);
        table_cell(&table, "%s", format_number(number_at(tenant, "demand")).text);
        table_cell(&table, "%s", text_at(tenant, *text_at(tenant, "basis") ? "basis" : "reason"));
    }
    return table;
}

struct table ranked_layouts_table(const json_t *plan)
{
    struct table table = {{"Layouts, best first", "#demands met", "samples/s of each tenant"}};
    FOR_EACH (layout, json_array_size(plan) > 1 ? plan : NULL) {
        struct phrase capacities = {""};
        int met = 0;
        FOR_EACH (tenant, json_at(layout, "tenants")) {
            met += json_is_true(json_at(tenant, "met"));
            text_append(capacities.text, sizeof capacities.text, "%s%s", tenant_index ? ", " : "",
                        capacity_phrase(tenant).text);
        }
        table_cell(&table, "%s", text_at(layout, "name"));
        table_cell(&table, "%d of %zu", met, json_array_size(json_at(layout, "tenants")));
        table_cell(&table, "%s", capacities.text);
    }
    return table;
}

struct phrase plan_phrase(const json_t *record)
{
    return format_phrase(json_is_true(json_at(record, "layout.met"))
                             ? "For %.80s, the best layout is %.100s."
                             : "For %.80s, no layout meets every demand. The nearest is %.100s.",
                         text_at(record, "config.gpu"), text_at(record, "layout.name"));
}

static void print_paragraph(FILE *stream, struct table table)
{
    if (table.cell_count)
        fputc('\n', stream);
    table_print(&table, stream);
}

static struct table slices_table(const json_t *layout)
{
    struct table table = {{"Now", "#at", "for CUDA_VISIBLE_DEVICES"}};
    FOR_EACH (slice, json_at(layout, "slices")) {
        char devices[1024] = "";
        FOR_EACH (device, json_at(slice, "devices"))
            text_append(devices, sizeof devices, "%s%s", device_index ? " " : "",
                        string_of(device));
        table_cell(&table, "%s", text_at(slice, "profile"));
        table_cell(&table, "%s",
                   json_is_integer(json_at(slice, "start"))
                       ? value_phrase(json_at(slice, "start")).text
                       : "-");
        table_cell(&table, "%s", *devices ? devices : "nothing: it has no compute instance");
    }
    return table;
}

void print_cards(FILE *stream, const json_t *cards)
{
    FOR_EACH (card, cards) {
        const json_t *layout = json_at(card, "layout");
        const bool is_on = json_is_true(json_at(layout, "on"));
        fputs(card_index ? "\n" : "", stream);
        print_line(stream, "GPU %.0f, %s: %s%s%s.", number_at(card, "index"), text_at(card, "name"),
                   is_on                                    ? "MIG is on, and the layout is "
                   : json_is_true(json_at(card, "has_mig")) ? "MIG is off"
                                                            : "it has no MIG",
                   is_on ? text_at(layout, "name") : "",
                   json_is_true(json_at(card, "awaits_reset"))
                       ? ". Its mode changes at its next reset"
                       : "");
        if (json_is_true(json_at(card, "unfinished")))
            print_line(
                stream,
                "A change of its layout has not finished. 'trainmark mig restore' undoes it.");
        print_paragraph(stream, slices_table(layout));
        if (card_index == 0 ||
            !json_equal(json_at(card, "profiles"),
                        json_at(json_array_get(cards, card_index - 1), "profiles")))
            print_paragraph(stream, profiles_table(json_at(card, "profiles")));
    }
}

void print_plan(FILE *stream, const json_t *record)
{
    print_line(stream, "%s", plan_phrase(record).text);
    print_line(stream, "%s", layout_strip(json_at(record, "layout")).text);
    print_paragraph(stream, planned_tenants_table(json_at(record, "layout")));
    print_paragraph(stream, ranked_layouts_table(json_at(record, "plan")));
    fputc('\n', stream);
    print_line(stream, "%s", PLAN_CAVEAT);
}

void print_change(FILE *stream, const json_t *record)
{
    const bool is_dry = json_is_true(json_at(record, "config.dry_run")),
               changes = json_array_size(json_at(record, "steps"));
    const double number = number_at(record, "config.gpu_number");
    if (!changes) {
        print_line(stream, "GPU %.0f already has the layout %s.", number,
                   text_at(record, "layout.name"));
        return;
    }
    print_line(stream, "GPU %.0f %s from %s to %s:", number, is_dry ? "would go" : "went",
               text_at(record, "layout_before.name"), text_at(record, "layout.name"));
    print_sentences(stream, "  ", json_at(record, "steps"));
    if (is_dry)
        print_line(stream, "Nothing was changed.");
    else if (strcmp(text_at(record, "config.action"), "apply") == 0)
        print_line(stream,
                   "It lasts until the driver is loaded again. 'trainmark mig restore' undoes it.");
}
