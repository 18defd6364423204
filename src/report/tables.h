/* Tables that both the terminal and the report show. */
#pragma once

#include "analysis/groups.h"
#include "report/table.h"

struct table system_table(const json_t *system);

/* Of a record's "profile". Long lists end with a row for the rest, so that each sums to the step.
 */
struct table passes_table(const json_t *profile);
struct table operators_table(const json_t *profile);
struct table layers_table(const json_t *profile);
struct table laggards_table(const json_t *profile);
struct table layer_memory_table(const json_t *profile);

/* Of a probe's record. */
struct table matmul_table(const json_t *record);
struct table working_set_table(const json_t *record);
struct table traffic_table(const json_t *record);
struct table numa_table(const json_t *record);
struct table soak_table(const json_t *record);

enum { MEMORY_ROLES = 5 };
extern const char *const memory_roles[MEMORY_ROLES];
