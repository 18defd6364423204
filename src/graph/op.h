/* An operator: one constant object, whose address is its identity. It knows nothing of devices. */
#pragma once

#include "graph/shape.h"

struct graph;

/* The handle that builders pass around. Id 0 is an absent tensor; a negative id is poisoned. */
typedef struct {
    struct graph *graph;
    int32_t id;
} tensor;

enum {
    EPILOGUE_ADDEND = 1,
    EPILOGUE_ACTIVATION = 2,
    EPILOGUE_GATE = 4,
    EPILOGUE_ALL = 7,
};

struct range {
    double low, high;
};

/* What a gradient rule is given. Arrays are indexed by slot. */
struct gradient_rule {
    const struct call *call;
    const tensor *in, *out, *d_out;
    enum activation activation; /* still to be differentiated: see gradient_covers_activation */
    tensor *d_in;               /* the result */
};

typedef void plain_function(const struct call *, void *const *in, int64_t index, double *out);

#define PLAIN(function) .plain = (function), .plain_names = {#function}
#define PLAIN_OF_OUTPUT(slot, function)                                                            \
    .plain_by_output[slot] = (function), .plain_names[slot] = #function

struct op_def {
    const char *name;
    plain_function *plain;
    plain_function *plain_by_output[MAX_OUTPUTS]; /* in place of `plain` */
    const char *plain_names[MAX_OUTPUTS];         /* for a device that compiles them */

    /* Only for a recurrence: 1 or -1. Its outputs are batch x steps x columns, and each step
     * follows from the one before it in that direction. */
    int (*direction)(const struct call *);

    /* Sets d_in[slot] for each input that has a gradient, by appending ordinary nodes. Those that
     * nobody needs are pruned later. NULL: the operator cannot be differentiated. */
    void (*gradient)(const struct gradient_rule *);
    /* The rule handles the epilogue's activation itself, when no addend or gate comes with it. */
    bool gradient_covers_activation;

    /* Model FLOPs: those of the convolutions and matrix products in it. */
    double (*flops)(const struct call *);

    /* If a call passes over part of input 0: the most elements of it that it reads. */
    int64_t (*elements_read)(const struct call *);

    /* Fills in the values [low, high) that a check may feed to inputs that cannot take any. */
    void (*restrict_inputs)(const struct call *, struct range *by_slot);
    /* If not 0, those values reach only so many rows of input 0, and a check makes no more. */
    int64_t checked_rows;

    /* For an output in which a few elements follow a rule of their own, and random samples would
     * miss them: such an element near `index`. */
    int64_t (*rare_element)(const struct call *, void *const *in, int64_t index);

    /* With 16-bit activations, these operands are all of that type or all floats, and the others
     * stay as they are. Bit k is slot k. The epilogue's inputs have the type of output 0. */
    unsigned narrow_inputs, narrow_outputs;
    bool widens; /* output 0, and with it a bias in slot 2, may be floats all the same */

    unsigned epilogues;     /* those that may be fused into it */
    unsigned may_overwrite; /* bit k: output 0 may take the place of input k */
    bool repeats;           /* it is one cheap pass, so backward may compute it again */
    bool updates; /* inputs from 0 to the first absent one change in place, and are the outputs */
};

/* Sets out[slot] before the epilogue, and with one kernel for all outputs the others too. `in` has
 * the outputs' addresses after the inputs'. */
void call_plain(const struct op_def *, const struct call *, void *const *in, int slot,
                int64_t index, double out[MAX_OUTPUTS]);

unsigned call_epilogues(const struct call *);
double call_flops(const struct op_def *, const struct call *);
/* The least traffic that the call can cause: each operand once, as far as it is read. */
double call_bytes(const struct op_def *, const struct call *);
/* "conv+add+relu" */
struct phrase call_name(const struct op_def *, const struct call *);
/* "16x3x224x224, 64x3x7x7 -> 16x64x112x112" */
struct phrase call_shapes(const struct call *);
