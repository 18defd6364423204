/*
 * Each thread owns some of the state's units. It packs their weights once, and in every step
 * multiplies, runs their cells and meets the others at one barrier. Padding is multiplied like the
 * rest, so that a step's work depends on its shape alone.
 */
#include "backend/cpu/simd/curves.h"
#include "backend/cpu/simd/product.h"

struct layer {
    const struct operands *operands;
    int64_t batch, steps, width, gates;
    bool is_gru, reverse;
    struct span units; /* the thread's */
    int64_t room;      /* the most units of any thread */
    float *packed, *sums, *scratch;
};

static struct layer layer_of(const struct kernel *kernel)
{
    const struct recurrent_attrs *attrs = ATTRS(recurrent_attrs, kernel->call);
    const int64_t *dims = kernel->call->out[0].dim, width = kernel->call->in[RNN_WEIGHT].dim[1];
    return (struct layer){NULL,
                          dims[0],
                          dims[1],
                          width,
                          cell_gates(attrs->cell),
                          attrs->cell == CELL_GRU,
                          attrs->reverse,
                          .room =
                              round_up(divide_up(width, kernel->device->threads), TILE_COLUMNS)};
}

static int64_t packed_floats(const struct layer *layer)
{
    return layer->gates * packed_right_floats(layer->width, layer->room);
}

static int64_t thread_floats(const struct layer *layer)
{
    return packed_floats(layer) + round_up(layer->batch * layer->gates * layer->room, LINE) +
           product_scratch_floats(layer->batch);
}

static bool prepare_recurrent(struct kernel *kernel)
{
    const struct layer layer = layer_of(kernel);
    kernel->workspace_bytes =
        (size_t)(divide_up(layer.width, layer.room) * thread_floats(&layer)) * sizeof(float);
    /* The first step has no state to multiply. */
    kernel->executed_flops *= (double)(layer.steps - 1) / (double)layer.steps;
    return true;
}

static struct layer part_of_layer(const struct kernel *kernel, const struct operands *operands,
                                  int64_t part)
{
    struct layer layer = layer_of(kernel);
    layer.operands = operands;
    layer.units = (struct span){part * layer.room, MIN((part + 1) * layer.room, layer.width)};
    layer.packed = (float *)operands->workspace + part * thread_floats(&layer);
    layer.sums = layer.packed + packed_floats(&layer);
    layer.scratch = layer.sums + round_up(layer.batch * layer.gates * layer.room, LINE);
    return layer;
}

/* Rows count through batch and steps. As in struct unit, -1 is a step that is not there. */
struct place {
    int64_t row, earlier, later;
    bool is_padding;
    const float *sums; /* of this sample's product; NULL in the first step */
};

static struct place place_of(const struct layer *layer, int64_t sample, int64_t step,
                             const float *sums)
{
    const int64_t length = ((const int64_t *)layer->operands->in[RNN_LENGTHS])[sample],
                  row = sample * layer->steps + step;
    const int64_t left = step > 0 ? row - 1 : -1, right = step + 1 < length ? row + 1 : -1;
    return (struct place){row, layer->reverse ? right : left, layer->reverse ? left : right,
                          step >= length, sums};
}

/* A tensor whose rows have `parts` parts, each as wide as the state. */
struct parted {
    void *data;
    int64_t parts, width;
    bool is_bfloat;
};

INLINE vec fetch(struct parted rows, int64_t row, int64_t part, int64_t unit, int64_t n)
{
    return row < 0 ? (vec){0}
                   : load_as(rows.is_bfloat, rows.data,
                             (row * rows.parts + part) * rows.width + unit, n);
}

INLINE void keep(struct parted rows, int64_t row, int64_t part, int64_t unit, vec value, int64_t n)
{
    store_as(rows.is_bfloat, rows.data, (row * rows.parts + part) * rows.width + unit, value, n);
}

static void clear_units(const struct layer *layer, struct parted rows, int64_t row)
{
    const int64_t size = NARROW && rows.is_bfloat ? sizeof(bfloat) : sizeof(float);
    for (int64_t part = 0; rows.data && part < rows.parts; part++)
        memset((char *)rows.data +
                   ((row * rows.parts + part) * rows.width + layer->units.first) * size,
               0, (size_t)((layer->units.end - layer->units.first) * size));
}

