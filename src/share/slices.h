/* Which card the tenants use, and which of its MIG slices. */
#pragma once

#include "share/config.h"
#include "system/mig/change.h"

/* Card N of CUDA_VISIBLE_DEVICES, or without that of nvidia-smi's list. */
enum status find_card(int number, struct card *, struct error *);

struct slicing {
    const struct tenants *tenants;
    int count; /* of slices: one for each tenant, or one for all */
    struct mig_device chosen[MOST_MIG_DEVICES];
};

/* Fill in the first group of members. From the slices that exist. */
enum status choose_slices(struct slicing *, const struct card *, struct error *);
/* The layout that would have them. Tenants that name no slice get equal ones, as large as fit. */
enum status wish_slices(const struct slicing *, const struct card *, struct mig_wish *,
                        struct error *);

/* The card's layout, with the names of the tenants in their slices. NULL if it cannot be read. */
json_t *describe_slicing(const struct slicing *, const struct card *);
