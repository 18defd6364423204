/* Ranks the layouts of a GPU for its tenants. */
#pragma once

#include "analysis/slice_speeds.h"

enum { MOST_PLANNED_TENANTS = 16 };

/* The best layouts, best first, as records have them: with a "tenant" in each slice, "met", and
 * "tenants" that say what each gets. Bad input goes into `mistakes`, and the result is then NULL.
 */
json_t *rank_layouts(const struct speed_source *, const struct tenants *, json_t *mistakes);
