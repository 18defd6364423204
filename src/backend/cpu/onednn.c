#include "backend/cpu/onednn.h"

#include "backend/cpu/onednn_parts.h"
#include "base/memory.h"
#include "ops/ops.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <stdlib.h>
#include <string.h>

struct phrase onednn_version(void)
{
    const dnnl_version_t *version = dnnl_version();
    return format_phrase("%d.%d.%d", version->major, version->minor, version->patch);
}

bool onednn_has_tiles(void)
{
    /* An instruction set's bits include those of all that it extends. */
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) ==
           dnnl_cpu_isa_avx512_core_amx;
}

void onednn_close(struct onednn *onednn)
{
    dnnl_primitive_attr_destroy(onednn->attributes);
    dnnl_stream_destroy(onednn->stream);
    dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

enum status onednn_open(const char *isa, struct onednn **opened, struct error *error)
{
    if (dnnl_version()->cpu_runtime != DNNL_RUNTIME_OMP)
        return FAIL(error, ST_UNSUPPORTED,
                    "this oneDNN was not built for OpenMP, so --threads would not govern it");
    /* Other processors have one instruction set, and refuse this call. */
    if (isa && strcmp(isa, "avx512") != 0)
        dnnl_set_max_cpu_isa(strcmp(isa, "avx2") == 0 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);

    struct onednn *onednn = xcalloc(1, sizeof *onednn);
    dnnl_status_t status = dnnl_engine_create(&onednn->engine, dnnl_cpu, 0);
#if DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 205
    /* ONEDNN_DEFAULT_FPMATH_MODE could otherwise turn fp32 into bf16 behind our back. */
    if (status == dnnl_success)
        status = dnnl_set_default_fpmath_mode(dnnl_fpmath_mode_strict);
#endif
    if (status == dnnl_success)
        status = dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_create(&onednn->attributes);
    if (status == dnnl_success)
        status =
            dnnl_primitive_attr_set_scratchpad_mode(onednn->attributes, dnnl_scratchpad_mode_user);
    if (status != dnnl_success) {
        onednn_close(onednn);
        return FAIL(error, ST_DEVICE, "oneDNN did not start: %s", dnnl_status2str(status));
    }
    *opened = onednn;
    return ST_OK;
}

/* oneDNN picks the filter's layout, so each run repacks a filter that is not fixed, or unpacks its
 * gradient. */
enum { MEMORY_X, MEMORY_Y, MEMORY_BIAS, MEMORY_FILTER, MEMORY_PACKED, MEMORY_SCRATCH, MEMORIES };

struct convolution {
    enum direction direction;
    dnnl_primitive_t convolve, repack;
    dnnl_memory_t memory[MEMORIES];
    size_t packed_bytes; /* at the front of the workspace */
};

static onednn_layout filter_layout(const struct conv_attrs *conv, dnnl_data_type_t type,
                                   bool stored)
{
    const int *kernel = conv->window.kernel;
    const dnnl_dims_t dims = {conv->groups, conv->out_channels / conv->groups,
                              conv->in_channels / conv->groups, kernel[0], kernel[1]};
    const dnnl_dims_t ungrouped = {dims[1], dims[2], dims[3], dims[4]};
    if (conv->groups > 1)
        return onednn_layout_new(5, dims, type, stored ? dnnl_gohwi : dnnl_format_tag_any);
    return onednn_layout_new(4, ungrouped, type, stored ? dnnl_ohwi : dnnl_format_tag_any);
}

static onednn_layout image_layout(int batch, int channels, const int size[2], dnnl_data_type_t type)
{
    return onednn_layout_new(4, (dnnl_dims_t){batch, channels, size[0], size[1]}, type, dnnl_nhwc);
}

static bool create_repack(struct convolution *state, dnnl_engine_t engine, onednn_layout stored,
                          onednn_layout packed)
{
    const bool unpacks = state->direction == DIRECTION_WEIGHT;
    dnnl_primitive_desc_t description;
    if (dnnl_reorder_primitive_desc_create(&description, unpacks ? packed : stored, engine,
                                           unpacks ? stored : packed, engine, NULL) != dnnl_success)
        return false;
    const dnnl_status_t status = dnnl_primitive_create(&state->repack, description);
    dnnl_primitive_desc_destroy(description);
    return status == dnnl_success;
}

static bool create_primitives(struct kernel *kernel, const struct onednn_convolution *problem,
                              onednn_layout stored, const_dnnl_primitive_desc_t description)
{
    struct convolution *state = kernel->state;
    dnnl_engine_t engine = cpu_of(kernel)->onednn->engine;
    if (!name_if_tuned(kernel, description))
        return false;

    const dnnl_query_t filter =
        state->direction == DIRECTION_WEIGHT ? dnnl_query_diff_weights_md : dnnl_query_weights_md;
    const onednn_layout layouts[MEMORIES] = {
        [MEMORY_X] = problem->x,
        [MEMORY_Y] = problem->y,
        [MEMORY_BIAS] = problem->bias,
        [MEMORY_FILTER] = stored,
        [MEMORY_PACKED] = dnnl_primitive_desc_query_md(description, filter, 0),
        [MEMORY_SCRATCH] = dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0),
    };
    for (int i = 0; i < MEMORIES; i++)
        if (layouts[i] &&
            dnnl_memory_create(&state->memory[i], layouts[i], engine, NULL) != dnnl_success)
            return false;
    state->packed_bytes = align_bytes(dnnl_memory_desc_get_size(layouts[MEMORY_PACKED]));
    if (kernel->call->has_fixed_weights) {
        kernel->packed_bytes = state->packed_bytes;
        state->packed_bytes = 0;
    }
    kernel->workspace_bytes =
        state->packed_bytes + dnnl_memory_desc_get_size(layouts[MEMORY_SCRATCH]);
    return dnnl_primitive_create(&state->convolve, description) == dnnl_success &&
           create_repack(state, engine, stored, layouts[MEMORY_PACKED]);
}