static void run_cells(const struct layer *layer, struct place at)
{
    void *const *in = layer->operands->in, *const *out = layer->operands->out;
    const int64_t width = layer->width, gates = layer->gates;
    const struct parted given = {in[RNN_PROJECTED], gates, width, NARROW},
                        bias = {in[RNN_BIAS], gates, width};
    const struct parted hidden = {out[0], 1, width, NARROW}, trace = {out[1], gates + 1, width};
    const struct parted sums = {(float *)at.sums, gates, layer->room};
    if (at.is_padding) {
        clear_units(layer, hidden, at.row);
        clear_units(layer, trace, at.row);
        return;
    }
    for (int64_t unit = layer->units.first; unit < layer->units.end; unit += LANES) {
        const int64_t n = layer->units.end - unit;
        vec recalled[4] = {0}, kept[5] = {0}, state;
        for (int gate = 0; gate < gates; gate++) {
            recalled[gate] = fetch(bias, 0, gate, unit, n) +
                             fetch(sums, at.sums ? 0 : -1, gate, unit - layer->units.first, n);
            kept[gate] = fetch(given, at.row, gate, unit, n);
            if (gate != LSTM_FRESH)
                kept[gate] = sigmoid_vec(kept[gate] + recalled[gate]);
        }
        if (layer->is_gru) {
            kept[GRU_RECALLED] = recalled[GRU_FRESH];
            kept[GRU_FRESH] =
                tanh_vec(multiply_add(kept[GRU_RESET], recalled[GRU_FRESH], kept[GRU_FRESH]));
            state = multiply_add(kept[GRU_UPDATE],
                                 fetch(hidden, at.earlier, 0, unit, n) - kept[GRU_FRESH],
                                 kept[GRU_FRESH]);
        } else {
            kept[LSTM_FRESH] = tanh_vec(kept[LSTM_FRESH] + recalled[LSTM_FRESH]);
            kept[LSTM_MEMORY] =
                multiply_add(kept[LSTM_FORGET], fetch(trace, at.earlier, LSTM_MEMORY, unit, n),
                             kept[LSTM_INPUT] * kept[LSTM_FRESH]);
            state = kept[LSTM_OUTPUT] * tanh_vec(kept[LSTM_MEMORY]);
        }
        for (int part = 0; part <= gates; part++)
            keep(trace, at.row, part, unit, kept[part], n);
        keep(hidden, at.row, 0, unit, state, n);
    }
}
_Static_assert((int)LSTM_FRESH == (int)GRU_FRESH, "both cells take a sigmoid of every other gate");

