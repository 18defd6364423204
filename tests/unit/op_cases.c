#include "op_cases.h"

#include "nn/control.h"
#include "nn/gradient.h"
#include "nn/nn.h"
#include "ops/detection.h"
#include "support.h"

tensor build_convolution(const tensor *x, const struct op_case *c)
{
    return convolve(x[0], x[1], x[2], c->window, MAX(c->number, 1));
}

/* Forward it ends in conv+add+relu6, and backward in conv_grad_input+add+relu_grad. */
static tensor residual(const tensor *x, const struct op_case *c)
{
    const tensor start = relu(x[0]);
    return relu6(add(convolve(start, x[1], x[2], c->window, MAX(c->number, 1)), start));
}

static tensor product(const tensor *x, const struct op_case *c)
{
    return matmul(x[0], c->number & 1, x[1], c->number & 2, x[2]);
}

static tensor dense_relu(const tensor *x, const struct op_case *c)
{
    return relu(product((tensor[]){relu6(x[0]), x[1], x[2]}, c));
}

static tensor maximum(const tensor *x, const struct op_case *c)
{
    return pool_max(c->number ? relu(x[0]) : x[0], c->window);
}

static tensor average(const tensor *x, const struct op_case *c)
{
    return c->number ? adaptive_avg_pool(relu(x[0]), c->number) : pool_average(x[0], c->window);
}

/* `number` is the activation; a fourth input is added before it. */
static tensor by_batch(const tensor *x, const struct op_case *c)
{
    struct graph *graph = x[0].graph;
    const tensor mean = graph_variable(graph, "m", c->inputs[1], VARIABLE_STATISTIC, CONSTANT(0));
    const tensor spread = graph_variable(graph, "v", c->inputs[1], VARIABLE_STATISTIC, CONSTANT(1));
    tensor y = normalize_by_batch(x[0], x[1], x[2], mean, spread, 1e-5, 0.1);
    y = x[3].id ? add(y, x[3]) : y;
    return c->number == ACTIVATION_RELU ? relu(y) : c->number == ACTIVATION_RELU6 ? relu6(y) : y;
}

static tensor by_constants(const tensor *x, const struct op_case *c)
{
    const tensor mean = constant(x[0].graph, c->inputs[1], 0.25);
    const tensor variance = constant(x[0].graph, c->inputs[1], 2);
    return relu(normalize_by(x[0], x[1], x[2], mean, variance, 1e-3));
}

static tensor sums(const tensor *x, const struct op_case *c)
{
    (void)c;
    const tensor both = relu6(add(x[0], x[1]));
    return add(add(both, both), x[0]);
}

static tensor dropped(const tensor *x, const struct op_case *c)
{
    (void)c;
    return dropout(x[0], 0.3);
}

static tensor joined(const tensor *x, const struct op_case *c)
{
    (void)c;
    return join(relu(x[0]), x[1], x[2]);
}

static tensor flattened(const tensor *x, const struct op_case *c)
{
    (void)c;
    return flatten(x[0]);
}

static tensor column_sums(const tensor *x, const struct op_case *c)
{
    return sum_rows(x[0], SHAPE(DT_F32, shape_columns(&c->inputs[0])));
}

static tensor loss(const tensor *x, const struct op_case *c)
{
    const struct shape rows = SHAPE(DT_I64, c->inputs[0].dim[0]);
    return cross_entropy(x[0], graph_input(x[0].graph, "target", rows), c->number / 10.0);
}

static tensor padded_loss(const tensor *x, const struct op_case *c)
{
    const tensor target = graph_input(x[0].graph, "target", SHAPE(DT_I64, c->inputs[0].dim[0]));
    return padded_cross_entropy(product(x, c), target, 0.1, 16);
}

static tensor attribute_loss(const tensor *x, const struct op_case *c)
{
    struct shape bits = c->inputs[0];
    bits.dtype = DT_I64;
    return binary_cross_entropy(x[0], graph_input(x[0].graph, "target", bits));
}

static tensor plus_bytes(const tensor *x, const struct op_case *c)
{
    static const struct standardize_attrs attrs = {{3, 100, 200}, {50, 60, 70}};
    struct shape bytes = c->inputs[0];
    bytes.dtype = DT_U8;
    return add(standardize(graph_input(x[0].graph, "bytes", bytes), &attrs), x[0]);
}

