/* The report on a set of stored records. A new command adds a section: see CONTRIBUTING.md. */
#pragma once

#include "analysis/groups.h"
#include "record/quality.h"
#include "record/reading.h"
#include "report/page.h"

/* Initialises the page, and appends its findings to `findings`. */
void report_page(struct page *, const struct stored_records *, json_t *findings);

/* One row for each metric of each record. */
void write_csv(FILE *, const json_t *records);

struct report {
    struct page *page;
    const json_t *records;
    struct run_groups groups;
    bool names_machines; /* there are several */
};

void report_fleet(const struct report *);
void report_explanations(const struct report *);
void report_predictions(const struct report *);
void report_imports(const struct report *);
void report_layouts(const struct report *);
void report_slices(const struct report *);
void report_sharing(const struct report *);
void report_serving(const struct report *);
void report_study(const struct report *);
void report_watched(const struct report *);
void report_frameworks(const struct report *);
void report_training(const struct report *);
void report_profiles(const struct report *);
void report_scaling(const struct report *);
void report_network(const struct report *);
void report_inference(const struct report *);
void report_sequences(const struct report *);
void report_other_tasks(const struct report *);
void report_data(const struct report *);
void report_bus(const struct report *);
void report_telemetry(const struct report *);
void report_ceilings(const struct report *);

/* Of each training that was tested more than once. */
void add_quality_chart(const struct report *, enum quality);

/* Whether storage limits training. This needs no page. */
void find_data_limits(json_t *sentences, const struct report *, bool with_pipelines);

/* What share of the bus each dataset needs. Likewise. */
void find_bus_needs(json_t *sentences, const struct report *);

/* How many of DNN-Train's observations hold. Likewise. */
void find_observations(json_t *sentences, const struct report *);

/* Which framework is the fastest, and what limits each watched job. */
void find_frameworks(json_t *sentences, const struct report *);
void find_watched(json_t *sentences, const struct report *);

/* How well each training scales, and what the network costs it. Likewise. */
void find_scaling(json_t *sentences, const struct report *);

/* The latest verdicts and predictions, and the best layout, mode, rate and slice. These need only
 * the records. */
void find_fleet(json_t *sentences, const struct report *);
void find_explanations(json_t *sentences, const struct report *);
void find_predictions(json_t *sentences, const struct report *);
void find_imports(json_t *sentences, const struct report *);
void find_plans(json_t *sentences, const struct report *);
void find_best_modes(json_t *sentences, const struct report *);
void find_capacities(json_t *sentences, const struct report *);
void find_slices(json_t *sentences, const struct report *);

#define FOR_EACH_GROUP(group, report)                                                              \
    for (const struct run_group *group = (report)->groups.all;                                     \
         group && group < (report)->groups.all + (report)->groups.count; group++)
