/*
 * Attention by cuDNN's fused engines, which never store the scores. They recognise a graph by its
 * pattern, so the order of these operations is not free: it is that of NVIDIA's own front end.
 */
#include "backend/cuda/attention_parts.h"
#include "backend/cuda/candidates.h"
#include "backend/cuda/dnn_graph.h"
#include "base/memory.h"

/* Earlier versions each need their own workarounds. */
enum { OLDEST_CUDNN = 91600, OLDEST_GPU = 80, LARGEST_HEAD = 128, HEAD_MULTIPLE = 8 };

/* cuDNN takes a second or more to compile an engine. Layers whose calls differ only in the stream
 * of their dropout have the same graph, and so share one. */
struct attention_engine {
    struct attention_engine *next;
    int users;
    struct call call; /* with stream 0 */
    struct kernel first;
    struct dnn_graph graph;
};

struct fused {
    struct dnn_graph graph; /* until it has an engine */
    struct attention_engine *engine;
    struct attention_parts parts;
    const struct attention_attrs *attrs;
    cudnnDataType_t type;
    struct dnn_tensor query_counts, key_counts, mask, scale;
    struct dnn_place counts_at, mask_at;
    struct launch list_lengths, draw_mask, clear_padding;
};

static struct dnn_tensor heads_of(struct fused *fused, struct attention_part part, int kind,
                                  bool is_transposed)
{
    const struct head_group *all = &fused->parts.all;
    const struct dnn_shape shape = {fused->type,
                                    {all->batch, fused->attrs->heads, part.rows, all->size},
                                    {part.rows * part.row_stride, all->size, part.row_stride, 1}};
    return dnn_tensor(&fused->graph, is_transposed ? dnn_transposed(shape) : shape,
                      (struct dnn_place){kind, part.slot, (size_t)part.offset * sizeof(uint16_t)});
}

static struct dnn_tensor like_result(struct fused *fused, int kind, int slot)
{
    struct attention_part part = fused->parts.result;
    part.slot = slot;
    return heads_of(fused, part, kind, false);
}

static struct dnn_shape by_query(const struct fused *fused, int64_t columns)
{
    return dnn_row_major(CUDNN_DATA_FLOAT, fused->parts.all.batch, fused->attrs->heads,
                         fused->parts.all.queries, columns);
}

static struct dnn_tensor keep_where(struct dnn_graph *graph, struct dnn_tensor scores,
                                    struct dnn_tensor condition)
{
    return POINTWISE(graph, BINARY_SELECT, scores, dnn_scalar(graph, -INFINITY), condition);
}

static struct dnn_tensor hide_padding(struct fused *fused, struct dnn_tensor scores)
{
    struct dnn_graph *graph = &fused->graph;
    if (!fused->key_counts.descriptor)
        return scores;
    const struct dnn_tensor query = POINTWISE(graph, GEN_INDEX, scores, .axis = 2);
    const struct dnn_tensor key = POINTWISE(graph, GEN_INDEX, scores, .axis = 3);
    const struct dnn_tensor has_query = POINTWISE(graph, CMP_LT, query, fused->query_counts);
    const struct dnn_tensor has_key = POINTWISE(graph, CMP_LT, key, fused->key_counts);
    return keep_where(graph, scores, POINTWISE(graph, LOGICAL_AND, has_query, has_key));
}

static struct dnn_tensor hide_future(struct fused *fused, struct dnn_tensor scores)
{
    struct dnn_graph *graph = &fused->graph;
    if (!fused->attrs->causal)
        return scores;
    const struct dnn_tensor query = POINTWISE(graph, GEN_INDEX, scores, .axis = 2);
    const struct dnn_tensor key = POINTWISE(graph, GEN_INDEX, scores, .axis = 3);
    return keep_where(graph, scores, POINTWISE(graph, CMP_GE, query, key));
}

