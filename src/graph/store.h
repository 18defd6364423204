/*
 * The parameter store: everything that outlives a step, shared by all plans of a model.
 *
 * Variables lie in one flat buffer. Trained ones come first, in the order in which backward
 * finishes their gradients; gradients and optimiser state repeat that layout in buffers of their
 * own. A range of it is therefore a bucket, for the optimiser or for an all-reduce.
 */
#pragma once

#include "graph/shape.h"

enum region {
    REGION_WEIGHTS,
    REGION_GRADIENTS,
    REGION_STATE_1,
    REGION_STATE_2,
    REGION_NARROW, /* the weights in 16 bits, at half their offsets */
    REGION_COUNT
};

enum variable_kind {
    VARIABLE_TRAINED,
    VARIABLE_FROZEN,
    VARIABLE_STATISTIC, /* saved, but not a parameter: batch norm's running values */
    VARIABLE_CONTROL,   /* not saved: the step count and the seed */
};

/* `scale` is the constant, the bound of the uniform, or the deviation of the normal. */
struct initializer {
    enum { INIT_DEFAULT, INIT_CONSTANT, INIT_UNIFORM, INIT_NORMAL, INIT_SEED } kind;
    double scale;
};

/* A checkpoint tensor that holds `rows` rows of a variable's first axis, perhaps transposed. */
struct saved_part {
    char *name;
    int64_t first_row, rows;
    bool transposed;
};

/* How published checkpoints of a model differ from what its store saves. Lists end with NULL, and
 * may be NULL. Patterns are fnmatch's. */
struct checkpoint_dialect {
    const char *base_prefix;      /* a checkpoint of the bare encoder lacks it */
    const char *const *old_names; /* pairs: a part of a name, and what it once was */
    const char *const *unused;    /* patterns of buffers and other heads, which are passed over */
    const char *const *optional;  /* patterns of the layers that start fresh if they are missing */
    const char *tied[2];          /* a copy that a checkpoint may hold, and its original */
};

struct variable {
    char *name;
    struct shape shape;
    enum variable_kind kind;
    struct initializer initializer;
    struct saved_part *parts; /* none: saved whole, under `name` */
    int part_count;
    bool placed;
    size_t offset;
};

struct store {
    struct variable *variables;
    int count;
    size_t bytes[REGION_COUNT];
    void *base[REGION_COUNT]; /* device addresses, owned by the engine */
};

/* A place in the store: `offset` bytes past a variable, or past the region's start if it is -1. */
struct store_place {
    enum region region;
    int variable;
    size_t offset;
};

void store_release(struct store *);

/* Both return the variable's index; store_find gives -1 for an unknown name. */
int store_find(const struct store *, const char *name);
int store_add(struct store *, const char *name, struct shape, enum variable_kind,
              struct initializer);

void store_add_saved_part(struct store *, int variable, const char *name, int64_t first_row,
                          int64_t rows, bool transposed);

/* Gives a variable the next free offset, unless it has one. */
void store_place(struct store *, int variable);
void store_place_rest(struct store *);

void *store_address(const struct store *, struct store_place);

/* Trained and frozen elements: what PyTorch counts as parameters. */
int64_t store_parameter_count(const struct store *);

/* Elements first .. first + count - 1 of a variable's initial value, in its own type. */
void variable_initial_values(const struct variable *, uint64_t seed, int64_t first, int64_t count,
                             void *values);
