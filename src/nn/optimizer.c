#include "nn/optimizer.h"

#include "base/memory.h"
#include "nn/control.h"
#include "nn/gradient.h"

#include <stdlib.h>

/* One update's share of the flat buffers. Equal shares need only one kernel and one check. */
enum { BUCKET_BYTES = 16 << 20 };

const char *const optimizer_names[] = {"sgd", "adam", "adamw", "rmsprop", NULL};
const char *const schedule_names[] = {"constant",  "linear", "cosine", "step",
                                      "one-cycle", "noam",   NULL};

struct recipe default_recipe(enum optimizer optimizer)
{
    return (struct recipe){
        .optimizer = optimizer,
        .rate = optimizer == OPTIMIZER_RMSPROP ? 1e-2 : 1e-3,
        .weight_decay = optimizer == OPTIMIZER_ADAMW ? 1e-2 : 0,
    };
}

bool optimizer_has_momentum(enum optimizer optimizer)
{
    return optimizer == OPTIMIZER_SGD || optimizer == OPTIMIZER_RMSPROP;
}

struct schedule_attrs recipe_schedule(const struct recipe *recipe, int64_t steps)
{
    return (struct schedule_attrs){recipe->rate, steps, recipe->schedule, recipe->warmup_steps,
                                   recipe->warmup_start};
}

struct update_rule {
    const struct op_def *op;
    struct update_attrs attrs;
    int states;
};

static struct update_rule update_rule_of(const struct recipe *recipe)
{
    const int velocity = recipe->momentum != 0;
    struct update_attrs attrs = {.momentum = recipe->momentum,
                                 .epsilon = recipe->epsilon ? recipe->epsilon : 1e-8,
                                 .weight_decay = recipe->weight_decay};
    if (recipe->optimizer == OPTIMIZER_SGD) {
        attrs.nesterov = recipe->nesterov;
        return (struct update_rule){&op_sgd, attrs, velocity};
    }
    if (recipe->optimizer == OPTIMIZER_RMSPROP) {
        attrs.decay = 0.99;
        return (struct update_rule){&op_rmsprop, attrs, 1 + velocity};
    }
    attrs.momentum = recipe->has_no_first_beta ? 0 : 0.9;
    attrs.decay = recipe->second_beta ? recipe->second_beta : 0.999;
    attrs.decoupled = recipe->optimizer == OPTIMIZER_ADAMW;
    return (struct update_rule){&op_adam, attrs, 2};
}

static int find_trained(struct graph *graph, const char *prefix, tensor **trained)
{
    int count = 0;
    *trained = NULL;
    for (int32_t id = 1; id < graph->value_count; id++) {
        const struct value *value = &graph->values[id];
        if (value->home == HOME_STORE && value->place.variable >= 0 &&
            graph->store->variables[value->place.variable].kind == VARIABLE_TRAINED &&
            starts_with(graph->store->variables[value->place.variable].name, prefix))
            APPEND(*trained, count, (tensor){graph, id});
    }
    return count;
}

/* Has the gradient's producer write straight into the store. */
static void keep_gradient(tensor of, tensor gradient)
{
    struct graph *graph = of.graph;
    const int variable = graph->values[of.id].place.variable;
    if (graph->values[gradient.id].home != HOME_ARENA)
        gradient = copy_of(gradient);
    graph->values[gradient.id].home = HOME_STORE;
    graph->values[gradient.id].place = (struct store_place){REGION_GRADIENTS, variable, 0};
}

/* Returns, for each variable of the store, whether it got a gradient. */
static bool *add_backward_pass(tensor loss, const struct recipe *recipe, tensor scale)
{
    struct graph *graph = loss.graph;
    tensor *trained;
    const int count = find_trained(graph, recipe->only ? recipe->only : "", &trained);
    tensor *gradients = xcalloc((size_t)count, sizeof *gradients);
    weighted_gradient(loss, 1 / (double)MAX(recipe->parts, 1), scale, count, trained, gradients);
    graph->pass = PASS_BACKWARD;
    for (int i = 0; i < count; i++)
        if (gradients[i].id > 0)
            keep_gradient(trained[i], gradients[i]);
    free(trained);
    free(gradients);

    /* Ids rise in the order in which their producers run. */
    bool *has_gradient = xcalloc((size_t)graph->store->count, sizeof *has_gradient);
    for (int32_t id = 1; id < graph->value_count; id++) {
        const struct value *value = &graph->values[id];
        if (value->home == HOME_STORE && value->place.region == REGION_GRADIENTS) {
            store_place(graph->store, value->place.variable);
            has_gradient[value->place.variable] = true;
        }
    }
    return has_gradient;
}

