#include "analysis/layout_ranking.h"

#include "record/mistakes.h"

enum { MOST_RANKED = 5 };

/* In the order in which they decide, the higher the better. */
enum merit {
    DEMANDS_MET,
    NEARNESS,   /* to the others: the sum of the shares that they get */
    THROUGHPUT, /* of the tenants with no rate: the log of its product, so that none is starved */
    HEADROOM,   /* the least, of those with a rate */
    FEW_ESTIMATES,
    MEMORY_LEFT,
    MERITS
};

struct allotment {
    const struct mig_layout *layout;
    int owners[MOST_SLICES];
    double merits[MERITS];
};

struct planner {
    const struct mig_geometry *geometry;
    const struct tenants *tenants;
    struct slice_speed speeds[MOST_PLANNED_TENANTS][MOST_PROFILES];
    int profiles[MOST_SLICES]; /* of the layout that is being seated */
};

static void turn_to(struct planner *planner, const struct mig_layout *layout)
{
    for (int i = 0; i < layout->count; i++)
        planner->profiles[i] =
            (int)(mig_find_profile(planner->geometry, layout->slices[i].profile.name) -
                  planner->geometry->profiles);
}

static double demand_of(const struct planner *planner, int tenant)
{
    return planner->tenants->all[tenant].config.load.rate;
}

static void judge(const struct planner *planner, struct allotment *allotment)
{
    double rates[MOST_PLANNED_TENANTS] = {0},
           *merits = memset(allotment->merits, 0, sizeof allotment->merits);
    for (int i = 0; i < allotment->layout->count; i++) {
        const struct slice_speed *speed =
            &planner->speeds[allotment->owners[i]][planner->profiles[i]];
        rates[allotment->owners[i]] += speed->rate;
        merits[FEW_ESTIMATES] -= speed->is_estimate;
        merits[MEMORY_LEFT] -= allotment->layout->slices[i].profile.span;
    }
    merits[HEADROOM] = INFINITY;
    for (int tenant = 0; tenant < planner->tenants->count; tenant++) {
        const double share = rates[tenant] / demand_of(planner, tenant);
        const bool is_met = rates[tenant] > 0 && !(share < 1);
        merits[DEMANDS_MET] += is_met;
        merits[NEARNESS] += share < 1 ? share : 0;
        merits[THROUGHPUT] += is_met && isnan(share) ? log(rates[tenant]) : 0;
        merits[HEADROOM] = fmin(merits[HEADROOM], is_met ? share : NAN);
    }
}

static int by_merit(const void *first, const void *second)
{
    const struct allotment *a = first, *b = second;
    for (int i = 0; i < MERITS; i++)
        /* Sums in another order differ a little. */
        if (fabs(a->merits[i] - b->merits[i]) > 1e-9)
            return a->merits[i] > b->merits[i] ? -1 : 1;
    return (a->layout > b->layout) - (a->layout < b->layout);
}

/* Requests can be spread over several slices, and one training cannot. */
static bool can_take(const struct planner *planner, const struct allotment *allotment, int slice,
                     int tenant)
{
    for (int i = 0; i < slice && planner->tenants->all[tenant].config.role == ROLE_TRAIN; i++)
        if (allotment->owners[i] == tenant)
            return false;
    return planner->speeds[tenant][planner->profiles[slice]].rate > 0;
}

static void seat_from(const struct planner *planner, struct allotment *allotment, int slice,
                      struct allotment *best)
{
    if (slice == allotment->layout->count) {
        judge(planner, allotment);
        *best = !best->layout || by_merit(allotment, best) < 0 ? *allotment : *best;
        return;
    }
    /* Equal slices are taken in the tenants' order, which spares trying each swap. */
    const bool follows_equal =
        slice > 0 && planner->profiles[slice] == planner->profiles[slice - 1];
    for (int tenant = follows_equal ? allotment->owners[slice - 1] : 0;
         tenant < planner->tenants->count; tenant++) {
        allotment->owners[slice] = tenant;
        if (can_take(planner, allotment, slice, tenant))
            seat_from(planner, allotment, slice + 1, best);
    }
}

static struct phrase shortfall_of(const struct planner *planner, int tenant, double rate)
{
    const struct slice_speed *speeds = planner->speeds[tenant];
    const char *asked = planner->tenants->all[tenant].config.slice;
    const struct mig_geometry *geometry = planner->geometry;
    const int largest =
        asked ? (int)(mig_find_profile(geometry, asked) - geometry->profiles) : geometry->count - 1;
    int smallest = 0;
    while (smallest < geometry->count && speeds[smallest].rate == 0)
        smallest++;
    if (rate > 0)
        return format_phrase("it gets %s of the %s samples/s that it needs",
                             format_number(rate).text,
                             format_number(demand_of(planner, tenant)).text);
    if (smallest < geometry->count)
        return format_phrase("it needs a %s at least, and the other tenants leave none",
                             geometry->profiles[smallest].name);
    return format_phrase("no slice will do: on %s, %.200s", geometry->profiles[largest].name,
                         speeds[largest].basis.text);
}

