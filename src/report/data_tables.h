/* Tables about data, storage and inference that both the terminal and the report show. */
#pragma once

#include "analysis/groups.h"
#include "report/table.h"

/* "imagenet look-alike, shards, cold" */
struct phrase source_phrase(const json_t *record);

/* Of a record with its details. */
struct table scan_table(const json_t *record);
struct table stages_table(const json_t *record);
struct table storage_table(const json_t *record);
struct table storage_summary_table(const json_t *record);

/* What a record of `data` found or wrote, in sentences. */
void describe_data(json_t *sentences, const json_t *record);