static void run_cells_back(const struct layer *layer, struct place at)
{
    void *const *in = layer->operands->in, *const *out = layer->operands->out;
    const int64_t width = layer->width, gates = layer->gates;
    const struct parted d_hidden = {in[RNN_D_HIDDEN], 1, width, NARROW},
                        hidden = {in[RNN_HIDDEN], 1, width, NARROW};
    const struct parted trace = {in[RNN_TRACE], gates + 1, width},
                        sums = {(float *)at.sums, 1, layer->room};
    const struct parted d_product = {out[RNN_D_PRODUCT], gates, width, NARROW},
                        d_carried = {out[RNN_D_CARRIED], 1, width};
    const struct parted d_projected = {out[RNN_D_PROJECTED], gates, width, NARROW};
    if (at.is_padding) {
        clear_units(layer, d_product, at.row);
        clear_units(layer, d_carried, at.row);
        clear_units(layer, d_projected, at.row);
        return;
    }
    for (int64_t unit = layer->units.first; unit < layer->units.end; unit += LANES) {
        const int64_t n = layer->units.end - unit;
        vec kept[5] = {0}, d[4] = {0};
        for (int part = 0; part <= gates; part++)
            kept[part] = fetch(trace, at.row, part, unit, n);
        const vec d_state = fetch(d_hidden, at.row, 0, unit, n) +
                            fetch(sums, at.sums ? 0 : -1, 0, unit - layer->units.first, n);
        const vec fresh = kept[LSTM_FRESH];
        vec carried =
            fetch(d_carried, at.later, 0, unit, n) *
            fetch(trace, at.later, layer->is_gru ? (int)GRU_UPDATE : (int)LSTM_FORGET, unit, n);
        if (layer->is_gru) {
            carried += d_state;
            d[GRU_FRESH] = carried * (1.0F - kept[GRU_UPDATE]);
            d[GRU_UPDATE] = carried * (fetch(hidden, at.earlier, 0, unit, n) - fresh);
            d[GRU_RESET] = d[GRU_FRESH] * (1.0F - fresh * fresh) * kept[GRU_RECALLED];
        } else {
            const vec squashed = tanh_vec(kept[LSTM_MEMORY]);
            carried += d_state * kept[LSTM_OUTPUT] * (1.0F - squashed * squashed);
            d[LSTM_INPUT] = carried * fresh;
            d[LSTM_FORGET] = carried * fetch(trace, at.earlier, LSTM_MEMORY, unit, n);
            d[LSTM_FRESH] = carried * kept[LSTM_INPUT];
            d[LSTM_OUTPUT] = d_state * squashed;
        }
        for (int gate = 0; gate < gates; gate++) {
            d[gate] *= gate == LSTM_FRESH ? 1.0F - fresh * fresh : kept[gate] * (1.0F - kept[gate]);
            if (layer->is_gru)
                keep(d_projected, at.row, gate, unit, d[gate], n);
            keep(d_product, at.row, gate, unit,
                 layer->is_gru && gate == GRU_FRESH ? d[gate] * kept[GRU_RESET] : d[gate], n);
        }
        keep(d_carried, at.row, 0, unit, carried, n);
    }
}

/* Forward, the state meets each gate's weights in turn. Backward, all gates' gradients meet all. */
static void advance(const struct layer *layer, bool is_backward, int64_t taken)
{
    const bool descends = layer->reverse != is_backward;
    const int64_t step = descends ? layer->steps - 1 - taken : taken,
                  previous = descends ? step + 1 : step - 1;
    const int64_t products = is_backward ? 1 : layer->gates,
                  depth = layer->gates * layer->width / products;
    const int64_t units = layer->units.end - layer->units.first, sums_step = products * layer->room;
    for (int64_t i = 0; i < products; i++) {
        float *packed = layer->packed + i * packed_right_floats(depth, layer->room);
        const struct matrix weights = {(const element *)layer->operands->in[RNN_WEIGHT] +
                                           i * layer->width * layer->width,
                                       layer->width, !is_backward};
        if (taken == 0) {
            pack_right(matrix_from(weights, 0, layer->units.first), depth, units, packed);
            continue;
        }
        const struct matrix before = {(const element *)layer->operands->out[0] + previous * depth,
                                      layer->steps * depth};
        multiply(&(struct product){layer->batch, units, depth, before, .packed_right = packed,
                                   .out = layer->sums + i * layer->room, .out_step = sums_step},
                 layer->scratch);
    }
    for (int64_t sample = 0; sample < layer->batch; sample++)
        (is_backward ? run_cells_back : run_cells)(
            layer, place_of(layer, sample, step, taken ? layer->sums + sample * sums_step : NULL));
}

static void run_recurrent(const struct kernel *kernel, const struct operands *operands)
{
    const struct layer whole = layer_of(kernel);
#pragma omp parallel
    for (int64_t taken = 0; taken < whole.steps; taken++) {
#pragma omp for schedule(static)
        for (int64_t part = 0; part < divide_up(whole.width, whole.room); part++) {
            const struct layer layer = part_of_layer(kernel, operands, part);
            advance(&layer, kernel->op == &op_recurrent_grad, taken);
        }
    }
}

VECTOR_KERNEL(recurrent, op_recurrent, "packed", .prepare = prepare_recurrent,
              .run = run_recurrent);
VECTOR_KERNEL(recurrent_grad, op_recurrent_grad, "packed", .prepare = prepare_recurrent,
              .run = run_recurrent);
