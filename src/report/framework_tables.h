/* Other frameworks, for both the terminal and the report. */
#pragma once

#include "analysis/frameworks.h"
#include "report/table.h"

/* "resnet50, batch 16" */
struct phrase contest_phrase(const struct contest *, bool with_machine);
double contest_share(const struct contest *, const struct run_group *);

struct table contests_table(const struct contests *, bool with_machine);

/* Of a record that a framework profiled. */
struct table framework_operators_table(const json_t *record);

/* The time of each family of operators, for the entrants that were profiled. Empty unless several
 * were. */
struct side_by_side {
    struct table table;
    struct phrase headings[TABLE_MAX_COLUMNS];
};
void families_side_by_side(struct side_by_side *, const struct contest *);

/* "torch 2.13.0, python 3.11.9" */
struct phrase pairs_phrase(json_t *object, const char *between);
