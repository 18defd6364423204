/* The "pairs" of a stored record. A thousand nodes have a million, which as JSON values would take
 * seconds and half a gigabyte. */
#pragma once

#include "record/record.h"

struct stored_link {
    double from, to, bandwidth; /* NaN if it is missing */
};

/* To be freed. */
struct stored_link *record_links(const json_t *record, size_t *count);