static struct dnn_tensor by_query_and_key(struct fused *fused, struct dnn_tensor a,
                                          struct dnn_tensor b)
{
    return dnn_matmul(&fused->graph, (struct dnn_matmul){a, b, .rows = fused->query_counts,
                                                         .columns = fused->key_counts});
}

static struct dnn_tensor sum_over_keys(struct fused *fused, struct dnn_tensor a,
                                       struct dnn_tensor b, struct dnn_tensor result)
{
    return dnn_matmul(&fused->graph, (struct dnn_matmul){a, b, result, fused->query_counts,
                                                         .depth = fused->key_counts});
}

static void sum_over_queries(struct fused *fused, struct dnn_tensor a, struct dnn_tensor b,
                             struct attention_part result)
{
    a = dnn_transpose(&fused->graph, a, fused->type);
    dnn_matmul(&fused->graph, (struct dnn_matmul){a, b, heads_of(fused, result, DNN_OUTPUT, false),
                                                  fused->key_counts, .depth = fused->query_counts});
}

static struct dnn_tensor scores_of(struct fused *fused, struct dnn_tensor queries,
                                   struct dnn_tensor keys)
{
    return hide_padding(
        fused, POINTWISE(&fused->graph, MUL, by_query_and_key(fused, queries, keys), fused->scale));
}

static float kept_share(const struct fused *fused)
{
    return (float)(1 - fused->attrs->dropout.probability);
}

static void add_forward(struct fused *fused)
{
    struct dnn_graph *graph = &fused->graph;
    const struct attention_parts *parts = &fused->parts;
    const struct dnn_tensor queries = heads_of(fused, parts->queries, DNN_INPUT, false), none = {0};
    struct dnn_tensor x = hide_future(
        fused, scores_of(fused, queries, heads_of(fused, parts->keys, DNN_INPUT, true)));
    const struct dnn_tensor largest = dnn_reduce_rows(graph, CUDNN_REDUCE_TENSOR_MAX, x);
    x = POINTWISE(graph, EXP, POINTWISE(graph, SUB, x, largest));
    const struct dnn_tensor sum = dnn_reduce_rows(graph, CUDNN_REDUCE_TENSOR_ADD, x);
    const struct dnn_tensor log_sums =
        dnn_tensor(graph, by_query(fused, 1), (struct dnn_place){DNN_OUTPUT, 1});
    POINTWISE(graph, ADD, largest, POINTWISE(graph, LOG, sum), .result = log_sums);

    const struct dnn_tensor weights = dnn_virtual(graph, x.shape, fused->type);
    x = POINTWISE(graph, DIV, x, sum, .result = fused->mask.descriptor ? none : weights);
    if (fused->mask.descriptor)
        POINTWISE(graph, MUL, POINTWISE(graph, MUL, x, dnn_scalar(graph, 1 / kept_share(fused))),
                  fused->mask, .result = weights);
    const struct dnn_tensor values = heads_of(fused, parts->values, DNN_INPUT, false);
    sum_over_keys(fused, weights, values, like_result(fused, DNN_OUTPUT, 0));
}

static struct dnn_tensor in_scratch(struct dnn_graph *graph, struct dnn_shape shape)
{
    return dnn_tensor(graph, shape,
                      dnn_scratch(graph, (size_t)(shape.dim[0] * shape.stride[0]) * sizeof(float)));
}

static struct dnn_tensor times(struct dnn_graph *graph, struct dnn_tensor x,
                               struct dnn_tensor factor)
{
    return factor.descriptor ? POINTWISE(graph, MUL, x, factor) : x;
}

