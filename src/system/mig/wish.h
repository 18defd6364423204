/* A layout as a user asks for it, by the names of its slices. */
#pragma once

#include "system/mig/geometry.h"

struct mig_wish {
    bool is_on;
    int count;
    struct phrase names[MOST_SLICES];
};

/* Bad input if there are too many. */
enum status mig_wish_add(struct mig_wish *, const char *name, long count, struct error *);
/* "3g,2g.20gb,2x1g", "9,14,19", "empty" or "off" */
enum status mig_wish_parse(struct mig_wish *, const char *text, struct error *);
/* Bad input for a name that the card lacks, or for slices that do not fit together. */
enum status mig_wish_place(const struct mig_wish *, const struct mig_geometry *,
                           struct mig_layout *, struct error *);

/* What a file of NVIDIA's mig-parted asks of one card. `config` may be NULL if there is one. */
struct parted_request {
    const char *path, *config;
    int index;
    unsigned pci_id;
};
enum status parted_read(const struct parted_request *, struct mig_wish *, struct error *);
/* With one config, named "trainmark", for one card or, if the index is negative, for all. */
enum status parted_write(const char *path, const struct mig_layout *, int index, struct error *);