static json_t *describe_tenant(const struct planner *planner, const struct allotment *allotment,
                               int tenant)
{
    struct mig_layout own = {0};
    char basis[1024] = "";
    double rate = 0;
    bool is_estimate = false;
    for (int i = 0; i < allotment->layout->count; i++) {
        const struct slice_speed *speed = &planner->speeds[tenant][planner->profiles[i]];
        if (allotment->owners[i] != tenant)
            continue;
        mig_add_slice(&own, &allotment->layout->slices[i].profile);
        rate += speed->rate;
        is_estimate |= speed->is_estimate || own.count > 1;
        if (!strstr(basis, speed->basis.text))
            text_append(basis, sizeof basis, "%s%s", *basis ? "; " : "", speed->basis.text);
    }
    if (own.count > 1)
        text_append(basis, sizeof basis, "; added up over %d slices", own.count);
    const bool is_met = rate > 0 && !(rate < demand_of(planner, tenant));
    return json_pack("{s:o, s:s, s:f, s:s, s:s, s:o, s:b, s:o}", "name",
                     json_text(planner->tenants->all[tenant].name.text), "slices",
                     own.count ? mig_layout_name(&own).text : "", "capacity", rate, "origin",
                     is_estimate || !own.count ? "predicted" : "measured", "basis", basis, "demand",
                     json_number(demand_of(planner, tenant)), "met", is_met, "reason",
                     json_text(is_met ? NULL : shortfall_of(planner, tenant, rate).text));
}

static json_t *describe_allotment(struct planner *planner, const struct allotment *allotment)
{
    json_t *layout = mig_describe_layout(allotment->layout, mig_memory_units(planner->geometry)),
           *tenants = json_array();
    turn_to(planner, allotment->layout);
    FOR_EACH (slice, json_at(layout, "slices"))
        record_set(slice, "tenant",
                   json_text(planner->tenants->all[allotment->owners[slice_index]].name.text));
    for (int tenant = 0; tenant < planner->tenants->count; tenant++)
        json_array_append_new(tenants, describe_tenant(planner, allotment, tenant));
    record_set(layout, "met",
               json_boolean(allotment->merits[DEMANDS_MET] == planner->tenants->count));
    record_set(layout, "tenants", tenants);
    return layout;
}

static json_t *describe_best(struct planner *planner, const struct allotment *allotments, int count)
{
    json_t *ranked = json_array();
    for (int i = 0; i < count && json_array_size(ranked) < MOST_RANKED; i++) {
        /* A better layout with a slice left out is no alternative. */
        bool is_new = true;
        for (int k = 0; k < i; k++)
            is_new &= !mig_contains(allotments[k].layout, allotments[i].layout);
        if (is_new)
            json_array_append_new(ranked, describe_allotment(planner, &allotments[i]));
    }
    return ranked;
}

static json_t *rank(struct planner *planner)
{
    static const struct mig_layout empty = {true};
    int layout_count, count = 0;
    struct mig_layout *layouts = mig_all_layouts(planner->geometry, &layout_count);
    struct allotment *allotments = xcalloc((size_t)layout_count + 1, sizeof *allotments);
    for (int i = 0; i < layout_count; i++) {
        turn_to(planner, &layouts[i]);
        seat_from(planner, &(struct allotment){&layouts[i]}, 0, &allotments[count]);
        count += allotments[count].layout != NULL;
    }
    if (!count)
        allotments[count++].layout = &empty;
    qsort(allotments, (size_t)count, sizeof *allotments, by_merit);
    json_t *ranked = describe_best(planner, allotments, count);
    free(allotments);
    free(layouts);
    return ranked;
}

json_t *rank_layouts(const struct speed_source *source, const struct tenants *tenants,
                     json_t *mistakes)
{
    struct planner *planner = xcalloc(1, sizeof *planner);
    planner->geometry = source->geometry;
    planner->tenants = tenants;
    if (tenants->count > MOST_PLANNED_TENANTS)
        mistakes_add(mistakes, "",
                     "a plan is for %d tenants at most, and a GPU has fewer slices still",
                     MOST_PLANNED_TENANTS);
    for (int i = 0; i < tenants->count && tenants->count <= MOST_PLANNED_TENANTS; i++) {
        const struct tenant *tenant = &tenants->all[i];
        struct error error;
        if (tenant->is_copy && i > 0)
            memcpy(planner->speeds[i], planner->speeds[i - 1], sizeof planner->speeds[i]);
        else if (slice_speeds(source, &tenant->config, planner->speeds[i], &error) != ST_OK)
            mistakes_add(mistakes, tenant->place.text, "%s: %s", tenant->name.text, error.text);
    }
    json_t *ranked = json_object_size(mistakes) ? NULL : rank(planner);
    free(planner);
    return ranked;
}