static void add_backward(struct fused *fused)
{
    struct dnn_graph *graph = &fused->graph;
    const struct attention_parts *parts = &fused->parts;
    const struct dnn_tensor queries = heads_of(fused, parts->queries, DNN_INPUT, false),
                            keys = heads_of(fused, parts->keys, DNN_INPUT, true);
    const struct dnn_tensor d_result = like_result(fused, DNN_INPUT, ATTENTION_D_RESULT),
                            result = like_result(fused, DNN_INPUT, ATTENTION_RESULT);
    const struct dnn_tensor log_sums =
        dnn_tensor(graph, by_query(fused, 1), (struct dnn_place){DNN_INPUT, ATTENTION_LOG_SUMS});
    const struct dnn_tensor undrop =
        fused->mask.descriptor ? dnn_scalar(graph, 1 / kept_share(fused)) : fused->mask;
    const struct dnn_tensor mean = in_scratch(graph, by_query(fused, 1));

    struct dnn_tensor x = dnn_virtual(graph, by_query(fused, parts->all.size), CUDNN_DATA_FLOAT);
    x = dnn_reduce_rows(graph, CUDNN_REDUCE_TENSOR_ADD,
                        POINTWISE(graph, MUL, d_result, result, .result = x));
    POINTWISE(graph, MUL, x, dnn_scalar(graph, kept_share(fused)), .result = mean);

    x = hide_future(fused, POINTWISE(graph, SUB, scores_of(fused, queries, keys), log_sums));
    const struct dnn_tensor weights = POINTWISE(graph, EXP, x);
    sum_over_queries(fused, times(graph, times(graph, weights, fused->mask), undrop), d_result,
                     parts->values);

    x = times(graph,
              by_query_and_key(fused, d_result, heads_of(fused, parts->values, DNN_INPUT, true)),
              fused->mask);
    x = times(graph, times(graph, POINTWISE(graph, SUB, x, mean), weights), undrop);
    const struct dnn_tensor d_products = times(graph, x, fused->scale);
    sum_over_queries(fused, d_products, queries, parts->keys);

    const struct dnn_tensor sums = in_scratch(graph, by_query(fused, parts->all.size));
    sum_over_keys(fused, d_products, dnn_transpose(graph, keys, fused->type), sums);
    POINTWISE(graph, IDENTITY, sums, .result = heads_of(fused, parts->queries, DNN_OUTPUT, false));
}

static void add_counts(struct kernel *kernel, struct fused *fused)
{
    const struct head_group all = fused->parts.all;
    const struct dnn_shape shape = dnn_row_major(CUDNN_DATA_INT32, all.batch, 1, 1, 1);
    const size_t bytes = align_bytes((size_t)all.batch * sizeof(int32_t));
    fused->counts_at = dnn_scratch(&fused->graph, bytes);
    fused->query_counts = dnn_tensor(&fused->graph, shape, fused->counts_at);
    fused->key_counts = dnn_tensor(&fused->graph, shape, dnn_scratch(&fused->graph, bytes));
    fused->list_lengths = attention_launch(kernel, "list_lengths", all, divide_up(all.batch, WARP),
                                           (int64_t)(bytes / sizeof(int32_t)));
    if (kernel->op == &op_attention_grad)
        fused->clear_padding = attention_launch(kernel, "clear_padding", all, all.batch * all.keys,
                                                fused->parts.keys.row_stride);
}

static void add_mask(struct kernel *kernel, struct fused *fused)
{
    const struct head_group all = fused->parts.all;
    struct dnn_shape shape = by_query(fused, all.key_room);
    shape.type = fused->type;
    shape.dim[3] = all.keys;
    fused->mask_at =
        dnn_scratch(&fused->graph, (size_t)(all.batch * shape.stride[0]) * sizeof(uint16_t));
    fused->mask = dnn_tensor(&fused->graph, shape, fused->mask_at);
    fused->draw_mask = attention_launch(kernel, "draw_mask", all, all.heads * all.queries, 0);
}