static bool describe_and_create(struct kernel *kernel, const struct onednn_convolution *problem,
                                onednn_layout stored)
{
    const struct onednn *onednn = cpu_of(kernel)->onednn;
    const enum direction direction = ((struct convolution *)kernel->state)->direction;
    dnnl_primitive_desc_t forward = onednn_describe_convolution(onednn->engine, DIRECTION_FORWARD,
                                                                problem, onednn->attributes, NULL);
    dnnl_primitive_desc_t backward = NULL;
    if (forward && direction != DIRECTION_FORWARD)
        backward = onednn_describe_convolution(onednn->engine, direction, problem,
                                               onednn->attributes, forward);
    const_dnnl_primitive_desc_t wanted = direction == DIRECTION_FORWARD ? forward : backward;
    const bool created = wanted && create_primitives(kernel, problem, stored, wanted);
    dnnl_primitive_desc_destroy(backward);
    dnnl_primitive_desc_destroy(forward);
    return created;
}

static bool prepare_convolution(struct kernel *kernel)
{
    const struct conv_attrs *conv = ATTRS(conv_attrs, kernel->call);
    const struct window *window = &conv->window;
    struct convolution *state = kernel->state = xcalloc(1, sizeof *state);
    state->direction = kernel->op == &op_conv              ? DIRECTION_FORWARD
                       : kernel->op == &op_conv_grad_input ? DIRECTION_INPUT
                                                           : DIRECTION_WEIGHT;
    const bool biased = has_input(kernel->call, 2);
    const dnnl_data_type_t type = type_of(&kernel->call->out[0]); /* of every operand */
    const struct onednn_convolution problem = {
        .x = image_layout(window->batch, conv->in_channels, window->in, type),
        .filter = filter_layout(conv, type, false),
        .bias =
            biased ? onednn_layout_new(1, (dnnl_dims_t){conv->out_channels}, type, dnnl_x) : NULL,
        .y = image_layout(window->batch, conv->out_channels, window->out, type),
        .stride = {window->stride[0], window->stride[1]},
        .pad = {window->pad[0], window->pad[1]},
    };
    const onednn_layout stored = filter_layout(conv, type, true);
    const bool accepted = problem.x && problem.filter && (problem.bias || !biased) && problem.y &&
                          stored && describe_and_create(kernel, &problem, stored);
    const onednn_layout layouts[] = {problem.x, problem.filter, problem.bias, problem.y, stored};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        onednn_layout_free(layouts[i]);
    return accepted;
}

static void release_convolution(struct kernel *kernel)
{
    struct convolution *state = kernel->state;
    for (int i = 0; i < MEMORIES; i++)
        dnnl_memory_destroy(state->memory[i]);
    dnnl_primitive_destroy(state->convolve);
    dnnl_primitive_destroy(state->repack);
    free(state);
}