/* The end of the run of variables with gradients that starts at `offset`. */
static size_t run_end(const struct store *store, const bool *has_gradient, size_t offset)
{
    for (bool grew = true; grew;) {
        grew = false;
        for (int i = store->count - 1; i >= 0; i--) {
            if (has_gradient[i] && store->variables[i].offset == offset) {
                offset += align_bytes(shape_bytes(&store->variables[i].shape));
                grew = true;
            }
        }
    }
    return offset;
}

static size_t next_run(const struct store *store, const bool *has_gradient, size_t from)
{
    size_t start = SIZE_MAX;
    for (int i = 0; i < store->count; i++)
        if (has_gradient[i] && store->variables[i].offset >= from)
            start = MIN(start, store->variables[i].offset);
    return start;
}

struct share {
    size_t offset;
    int64_t elements;
};

/* The padding between variables is zero and has zero gradient, so every rule leaves it so. */
static int list_shares(const struct store *store, const bool *has_gradient, struct share **shares)
{
    int count = 0;
    *shares = NULL;
    for (size_t start = next_run(store, has_gradient, 0); start != SIZE_MAX;) {
        const size_t end = run_end(store, has_gradient, start);
        for (size_t at = start; at < end; at += BUCKET_BYTES)
            APPEND(*shares, count,
                   (struct share){at, (int64_t)(MIN(end - at, BUCKET_BYTES) / sizeof(float))});
        start = next_run(store, has_gradient, end);
    }
    return count;
}

static tensor share_of(struct graph *graph, enum region region, struct share share)
{
    return graph_store_range(graph, region, share.offset, share.elements);
}

static tensor control(struct graph *graph, const struct recipe *recipe, const char *name,
                      enum dtype dtype, double start)
{
    return graph_variable(
        graph, format_phrase("%s%s", name, recipe->is_inner ? INNER_SUFFIX : "").text,
        SCALAR(dtype), VARIABLE_CONTROL, (struct initializer){INIT_CONSTANT, start});
}

/* What clipping and loss scaling multiply the gradients by. `scale` may be absent. */
static tensor factor_of(struct graph *graph, const struct share *shares, int count, double clip,
                        tensor scale)
{
    tensor squares = NO_TENSOR;
    for (int i = 0; (clip > 0 || scale.id) && i < count; i++)
        squares = add_squares(share_of(graph, REGION_GRADIENTS, shares[i]), squares);
    if (!squares.id)
        return NO_TENSOR;
    return scale.id ? unscaling_factor(squares, scale, clip) : clipping_factor(squares, clip);
}

static void add_updates(const struct recipe *recipe, const bool *has_gradient, tensor rate,
                        tensor scale)
{
    struct graph *graph = rate.graph;
    struct share *shares;
    const int count = list_shares(graph->store, has_gradient, &shares);
    const struct update_rule rule = update_rule_of(recipe);
    struct node_spec spec = {rule.op, WITH_ATTRS(&rule.attrs), .in = {[UPDATE_RATE] = rate}};
    /* Adam does not count a skipped step, though the schedule does. */
    spec.in[UPDATE_STEP] = scale.id || recipe->is_inner
                               ? control(graph, recipe, UPDATES_NAME, DT_I64, 0)
                               : step_counter(graph);
    spec.in[UPDATE_CLIP] = factor_of(graph, shares, count, recipe->clip, scale);
    for (int i = 0; i < count; i++) {
        spec.in[UPDATE_WEIGHT] = share_of(graph, REGION_WEIGHTS, shares[i]);
        spec.in[UPDATE_GRADIENT] = share_of(graph, REGION_GRADIENTS, shares[i]);
        for (int state = 0; state < rule.states; state++)
            spec.in[UPDATE_STATE_1 + state] =
                share_of(graph, (enum region)(REGION_STATE_1 + state), shares[i]);
        graph_add(graph, &spec);
    }
    if (scale.id)
        adjust_scale(scale, control(graph, recipe, "trainmark.clean_steps", DT_I64, 0),
                     spec.in[UPDATE_STEP], spec.in[UPDATE_CLIP]);
    else if (recipe->is_inner)
        increment(spec.in[UPDATE_STEP]);
    free(shares);
}

void add_training_step(tensor loss, const struct recipe *recipe, int64_t schedule_steps)
{
    struct graph *graph = loss.graph;
    const tensor step = step_counter(graph);
    const tensor scale = recipe->scales_loss
                             ? control(graph, recipe, LOSS_SCALE_NAME, DT_F32, FIRST_LOSS_SCALE)
                             : NO_TENSOR;
    bool *has_gradient = add_backward_pass(loss, recipe, scale);

    graph->pass = PASS_UPDATE;
    scope_push(loss, "optimizer");
    const tensor rate = scheduled_rate(step, recipe_schedule(recipe, schedule_steps));
    add_updates(recipe, has_gradient, rate, scale);
    if (!recipe->is_inner)
        increment(step);
    scope_pop(loss);
    free(has_gradient);
}
