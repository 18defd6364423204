/* Where attention's matrices lie in its operands, for both ways of computing it. */
#pragma once

#include "backend/cuda/launches.h"
#include "ops/ops.h"

/* Of all heads, in elements. The next head lies one head's size further on. */
struct attention_part {
    int slot; /* of the input, and of its gradient among the outputs */
    int64_t offset, rows, row_stride;
};

struct attention_parts {
    struct attention_part queries, keys, values, result;
    struct head_group all;
    float scale;
};

static inline struct attention_parts attention_parts_of(const struct call *call)
{
    const int64_t heads = ATTRS(attention_attrs, call)->heads, width = attention_width(call);
    const int64_t batch = call->in[0].dim[0], queries = call->in[0].dim[1],
                  keys = attention_keys(call), size = width / heads;
    const int slot = has_input(call, ATTENTION_MEMORY) ? ATTENTION_MEMORY : ATTENTION_QUERIES;
    const int64_t stride = call->in[slot].dim[2], halves_in_pack = PACK_BYTES / 2;
    return (struct attention_parts){
        .queries = {ATTENTION_QUERIES, 0, queries, call->in[0].dim[2]},
        .keys = {slot, stride - 2 * width, keys, stride},
        .values = {slot, stride - width, keys, stride},
        .result = {ATTENTION_RESULT, 0, queries, width},
        .all = {0, 1, batch * heads, batch, queries, keys, size,
                (keys + halves_in_pack - 1) / halves_in_pack * halves_in_pack},
        .scale = (float)(1 / sqrt((double)size)),
    };
}

/* A warp for each of `rows` rows. */
static inline struct launch attention_launch(const struct kernel *kernel, const char *name,
                                             struct head_group group, int64_t rows, int64_t columns)
{
    struct launch launch = launch_over_rows(
        kernel, (struct coverage){"attention.h", name, kernel->call->in[0].dtype, rows, columns});
    launch.arguments.group = group;
    launch.arguments.drop_below =
        drop_threshold(ATTRS(attention_attrs, kernel->call)->dropout.probability);
    return launch;
}