static void run_repack(const struct kernel *kernel, int from, int to)
{
    const struct convolution *state = kernel->state;
    const dnnl_exec_arg_t args[] = {{DNNL_ARG_FROM, state->memory[from]},
                                    {DNNL_ARG_TO, state->memory[to]}};
    latch(kernel, dnnl_primitive_execute(state->repack, cpu_of(kernel)->onednn->stream, 2, args));
}

static void pack_convolution(const struct kernel *kernel, const struct operands *operands)
{
    const struct convolution *state = kernel->state;
    latch(kernel, dnnl_memory_set_data_handle(state->memory[MEMORY_FILTER], operands->in[1]));
    latch(kernel, dnnl_memory_set_data_handle(state->memory[MEMORY_PACKED], operands->packed));
    run_repack(kernel, MEMORY_FILTER, MEMORY_PACKED);
}

static void run_convolution(const struct kernel *kernel, const struct operands *operands)
{
    const struct convolution *state = kernel->state;
    void *const *in = operands->in, *out = operands->out[0];
    const struct {
        void *x, *y, *filter;
        int x_arg, y_arg, filter_arg;
    } roles[] =
        {
            [DIRECTION_FORWARD] = {in[0], out, in[1], DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS},
            [DIRECTION_INPUT] = {out, in[0], in[1], DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST,
                                 DNNL_ARG_WEIGHTS},
            [DIRECTION_WEIGHT] = {in[0], in[1], out, DNNL_ARG_SRC, DNNL_ARG_DIFF_DST,
                                  DNNL_ARG_DIFF_WEIGHTS},
        },
      *role = &roles[state->direction];
    void *const addresses[MEMORIES] = {
        [MEMORY_X] = role->x,
        [MEMORY_Y] = role->y,
        [MEMORY_BIAS] = in[2],
        [MEMORY_FILTER] = role->filter,
        [MEMORY_PACKED] = kernel->packed_bytes ? operands->packed : operands->workspace,
        [MEMORY_SCRATCH] = (char *)operands->workspace + state->packed_bytes,
    };
    for (int i = 0; i < MEMORIES; i++)
        if (state->memory[i])
            latch(kernel, dnnl_memory_set_data_handle(state->memory[i], addresses[i]));

    /* oneDNN passes over an argument whose memory is NULL. */
    const dnnl_exec_arg_t args[] = {
        {role->x_arg, state->memory[MEMORY_X]},
        {role->y_arg, state->memory[MEMORY_Y]},
        {role->filter_arg, state->memory[MEMORY_PACKED]},
        {DNNL_ARG_BIAS, state->memory[MEMORY_BIAS]},
        {DNNL_ARG_SCRATCHPAD, state->memory[MEMORY_SCRATCH]},
    };
    dnnl_stream_t stream = cpu_of(kernel)->onednn->stream;
    if (state->direction != DIRECTION_WEIGHT && !kernel->packed_bytes)
        run_repack(kernel, MEMORY_FILTER, MEMORY_PACKED);
    latch(kernel, dnnl_primitive_execute(state->convolve, stream, COUNT_OF(args), args));
    if (state->direction == DIRECTION_WEIGHT)
        run_repack(kernel, MEMORY_PACKED, MEMORY_FILTER);
    latch(kernel, dnnl_stream_wait(stream));
    cpu_finish(kernel, operands, NULL);
}

#define CONVOLUTION(op, type)                                                                      \
    &(const struct kernel_def)                                                                     \
    {                                                                                              \
        (op), "onednn", prepare_convolution, run_convolution, release_convolution,                 \
            pack_convolution, .activations = (type)                                                \
    }

const struct kernel_def *const onednn_kernels[] = {
    CONVOLUTION(&op_conv, DT_F32),
    CONVOLUTION(&op_conv_grad_input, DT_F32),
    CONVOLUTION(&op_conv_grad_weight, DT_F32),
    &onednn_sgemm,
    NULL,
};

const struct kernel_def *const onednn_bf16_kernels[] = {
    CONVOLUTION(&op_conv, DT_BF16),
    CONVOLUTION(&op_conv_grad_input, DT_BF16),
    CONVOLUTION(&op_conv_grad_weight, DT_BF16),
    &onednn_bf16_product,
    NULL,
};
