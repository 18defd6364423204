/* Mnih et al., "Asynchronous Methods for Deep Reinforcement Learning": the network for Atari. */
#include "models/models.h"
#include "nn/nn.h"

static const double VALUE_WEIGHT = 0.5;

const char *const remembered_names[REMEMBERED_LAYERS] = {"after_conv1", "after_conv2", "after_fc"};

/* The actions' logits, and then the value. */
static tensor judge_frames(struct graph *graph, int64_t count,
                           const struct model_settings *settings)
{
    static const struct standardize_attrs to_unit = {{0}, {255, 255, 255}};
    const tensor bytes = graph_input(
        graph, "input", SHAPE(DT_U8, count, 1, GAME_SIDE, (int64_t)GAME_SIDE * STACKED_FRAMES));
    scope_push(bytes, "input");
    tensor x =
        standardize_as(bytes, &to_unit, SHAPE(DT_F32, count, STACKED_FRAMES, GAME_SIDE, GAME_SIDE));
    scope_pop(x);
    x = relu(conv2d(x, "conv1", .out = settings->width, .kernel = {8}, .stride = 4, .bias = true));
    graph_output(x, remembered_names[0]);
    x = conv2d(x, "conv2", .out = 2 * settings->width, .kernel = {4}, .stride = 2, .bias = true);
    x = relu(x);
    graph_output(x, remembered_names[1]);
    x = relu(linear(flatten(x), "fc", .out = settings->inner));
    graph_output(x, remembered_names[2]);
    return linear(x, "heads", .out = GAME_ACTIONS + 1);
}

tensor a3c(struct graph *graph, int64_t batch, enum purpose purpose,
           const struct model_settings *settings)
{
    static const char *const names[AC_TERMS] = {"loss_policy", "loss_value", "loss_entropy"};
    if (purpose == FOR_INFERENCE)
        return judge_frames(graph, batch, settings);
    const int64_t moves = batch * settings->rollout;
    const tensor heads = judge_frames(graph, moves, settings);
    const tensor actions = graph_input(graph, "target", SHAPE(DT_I64, moves));
    const tensor returns = graph_input(graph, "real_target", SHAPE(DT_F32, moves));
    scope_push(heads, "loss");
    const tensor terms =
        actor_critic_terms(heads, actions, returns,
                           (struct actor_critic_attrs){VALUE_WEIGHT, settings->entropy_weight});
    const tensor means =
        sample_sums(SHAPE(DT_F32, AC_TERMS), (struct blend_attrs){1, AC_TERMS, 1 / (double)moves},
                    terms, NO_TENSOR);
    for (int term = 0; term < AC_TERMS; term++)
        graph_output(slice(means, 1, term, SCALAR(DT_F32)), names[term]);
    const tensor loss = mean_of_all(means, AC_TERMS);
    scope_pop(heads);
    return loss;
}
