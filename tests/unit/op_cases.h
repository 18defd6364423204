/* One table of small graphs. It drives both the numeric gradients and the kernel comparisons, so a
 * new operator needs only rows here. */
#pragma once

#include "engine/engine.h"
#include "ops/ops.h"

enum { CASE_INPUTS = 4 };

struct op_case {
    const char *name;
    tensor (*build)(const tensor *x, const struct op_case *);
    struct shape inputs[CASE_INPUTS]; /* floats; labels are made by the builder */
    struct window_args window;
    int number; /* groups, a size or flags, as the builder reads it */
    int again;  /* if not 0, the result is replaced by its gradient for input again - 1 */
    /* For numeric gradients: the bound of the floats if not 4, and of the input "lengths". */
    int spread, longest;
    bool is_large; /* for blocking and threading: too slow for numeric gradients */
};

/* Ends with a row that has no name. */
extern const struct op_case op_cases[];
struct op_case case_called(const char *name);

/* Inputs "x0".., the output "y", and "d0".. as gradients of the sum of y times the input "w". A
 * gradient that is not there has no output. */
struct plan *build_op_case(struct engine *, const struct op_case *);

tensor build_convolution(const tensor *x, const struct op_case *);
