/* What a tenant would get from one MIG slice, by stored records. docs/mig.md has the rules. */
#pragma once

#include "share/tenants.h"
#include "system/mig/geometry.h"

struct slice_speed {
    double rate; /* samples/s within its latency limit; 0 if it cannot use the slice */
    bool is_estimate;
    struct phrase basis; /* how that is known, or why it is 0 */
};

struct speed_source {
    const json_t *records;
    const struct mig_geometry *geometry;
    const char *card; /* the driver's name for it, or NULL */
};

/* One for each profile. Bad input if the model is unknown, or if no record is about the tenant. */
enum status slice_speeds(const struct speed_source *, const struct tenant_config *,
                         struct slice_speed *speeds, struct error *);
