/* Relates a job on several ranks to the same job on one. */
#pragma once

#include "record/record.h"

/* Whether the two train or infer alike, apart from how many ranks do it and how those communicate.
 */
bool is_same_job(const json_t *a, const json_t *b);

bool is_same_job_at_any_batch(const json_t *a, const json_t *b);

/* One rank with all of a host's cores is no measure for ranks that split them. */
bool has_same_threads(const json_t *a, const json_t *b);

/* If `earlier` holds such a record of one rank, that becomes the base of the record's efficiency.
 */
void scaling_relate(json_t *record, const json_t *earlier);
