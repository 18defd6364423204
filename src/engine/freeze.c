#include "engine/freeze.h"

#include "base/memory.h"
#include "ops/ops.h"

/* The filter is scaled where it lies, and the norm's beta becomes the convolution's bias. */
struct fold {
    struct store_place filter, norm[BN_BETA + 1];
    int64_t channels, filter_elements;
    double epsilon;
};

static bool is_own_variable(const struct graph *graph, int32_t id)
{
    int readers = 0;
    for (int i = 0; i < graph->node_count; i++) {
        for (int slot = 0; slot < MAX_INPUTS; slot++) {
            const struct value *read = &graph->values[graph->nodes[i]->in[slot]];
            readers += read->home == HOME_STORE &&
                       read->place.variable == graph->values[id].place.variable;
        }
    }
    return graph->values[id].home == HOME_STORE && readers == 1;
}

static bool can_fold(const struct graph *graph, const struct node *norm, const int *readers)
{
    const struct value *between = &graph->values[norm->in[BN_X]];
    const struct node *conv = between->producer;
    return conv && conv->op == &op_conv && !conv->in[2] && !call_epilogues(&conv->call) &&
           !call_epilogues(&norm->call) && readers[norm->in[BN_X]] == 1 && !between->name &&
           !ATTRS(batch_norm_attrs, &norm->call)->from_batch &&
           is_own_variable(graph, conv->in[1]) && is_own_variable(graph, norm->in[BN_BETA]);
}

static void fold_norm(struct plan *plan, struct node *norm)
{
    const struct value *values = plan->graph.values;
    struct node conv = *values[norm->in[BN_X]].producer;
    struct fold fold = {.filter = values[conv.in[1]].place,
                        .channels = conv.call.in[1].dim[0],
                        .filter_elements = shape_elements(&conv.call.in[1]),
                        .epsilon = ATTRS(batch_norm_attrs, &norm->call)->epsilon};
    for (int slot = BN_MEAN; slot <= BN_BETA; slot++)
        fold.norm[slot] = values[norm->in[slot]].place;
    APPEND(plan->folds, plan->fold_count, fold);
    conv.in[2] = norm->in[BN_BETA];
    conv.call.in[2] = norm->call.in[BN_BETA];
    conv.out[0] = norm->out[0];
    *norm = conv;
}

void plan_freeze(struct plan *plan)
{
    struct graph *graph = &plan->graph;
    if (graph_failed(graph))
        return;
    int *readers = graph_count_readers(graph);
    for (int i = 0; i < graph->node_count; i++) {
        struct node *node = graph->nodes[i];
        if (node->op == &op_batch_norm && can_fold(graph, node, readers))
            fold_norm(plan, node);
        node->call.has_fixed_weights =
            node->op == &op_conv && graph->values[node->in[1]].home == HOME_STORE;
    }
    free(readers);
}

static enum status apply_fold(const struct engine *engine, const struct fold *fold, float *filter,
                              float *norm, struct error *error)
{
    const size_t filter_bytes = (size_t)fold->filter_elements * sizeof *filter;
    const size_t norm_bytes = (size_t)fold->channels * sizeof *norm;
    const int64_t depth = fold->filter_elements / fold->channels;
    const struct store *store = &engine->store;
    float *of[BN_BETA + 1];
    TRY(device_copy_now(engine->device, filter, store_address(store, fold->filter), filter_bytes,
                        error));
    for (int slot = BN_MEAN; slot <= BN_BETA; slot++) {
        of[slot] = norm + slot * fold->channels;
        TRY(device_copy_now(engine->device, of[slot], store_address(store, fold->norm[slot]),
                            norm_bytes, error));
    }
    for (int64_t c = 0; c < fold->channels; c++) {
        const double scale = of[BN_GAMMA][c] / sqrt(of[BN_VARIANCE][c] + fold->epsilon);
        of[BN_BETA][c] = (float)(of[BN_BETA][c] - of[BN_MEAN][c] * scale);
        for (int64_t i = c * depth; i < (c + 1) * depth; i++)
            filter[i] = (float)(filter[i] * scale);
    }
    TRY(device_copy_now(engine->device, store_address(store, fold->filter), filter, filter_bytes,
                        error));
    return device_copy_now(engine->device, store_address(store, fold->norm[BN_BETA]), of[BN_BETA],
                           norm_bytes, error);
}

enum status plan_freeze_weights(const struct plan *plan, struct error *error)
{
    for (const struct fold *fold = plan->folds; fold && fold < plan->folds + plan->fold_count;
         fold++) {
        float *filter = xcalloc((size_t)fold->filter_elements, sizeof *filter);
        float *norm = xcalloc((size_t)fold->channels * COUNT_OF(fold->norm), sizeof *norm);
        const enum status status = apply_fold(plan->engine, fold, filter, norm, error);
        free(filter);
        free(norm);
        TRY(status);
    }
    return engine_pack_weights(plan->engine, error);
}
