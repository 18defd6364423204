/* The host's side of our own kernels: a launch is prepared once, and given its addresses to run. */
#pragma once

#include "backend/cuda/kernels/arguments.h"
#include "backend/cuda/modules.h"

struct launch {
    CUfunction function;
    struct grid grid;
    struct node_arguments arguments;
    int first_input; /* for run_launches: the input that the kernel sees as its first */
};

/* What a launch covers. Its flavour follows from the type and from `divisible`, which packs must
 * divide. */
struct coverage {
    const char *file, *name;
    enum dtype real;
    int64_t rows, columns, divisible;
};

/* The tensor's own rows and columns, in packs that may span rows, or that may not. */
struct coverage all_packs(const char *file, const char *name, const struct shape *);
struct coverage packs_by_row(const char *file, const char *name, const struct shape *);

/* With the call's attributes and activation. Threads stride over packs, or warps over rows. */
struct launch launch_over_packs(const struct kernel *, struct coverage);
struct launch launch_over_rows(const struct kernel *, struct coverage);

void launch_run(const struct kernel *, const struct launch *, const struct operands *);

/* For a kernel that is nothing but launches: its `prepare` adds them, and its `run` is this. */
struct launch *add_launch(struct kernel *, struct launch);
void run_launches(const struct kernel *, const struct operands *);

/* Turns what a library has left in output 0 into the call's result: the bias if asked, and the
 * epilogue. */
struct launch launch_epilogue(const struct kernel *);
void run_epilogue(const struct kernel *, const struct launch *, const struct operands *,
                  bool adds_bias);

/* Takes `to`'s columns from rows of `available` elements, starting at `first_column`. */
struct launch launch_slice(const struct kernel *, const struct shape *to, int64_t available,
                           int64_t first_column);

/* For node_arguments.drop_below. */
uint64_t drop_threshold(double probability);

#define OWN_KERNEL(op, prepare)                                                                    \
    {                                                                                              \
        &(op), "trainmark", (prepare), run_launches                                                \
    }
