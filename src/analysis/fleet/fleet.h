/* A fleet against itself and against a specification. docs/accept.md gives the rules. */
#pragma once

#include "analysis/groups.h"
#include "comm/hosts.h"

struct fleet_request {
    const json_t *records;
    const char *folder;           /* that reruns should write to */
    const json_t *spec;           /* may be NULL */
    const struct hosts *expected; /* likewise */
    double tolerance;
};

/* Bad input if no record is of a node, or if the specification does not fit them. */
enum status check_fleet(const struct fleet_request *, json_t *record, struct error *);

/* {"results": [{"place", "where", "metric", "unit", "at_least", "at_most"}], "system": {}} */
enum status spec_read(const char *path, json_t **spec, struct error *);

/* For the files of this folder. */

struct fleet {
    struct fleet_request request;
    json_t *record;
    json_t *nodes;   /* by name: {"name", "number", and its "latest" record if it has one} */
    size_t measured; /* the nodes with a latest record */
    json_t *cases;   /* by their work: {"name", "units": {a host and GPU: its latest runs}} */
};

/* The mean of a unit's runs, with an interval if they give one. */
struct figure unit_figure(const json_t *runs, const char *metric);
/* The host, or all the hosts of a run on several. */
const char *place_of(const json_t *record);
bool is_of_one_node(const json_t *record);

/* `list` is "problems" or "doubts". `source` is the record to repeat, or NULL. */
json_t *fleet_note(const struct fleet *, const char *list, const char *kind, const char *host,
                   const json_t *source, const char *format, ...) PRINTF_LIKE(6);

/* Its interval reaches half the expected value, or with `side` 1 twice that, so that it can
 * clear nobody. */
bool is_too_vague(struct figure, double expected, int side);
/* "too unsteady to judge (40% to 160% of it): measure it again" */
struct phrase unsteady_phrase(struct figure, double expected);

/* The median of positive values, without any that are far behind, and the share of it below which
 * one of `tests` would hardly lie by chance. */
struct norm {
    double median, spread, chance_floor;
};
struct norm norm_of(const double *values, size_t count, double tests);

void judge_speeds(const struct fleet *);
void judge_links(const struct fleet *, const json_t *record);
void list_differences(const struct fleet *);
enum status judge_by_spec(const struct fleet *, struct error *);
/* A host's versions and settings, by dotted names. */
json_t *facts_of(const json_t *record);
