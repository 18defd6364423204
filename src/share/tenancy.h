/* A tenant's own side: its model on its device, at work when it is told to be. */
#pragma once

#include "share/tenants.h"

/* What a tenant is told, as "do". It replies to each. */
enum order {
    ORDER_OPEN,
    ORDER_WARM,
    ORDER_MEASURE, /* from "start" for "duration"; it then works on until its next order */
    ORDER_REST,
    ORDER_CLOSE,
};

struct lease {
    struct tenant_config config; /* with its device and threads settled */
    int number;
    const struct gpu_part *part;
    int channel;
};

/* Follows orders until the channel closes. A `pthread_create` may start it. */
void *tenant_work(void *lease);

/* Finds bad input, and fills in the record's config. It starts no GPU's driver. */
enum status tenant_describe(const struct tenant_config *, json_t *record, struct error *);