static bool find_engine(struct kernel *kernel, struct fused *fused)
{
    struct gpu *gpu = gpu_of(kernel);
    struct call call = *kernel->call;
    ((struct attention_attrs *)call.attrs)->dropout.stream = 0;
    struct attention_engine *engine = gpu->attention_engines;
    while (engine &&
           (engine->first.def != kernel->def || memcmp(&engine->call, &call, sizeof call) != 0))
        engine = engine->next;
    if (!engine) {
        if (!dnn_plan(&fused->graph, kernel, kernel->def->variant))
            return false;
        engine = xcalloc(1, sizeof *engine);
        *engine = (struct attention_engine){gpu->attention_engines, 0, call, *kernel, fused->graph};
        gpu->attention_engines = engine;
        fused->graph = (struct dnn_graph){0};
    }
    dnn_release(&fused->graph);
    fused->engine = engine;
    engine->users++;
    memcpy(kernel->name, engine->first.name, sizeof kernel->name);
    kernel->workspace_bytes = engine->first.workspace_bytes;
    kernel->varies = engine->first.varies;
    return true;
}

static void leave_engine(struct gpu *gpu, struct attention_engine *engine)
{
    if (!engine || --engine->users > 0)
        return;
    struct attention_engine **link = &gpu->attention_engines;
    while (*link != engine)
        link = &(*link)->next;
    *link = engine->next;
    dnn_release(&engine->graph);
    free(engine);
}

static bool prepare(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    struct gpu *gpu = gpu_of(kernel);
    struct fused *fused = kernel->state = xcalloc(1, sizeof *fused);
    *fused = (struct fused){{gpu},
                            NULL,
                            attention_parts_of(call),
                            ATTRS(attention_attrs, call),
                            dnn_type(call->in[0].dtype)};
    const struct head_group *all = &fused->parts.all;
    if (fused->type == CUDNN_DATA_FLOAT || gpu->libraries->cudnn_version < OLDEST_CUDNN ||
        gpu->facts->capability < OLDEST_GPU || all->size % HEAD_MULTIPLE ||
        all->size > LARGEST_HEAD || all->queries == 1 || kept_share(fused) == 0)
        return false;
    fused->scale = dnn_scalar(&fused->graph, fused->parts.scale);
    if (has_input(call, ATTENTION_LENGTHS))
        add_counts(kernel, fused);
    if (fused->attrs->dropout.probability > 0)
        add_mask(kernel, fused);
    (kernel->op == &op_attention ? add_forward : add_backward)(fused);
    kernel->varies = kernel->op == &op_attention_grad;
    kernel->executed_flops *= (kernel->varies ? 1.25 : 1) * (fused->attrs->causal ? 0.5 : 1);
    return find_engine(kernel, fused);
}

static void run_at(const struct kernel *kernel, const struct launch *launch,
                   struct operands operands, struct dnn_place place)
{
    operands.workspace = (char *)operands.workspace + place.offset;
    if (launch->function)
        launch_run(kernel, launch, &operands);
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const struct fused *fused = kernel->state;
    run_at(kernel, &fused->list_lengths, *operands, fused->counts_at);
    run_at(kernel, &fused->draw_mask, *operands, fused->mask_at);
    dnn_run(&fused->engine->graph, operands);
    struct operands of_keys = *operands;
    of_keys.out[0] = operands->out[fused->parts.keys.slot];
    if (fused->clear_padding.function)
        launch_run(kernel, &fused->clear_padding, &of_keys);
}

static void release(struct kernel *kernel)
{
    struct fused *fused = kernel->state;
    leave_engine(gpu_of(kernel), fused->engine);
    dnn_release(&fused->graph);
    free(fused);
}

#define FUSED(name, choice)                                                                        \
    {&op_attention, (name), prepare, run, release, .variant = (choice)},                           \
    {                                                                                              \
        &op_attention_grad, (name), prepare, run, release, .variant = (choice)                     \
    }

const struct kernel_def cuda_fused_attention_kernels[] = {
    FUSED("cudnn fused 1", 0), FUSED("cudnn fused 2", 1), {0}};
