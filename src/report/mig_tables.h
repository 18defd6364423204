/* MIG layouts and plans, for both the terminal and the report. */
#pragma once

#include "record/record.h"
#include "report/table.h"

/* "|3g         |2g   |1g|..|", three letters for each unit of memory. */
struct phrase layout_strip(const json_t *layout);
/* To be freed; NULL for a layout with no slices. */
char *layout_svg(const json_t *layout, const char *title, bool is_estimate);

struct table profiles_table(const json_t *profiles);
struct table legal_layouts_table(const json_t *layouts);
/* What each tenant gets in one layout of a plan, and all its layouts side by side. */
struct table planned_tenants_table(const json_t *layout);
struct table ranked_layouts_table(const json_t *plan);
/* "For a100-80gb, the best layout is 7x1g.10gb." */
struct phrase plan_phrase(const json_t *record);
extern const char PLAN_CAVEAT[];

void print_cards(FILE *, const json_t *cards);
void print_plan(FILE *, const json_t *record);
void print_change(FILE *, const json_t *record);
