/* A whole GPU and its slices, through NVML. Nothing here starts CUDA, which would hold a slice. */
#pragma once

#include "system/mig/geometry.h"

struct card {
    void *handle;
    int index; /* as nvidia-smi counts */
    char name[96], uuid[96], bus_id[32];
    unsigned pci_id;
    bool has_mig, is_on, will_be_on; /* the last is for after its next reset */
};

/* What a process can be given in CUDA_VISIBLE_DEVICES. */
struct mig_device {
    char uuid[96];
    struct mig_profile profile;
    int slice_id;
    bool fills_slice; /* or else it shares the slice's memory */
};
enum { MOST_MIG_DEVICES = 16 };

/* ST_UNSUPPORTED if there is none. */
enum status card_count(int *, struct error *);
enum status card_open(int index, struct card *, struct error *);

/* With MIG off, NVML may name no profile. Without privilege, the starts come from a table. */
enum status card_geometry(const struct card *, struct mig_geometry *, struct error *);
enum status card_devices(const struct card *, struct mig_device *, int *count, struct error *);

/* The rest need privilege, and are ST_UNSUPPORTED without it. */
enum status card_layout(const struct card *, struct mig_layout *, struct error *);
enum status card_count_users(const struct card *, int *processes, struct error *);
enum status card_set_mode(struct card *, bool is_on, struct error *);
/* Makes or destroys a slice, or with `part` that part of it. */
enum status card_create(const struct card *, const struct mig_slice *, const struct mig_part *part,
                        struct error *);
enum status card_destroy(const struct card *, const struct mig_slice *, const struct mig_part *part,
                         struct error *);