static tensor lengths_for(tensor x)
{
    return graph_input(x.graph, "lengths", SHAPE(DT_I64, dim(x, 0)));
}

static tensor curved(const tensor *x, const struct op_case *c)
{
    return smooth(x[0], (enum curve)c->number);
}

static tensor by_row(const tensor *x, const struct op_case *c)
{
    (void)c;
    return add(normalize_rows(x[0], x[1], x[2], 1e-5), x[0]);
}

/* With a second input the table is tied: it also scores what was looked up. */
static tensor embedded(const tensor *x, const struct op_case *c)
{
    const tensor ids = graph_input(x[0].graph, "ids", SHAPE(DT_I64, 3, 7));
    const tensor rows =
        look_up(x[0], count_positions(ids, 0), (struct embedding_attrs){1.5, NO_PADDING});
    const tensor placed = add(rows, repeat(sinusoids(x[0].graph, 7, dim(rows, 2)), shape_of(rows)));
    return c->number ? matmul(placed, false, x[0], true, NO_TENSOR) : placed;
}

/* `number` is the first column, and a second input is the row that is repeated. */
static tensor sliced(const tensor *x, const struct op_case *c)
{
    const tensor part = slice(x[0], 3, c->number, SHAPE(DT_F32, 3, 2, 19));
    return add(part, repeat(x[1], shape_of(part)));
}

static tensor masked(const tensor *x, const struct op_case *c)
{
    (void)c;
    return mask_steps(x[0], divide_lengths(lengths_for(x[0]), 2));
}

enum { CAUSAL = 1, RAGGED = 2, DROPPING = 4, HEADS = 8 };

static tensor attended(const tensor *x, const struct op_case *c)
{
    struct graph *graph = x[0].graph;
    struct attention_args args = {x[0], x[1], c->number & RAGGED ? lengths_for(x[0]) : NO_TENSOR,
                                  c->number / HEADS, c->number & CAUSAL};
    if (c->number & DROPPING) {
        args.dropout = 0.3;
        args.seed = random_seed(graph);
        args.step = step_counter(graph);
        args.part = batch_part(graph);
    }
    return attend(args);
}

enum { REVERSE = 2 };

static tensor recurred(const tensor *x, const struct op_case *c)
{
    return recur(x[0], x[1], x[2], lengths_for(x[0]),
                 (struct recurrent_attrs){c->number % REVERSE, c->number / REVERSE});
}

static tensor transcript_loss(const tensor *x, const struct op_case *c)
{
    struct graph *graph = x[0].graph;
    const tensor labels = graph_input(graph, "labels", SHAPE(DT_I64, dim(x[0], 0), c->number));
    const tensor label_lengths = graph_input(graph, "label_lengths", SHAPE(DT_I64, dim(x[0], 0)));
    return ctc_loss(x[0], lengths_for(x[0]), labels, label_lengths);
}

static tensor by_image(const tensor *x, const struct op_case *c)
{
    (void)c;
    return image_norm(x[0], "norm");
}

/* `number` is the columns. */
static tensor blended(const tensor *x, const struct op_case *c)
{
    const struct blend_attrs attrs = {dim(x[0], 0), c->number, 0.5};
    const tensor y = relu(add(blend(c->inputs[0], attrs, x[0], x[1], x[2]), x[0]));
    const tensor products = sample_sums(c->inputs[1], attrs, y, x[0]);
    return add(products, sibling_output(products, 1));
}

static tensor enlarged(const tensor *x, const struct op_case *c)
{
    (void)c;
    const tensor y = upsample(x[0]);
    return add(y, random_normal(y.graph, "noise", shape_of(y)));
}

/* What makes a critic's loss hard: a function of its own gradient. */
static tensor penalized(const tensor *x, const struct op_case *c)
{
    const tensor score =
        convolve(relu(image_norm(convolve(x[0], x[1], NO_TENSOR, c->window, 1), "norm")), x[2],
                 NO_TENSOR, c->window, 1);
    tensor slope;
    gradient(score, 1, x, &slope);
    const tensor squares = sample_sums(SHAPE(DT_F32, dim(x[0], 0)),
                                       (struct blend_attrs){dim(x[0], 0), 1, 1}, slope, slope);
    return power(power(squares, (struct power_attrs){0.5, 0, 1}), (struct power_attrs){2, -1, 1});
}

