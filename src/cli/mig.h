/* What the actions of `mig` share. */
#pragma once

#include "cli/session.h"
#include "share/tenants.h"

struct mig_config {
    struct tenant_config tenant; /* its model is the word after the action, and so a layout too */
    int action;
    const char *gpu, *tenants, *from, *to, *parted_config;
    bool is_dry;
};

/* The N of --device cuda:N or --device N, or -1 if it names no one card. */
enum status mig_card_number(const struct mig_config *, int *number, struct error *);

/* Fills in the record, and prints it. */
enum status mig_plan(const struct session *, const struct mig_config *, json_t *record,
                     struct error *);
/* From --gpu. */
struct mig_geometry;
enum status mig_named_geometry(const char *gpu, struct mig_geometry *, struct error *);
