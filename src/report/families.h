/* Records that differ only in a few settings, gathered so that a chart can show those. */
#pragma once

#include "report/report.h"

/* Arrays of the finished records that `belongs`, by machine and by all their settings except those
 * in `varying`, between spaces. The latest family comes first. */
json_t *gather_families(const json_t *records, bool (*belongs)(const json_t *),
                        const char *varying);

/* The line of that name, which is added if it is new. NULL once the chart is full. */
struct line *line_named(struct xy_chart *, const char *name, enum line_style);
/* Orders the points of each line, and averages those at one x. */
void tidy_lines(struct xy_chart *);

/* A line of the share of requests that took at most so long, from a record's or a tenant's series.
 */
void add_distribution(struct xy_chart *, const char *name, const json_t *measured);
#define DISTRIBUTION_CHART                                                                         \
    {                                                                                              \
        {"latency, ms", .is_log = true},                                                           \
        {                                                                                          \
            "% of the requests"                                                                    \
        }                                                                                          \
    }