static tensor fixed_norm(const tensor *x, const struct op_case *c)
{
    (void)c;
    return relu(conv2d_with_fixed_norm(x[0], "conv", "norm", (struct conv2d_args){5, {1}}, 0.5));
}

static tensor agent_loss(const tensor *x, const struct op_case *c)
{
    (void)c;
    const tensor actions = graph_input(x[0].graph, "actions", SHAPE(DT_I64, dim(x[0], 0)));
    const tensor returns = graph_input(x[0].graph, "returns", SHAPE(DT_F32, dim(x[0], 0)));
    /* The policy's term takes the value for a constant, which a difference would not. */
    const tensor value = constant(x[0].graph, SHAPE(DT_F32, dim(x[0], 0), 1), 0.3);
    return actor_critic_terms(join(x[0], value), actions, returns,
                              (struct actor_critic_attrs){0.5, 0.7});
}

/* The inputs are moves and features. `number` is the groups of the suppression. */
static tensor detected(const tensor *x, const struct op_case *c)
{
    struct graph *graph = x[0].graph;
    const int64_t samples = dim(x[1], 0), room = 9;
    const tensor anchors = anchor_boxes(x[1], 4, 4);
    const tensor sizes = graph_input(graph, "sizes", SHAPE(DT_I64, samples, IMAGE_SIZES));
    const tensor moves = graph_input(graph, "moves", shape_of(anchors));
    const tensor boxes = move_boxes(anchors, moves, sizes, (struct move_attrs){10, 5});
    const tensor scores =
        object_scores(graph_input(graph, "logits", SHAPE(DT_F32, samples * dim(boxes, 1) / 3, 3)));
    const tensor kept =
        pick_best(scores, boxes, samples, 40, (struct pick_attrs){0.1F, 0.01F, 0.2F, c->number});
    graph_output(list_detections(kept, boxes, scores), "detections");

    const tensor objects = graph_input(graph, "objects", SHAPE(DT_F32, samples, 5, OBJECT_FLOATS));
    const tensor matches = match_boxes(anchors, objects, (struct match_attrs){0.3F, 0.5F}, true);
    const tensor picks = sample_matches(
        matches, random_uniform(graph, "lots", SHAPE(DT_F32, samples, dim(boxes, 1))), room, 4);
    const tensor labels = box_labels(picks, matches, objects, 1);
    const tensor targets = box_targets(picks, matches, objects, anchors, (struct move_attrs){1, 1});
    const tensor loss = box_loss(
        gather_rows(x[0], picks, SHAPE(DT_F32, samples * room, BOX_FLOATS)), targets, labels);
    const tensor crops = roi_align(
        x[1], gather_rows(anchors, picks, SHAPE(DT_F32, samples, room, BOX_FLOATS)), 3, 4);
    return add(loss, mean_of_all(multiply_each(crops, crops, 1), 0.1));
}

