/* What slices a kind of GPU has, and where each may lie. None of this needs a GPU. */
#pragma once

#include "base/text.h"
#include "record/record.h"

enum { MOST_SLICES = 8, MOST_PROFILES = 32, MOST_PARTS = 8 };

/* A card's memory is a row of units, and a slice takes `span` of them from one of its `starts`. */
struct mig_profile {
    char name[32]; /* "3g.40gb" */
    int id, compute, span;
    unsigned starts; /* bit k for unit k; 0 if they are not known */
    int most, multiprocessors;
    double memory;
};

struct mig_geometry {
    const char *kind; /* "a100-80gb", or NULL for a card that has no table here */
    int count;
    struct mig_profile profiles[MOST_PROFILES]; /* by compute, then by memory */
};

/* From a kind or from the driver's name for a card. False if there is no table. */
bool mig_geometry_for(const char *name, struct mig_geometry *);
/* "a30, a100-40gb, ..." */
struct phrase mig_known_kinds(void);
void mig_sort_profiles(struct mig_geometry *);
int mig_memory_units(const struct mig_geometry *);

/* By its name, its id, or as "3g" for the smallest of that size. NULL if there is none. */
const struct mig_profile *mig_find_profile(const struct mig_geometry *, const char *name);
/* It has no suffix, such as +me. */
bool mig_is_plain(const struct mig_profile *);
json_t *mig_describe_profiles(const struct mig_geometry *);

/* NVIDIA's GPU instance, with its compute instances as parts. CUDA sees only the parts. */
struct mig_slice {
    struct mig_profile profile;
    int start; /* -1 if it is not known */
    int part_count;
    struct mig_part {
        int id; /* of its profile, or -1 for the one that fills the slice */
        int compute, start, span;
    } parts[MOST_PARTS];
    int id; /* NVML's, if it exists */
};

struct mig_layout {
    bool is_on;
    int count;
    struct mig_slice slices[MOST_SLICES];
};

/* A slice of one part, with no place yet. The layout must have room. */
void mig_add_slice(struct mig_layout *, const struct mig_profile *);
/* Gives each slice a start, and keeps their order. False if they cannot lie side by side. */
bool mig_place(struct mig_layout *);
/* Every set of plain slices that can be placed, the largest slice first. To be freed. */
struct mig_layout *mig_all_layouts(const struct mig_geometry *, int *count);
/* Whether `whole` has each slice that `part` has, wherever it lies. */
bool mig_contains(const struct mig_layout *whole, const struct mig_layout *part);

/* "3g.40gb,2x2g.20gb", "empty" or "off", which `mig apply` reads. */
struct phrase mig_layout_name(const struct mig_layout *);
/* As records have it, and back again. False for JSON that holds no layout. */
json_t *mig_describe_layout(const struct mig_layout *, int memory_units);
bool mig_layout_from(const json_t *, struct mig_layout *);