#define F(...)                                                                                     \
    {                                                                                              \
        DT_F32, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                                \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define SQUARE(kernel, stride, pad) .window = {{kernel, kernel}, {stride, stride}, {pad, pad}}
#define CONV(name, ...)                                                                            \
    {                                                                                              \
        "conv " name, build_convolution, __VA_ARGS__                                               \
    }
#define LARGE .is_large = true

/* clang-format off */
const struct op_case op_cases[] = {
    CONV("3x3", {F(2, 17, 5, 7), F(19, 17, 3, 3), F(19)}, SQUARE(3, 1, 1)),
    CONV("1x1", {F(3, 9, 3, 5), F(7, 9, 1, 1)}, SQUARE(1, 1, 0)),
    CONV("1x1 strided", {F(2, 18, 6, 5), F(9, 18, 1, 1)}, SQUARE(1, 2, 0)),
    CONV("stem", {F(2, 3, 13, 10), F(10, 3, 7, 7), F(10)}, SQUARE(7, 2, 3)),
    CONV("grey", {F(2, 1, 6, 6), F(16, 1, 3, 3)}, SQUARE(3, 1, 1)),
    CONV("1x7", {F(1, 20, 4, 9), F(3, 20, 1, 7)}, .window = {{1, 7}, {1, 1}, {0, 3}}),
    CONV("rows left over", {F(2, 5, 9, 12), F(6, 5, 3, 2)}, .window = {{3, 2}, {4, 3}, {0, 1}}),
    CONV("one pixel", {F(1, 33, 1, 1), F(1, 33, 3, 3), F(1)}, SQUARE(3, 2, 1)),
    CONV("grouped", {F(2, 6, 5, 5), F(9, 2, 3, 3), F(9)}, SQUARE(3, 1, 1), .number = 3),
    CONV("depthwise", {F(2, 13, 6, 5), F(13, 1, 3, 3), F(13)}, SQUARE(3, 1, 1), .number = 13),
    CONV("depthwise strided", {F(2, 9, 8, 7), F(9, 1, 5, 5)}, SQUARE(5, 2, 2), .number = 9),
    CONV("deep", {F(1, 150, 5, 6), F(275, 150, 3, 3), F(275)}, SQUARE(3, 1, 1), LARGE),
    CONV("deep 1x1", {F(1, 1301, 3, 5), F(130, 1301, 1, 1)}, SQUARE(1, 1, 0), LARGE),
    CONV("1x1, many pixels", {F(3, 29, 23, 21), F(12, 29, 1, 1)}, SQUARE(1, 1, 0), LARGE),
    CONV("long lines", {F(2, 3, 5, 301), F(70, 3, 3, 3)}, SQUARE(3, 2, 1), LARGE),
    CONV("many pixels", {F(3, 16, 47, 45), F(24, 16, 3, 3)}, SQUARE(3, 2, 1), LARGE),
    CONV("depthwise, even sides", {F(2, 19, 6, 8), F(19, 1, 3, 3), F(19)}, SQUARE(3, 2, 1), .number = 19),
    CONV("depthwise, odd sides", {F(2, 19, 5, 7), F(19, 1, 3, 3)}, SQUARE(3, 2, 1), .number = 19),
    CONV("depthwise, one pixel", {F(2, 9, 1, 1), F(9, 1, 3, 3)}, SQUARE(3, 1, 1), .number = 9),
    CONV("depthwise wide", {F(2, 141, 19, 33), F(141, 1, 3, 3)}, SQUARE(3, 2, 1), .number = 141, LARGE),
    CONV("small patches", {F(3, 41, 10, 5), F(37, 41, 3, 3), F(37)}, SQUARE(3, 1, 1), LARGE),
    CONV("small patches, deep", {F(5, 131, 6, 6), F(150, 131, 3, 3)}, SQUARE(3, 1, 1), LARGE),
    CONV("large patches", {F(5, 21, 23, 18), F(53, 21, 3, 3), F(53)}, SQUARE(3, 1, 1), LARGE),
    CONV("large patches, odd padding", {F(3, 70, 18, 14), F(33, 70, 3, 3)}, .window = {{3, 3}, {1, 1}, {0, 2}}, LARGE),
    {"residual, in patches", residual, {F(2, 35, 16, 15), F(35, 35, 3, 3), F(35)}, SQUARE(3, 1, 1), LARGE},
    CONV("again, input", {F(2, 3, 6, 5), F(4, 3, 3, 3)}, SQUARE(3, 2, 1), .again = 1),
    CONV("again, filter", {F(2, 3, 6, 5), F(4, 3, 3, 3)}, SQUARE(3, 2, 1), .again = 2),
    {"residual", residual, {F(2, 11, 4, 5), F(11, 11, 3, 3), F(11)}, SQUARE(3, 1, 1)},
    {"residual, deep", residual, {F(1, 90, 5, 5), F(90, 90, 3, 3), F(90)}, SQUARE(3, 1, 1), LARGE},
    {"residual, depthwise", residual, {F(2, 75, 4, 5), F(75, 1, 3, 3)}, SQUARE(3, 1, 1), .number = 75},
    {"residual, again", residual, {F(1, 5, 4, 3), F(5, 5, 3, 3)}, SQUARE(3, 1, 1), .again = 1},

    {"matmul", product, {F(5, 7), F(7, 19), F(19)}},
    {"matmul, a transposed", product, {F(7, 5), F(7, 3)}, .number = 1},
    {"matmul, b transposed", product, {F(1, 33), F(9, 33), F(9)}, .number = 2},
    {"matmul, both transposed", product, {F(7, 5), F(1, 7)}, .number = 3},
    {"matmul, again", product, {F(4, 6), F(5, 6)}, .number = 2, .again = 1},
    {"dense", dense_relu, {F(5, 21), F(13, 21), F(13)}, .number = 2},
    {"dense, sequences", dense_relu, {F(2, 13, 35), F(27, 35), F(27)}, .number = 2},
    {"matmul, deep", dense_relu, {F(25, 801), F(801, 71), F(71)}, LARGE},
    {"matmul, in tasks", product, {F(173, 761), F(761, 66)}, LARGE},
    {"matmul, tall", dense_relu, {F(1543, 5), F(25, 5)}, .number = 2, LARGE},

    {"max pool 2x2", maximum, {F(2, 19, 7, 6)}, SQUARE(2, 2, 0)},
    {"max pool, padded", maximum, {F(2, 5, 7, 8)}, SQUARE(3, 2, 1), .number = 1},
    {"max pool, rounded up", maximum, {F(1, 33, 8, 2)}, .window = {{3, 3}, {2, 2}, {0, 0}, true}},
    {"max pool with gaps", maximum, {F(1, 3, 9, 9)}, SQUARE(2, 3, 0)},
    {"average pool, padded", average, {F(2, 11, 5, 4)}, SQUARE(3, 1, 1)},
    {"average pool, again", average, {F(1, 3, 6, 6)}, SQUARE(2, 2, 0), .again = 1},
    {"global pool", average, {F(3, 21, 5, 3)}, .number = 1},
    {"adaptive pool, down", average, {F(1, 9, 10, 8)}, .number = 7},
    {"adaptive pool, up", average, {F(2, 9, 2, 1)}, .number = 7},

    {"batch norm", by_batch, {F(3, 13, 3, 5), F(13), F(13)}},
    {"batch norm, rows", by_batch, {F(9, 1), F(1), F(1)}},
    {"batch norm, relu", by_batch, {F(2, 37, 3, 3), F(37), F(37)}, .number = ACTIVATION_RELU},
    {"batch norm, relu6", by_batch, {F(2, 8, 5, 3), F(8), F(8)}, .number = ACTIVATION_RELU6},
    {"batch norm, add", by_batch, {F(2, 7, 3, 3), F(7), F(7), F(2, 7, 3, 3)}, .number = ACTIVATION_RELU},
    {"batch norm, long", by_batch, {F(5, 19, 31, 29), F(19), F(19)}, .number = ACTIVATION_RELU6, LARGE},
    {"batch norm, frozen", by_constants, {F(2, 11, 3, 3), F(11), F(11)}},

    {"sums", sums, {F(7, 9), F(7, 9)}},
    {"dropout", dropped, {F(3, 5, 3, 3)}},
    {"concat", joined, {F(2, 3, 2, 3), F(2, 17, 2, 3), F(2, 1, 2, 3)}},
    {"flatten", flattened, {F(2, 5, 3, 4)}},
    {"column sums", column_sums, {F(3, 21, 2, 3)}},
    {"column sums, again", column_sums, {F(4, 5)}, .again = 1},
    {"cross entropy", loss, {F(5, 37)}},
    {"cross entropy, few classes", loss, {F(6, 2)}},
    {"cross entropy, padded", padded_loss, {F(5, 8), F(8, 19), F(19)}},
    {"cross entropy, padded table", padded_loss, {F(5, 8), F(19, 8)}, .number = 2},
    {"binary cross entropy", attribute_loss, {F(5, 7)}},
    {"standardize", plus_bytes, {F(2, 3, 5, 3)}},
    {"standardize, grey", plus_bytes, {F(2, 1, 3, 3)}},

    {"cross entropy, smoothed", loss, {F(5, 19)}, .number = 2},
    {"gelu", curved, {F(3, 37)}, .number = CURVE_GELU},
    {"gelu by tanh", curved, {F(3, 37)}, .number = CURVE_GELU_TANH},
    {"tanh", curved, {F(3, 37)}, .number = CURVE_TANH},
    {"layer norm", by_row, {F(2, 3, 21), F(21), F(21)}},
    {"embedding", embedded, {F(9, 18)}},
    {"embedding, tied", embedded, {F(9, 5)}, .number = 1},
    {"slice", sliced, {F(3, 47), F(19)}, .number = 4},
    {"slice, padded", sliced, {F(3, 21), F(2, 19)}, .number = -9},
    {"mask", masked, {F(3, 2, 9, 5)}, .longest = 9},
    {"attention", attended, {F(2, 5, 18)}, .number = 2 * HEADS, .spread = 1},
    {"attention, causal", attended, {F(3, 6, 15)},
     .number = HEADS + CAUSAL + RAGGED + DROPPING, .spread = 1, .longest = 6},
    {"attention to memory", attended, {F(3, 4, 6), F(3, 7, 12)},
     .number = 3 * HEADS + RAGGED, .spread = 1, .longest = 7},
    {"attention, one token", attended, {F(2, 1, 12)}, .number = HEADS + CAUSAL, .spread = 1},
    {"attention, long", attended, {F(1, 71, 27)}, .number = HEADS + CAUSAL + RAGGED + DROPPING, LARGE},
    {"attention to long memory", attended, {F(1, 7, 4), F(1, 67, 8)}, .number = 2 * HEADS + DROPPING, LARGE},
    {"lstm", recurred, {F(3, 5, 12), F(12, 3), F(12)}, .number = CELL_LSTM, .spread = 1, .longest = 5},
    {"lstm, reversed", recurred, {F(3, 4, 8), F(8, 2), F(8)}, .number = CELL_LSTM + REVERSE, .spread = 1, .longest = 4},
    {"gru", recurred, {F(3, 5, 9), F(9, 3), F(9)}, .number = CELL_GRU, .spread = 1, .longest = 5},
    {"gru, reversed", recurred, {F(3, 5, 9), F(9, 3), F(9)}, .number = CELL_GRU + REVERSE, .spread = 1, .longest = 5},
    {"lstm, wide", recurred, {F(2, 2, 780), F(780, 195), F(780)}, .number = CELL_LSTM, LARGE},
    {"gru, wide", recurred, {F(7, 4, 111), F(111, 37), F(111)}, .number = CELL_GRU + REVERSE, LARGE},
    {"ctc", transcript_loss, {F(3, 9, 4)}, .number = 3, .longest = 9},
    {"ctc, long", transcript_loss, {F(2, 40, 29)}, .number = 17, LARGE},

    {"blend", blended, {F(3, 21, 2, 3), F(3, 21), F(3, 21)}, .number = 21},
    {"blend, by sample", blended, {F(3, 5, 7, 3), F(3), F(3)}, .number = 1},
    {"blend, long", blended, {F(3, 70, 11, 13), F(3, 70), F(3, 70)}, .number = 70, LARGE},
    {"image norm", by_image, {F(2, 3, 3, 2)}},
    {"image norm, again", by_image, {F(2, 3, 3, 2)}, .again = 1},
    {"gradient penalty", penalized, {F(2, 2, 3, 3), F(3, 2, 3, 3), F(1, 3, 3, 3)}, SQUARE(3, 1, 1)},
    {"upsample", enlarged, {F(2, 5, 2, 3)}},
    {"fixed norm", fixed_norm, {F(2, 3, 2, 3)}},
    {"actor and critic", agent_loss, {F(5, 3)}},
    {"detection", detected, {F(2, 36, 2, 3), F(2, 5, 2, 3)}, .number = 1},
    {"detection by class", detected, {F(1, 36, 7, 9), F(1, 35, 7, 9)}, .number = 3, LARGE},

    /* Whole vectors on a GPU, which the odd sizes above never reach. */
    {"whole residual", residual, {F(2, 8, 4, 5), F(8, 8, 3, 3), F(8)}, SQUARE(3, 1, 1), LARGE},
    {"whole dense", dense_relu, {F(2, 12, 32), F(24, 32), F(24)}, .number = 2, LARGE},
    {"whole max pool", maximum, {F(2, 16, 7, 8)}, SQUARE(3, 2, 1), .number = 1, LARGE},
    {"whole average pool", average, {F(2, 16, 5, 4)}, SQUARE(3, 2, 1), LARGE},
    {"whole batch norm", by_batch, {F(3, 24, 29, 31), F(24), F(24)}, .number = ACTIVATION_RELU6, LARGE},
    {"whole batch norm, wide", by_batch, {F(2, 280, 3, 3), F(280), F(280), F(2, 280, 3, 3)},
     .number = ACTIVATION_RELU, LARGE},
    {"whole dropout", dropped, {F(3, 8, 3, 3)}, LARGE},
    {"whole concat", joined, {F(2, 8, 2, 3), F(2, 16, 2, 3), F(2, 8, 2, 3)}, LARGE},
    {"whole flatten", flattened, {F(2, 8, 3, 4)}, LARGE},
    {"whole cross entropy", loss, {F(8, 2051)}, .number = 1, LARGE},
    {"whole cross entropy, few classes", loss, {F(8, 3)}, LARGE},
    {"whole standardize", plus_bytes, {F(2, 3, 4, 4)}, LARGE},
    {"whole blend", blended, {F(2, 40, 9, 5), F(2, 40), F(2, 40)}, .number = 40, LARGE},
    {"whole blend, by sample", blended, {F(2, 3, 24, 41), F(2), F(2)}, .number = 1, LARGE},
    {"whole detection", detected, {F(1, 36, 2, 2), F(1, 16, 2, 2)}, .number = 1, LARGE},
    {"whole gelu", curved, {F(3, 40)}, .number = CURVE_GELU, LARGE},
    {"whole layer norm", by_row, {F(2, 9, 264), F(264), F(264)}, LARGE},
    {"whole embedding", embedded, {F(9, 16)}, .number = 1, LARGE},
    {"whole mask", masked, {F(3, 8, 9, 5)}, LARGE},
    {"whole attention", attended, {F(3, 13, 48)}, .number = 2 * HEADS, LARGE},
    {"whole attention, causal", attended, {F(1, 37, 48)}, .number = 2 * HEADS + CAUSAL + RAGGED + DROPPING, LARGE},
    {"whole attention to memory", attended, {F(3, 4, 16), F(3, 11, 32)}, .number = 2 * HEADS + RAGGED, LARGE},
    {0},
};
/* clang-format on */

struct op_case case_called(const char *name)
{
    const struct op_case *c = op_cases;
    while (strcmp(c->name, name) != 0)
        c++;
    return *c;
}

static tensor weighted_sum(tensor y, tensor weights)
{
    const tensor row = reshape(y, SHAPE(DT_F32, 1, dim(weights, 0)));
    return matmul(row, false, weights, false, NO_TENSOR);
}

static tensor weights_for(tensor y, const char *name)
{
    const struct shape shape = shape_of(y);
    return graph_input(y.graph, name, SHAPE(DT_F32, shape_elements(&shape), 1));
}

struct plan *build_op_case(struct engine *engine, const struct op_case *c)
{
    struct plan *plan = engine_begin_plan(engine, true);
    tensor x[CASE_INPUTS + 1] = {0}, gradients[CASE_INPUTS + 1];
    int count = 0;
    for (; count < CASE_INPUTS && c->inputs[count].dtype; count++)
        x[count] = graph_input(&plan->graph, format_phrase("x%d", count).text, c->inputs[count]);

    tensor y = c->build(x, c);
    if (c->again) {
        /* The inner weights count as an input, which is what makes a linear case's result vary. */
        const tensor inner = weights_for(y, format_phrase("x%d", count).text);
        gradient(weighted_sum(y, inner), 1, &x[c->again - 1], &y);
        x[count++] = inner;
    }
    graph_output(y, "y");
    const tensor total = weighted_sum(y, weights_for(y, "w"));
    graph_output(total, "total");
    plan_fuse(plan);
    gradient(total, count, x, gradients);
    for (int i = 0; i < count; i++)
        if (gradients[i].id)
            graph_output(copy_of(gradients[i]), format_phrase("d%d", i).text);
    ASSERT_OK(engine_finish_plan(plan, &error));
    return plan;
}
