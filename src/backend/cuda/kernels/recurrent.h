/*
 * One step of a recurrence, after cuBLASLt has put the product with the neighbouring step into the
 * workspace. An item is one unit of one sample: a step is too small to fill the GPU with packs.
 */
#include "backend/cuda/kernels/common.h"
#include "ops/plain/recurrent.h"

/* As in struct unit, but a step past its sample's length keeps its row, to write zeros there. */
struct cell_place {
    int64_t width, gates, sample, column;
    int64_t row, earlier, later;
    bool is_there;
};

PORTABLE struct cell_place place_of(const struct node_arguments *a, int64_t item)
{
    const struct recurrent_attrs *attrs = ATTRS(recurrent_attrs, a);
    const int64_t sample = item / a->columns, step = a->sequence.step,
                  row = sample * a->sequence.steps + step;
    const int64_t length = load_number(a->in[RNN_LENGTHS], sample);
    const int64_t left = step > 0 ? row - 1 : -1, right = step + 1 < length ? row + 1 : -1;
    const struct cell_place unit = {a->columns,
                                    cell_gates(attrs->cell),
                                    sample,
                                    item - sample * a->columns,
                                    row,
                                    attrs->reverse ? right : left,
                                    attrs->reverse ? left : right,
                                    step < length};
    return unit;
}

PORTABLE int64_t in_trace(const struct cell_place *unit, int64_t row, int part)
{
    return (row * (unit->gates + 1) + part) * unit->width + unit->column;
}

PORTABLE float traced(const void *trace, const struct cell_place *unit, int64_t row, int part)
{
    return row < 0 ? 0 : load_float(trace, in_trace(unit, row, part));
}

PORTABLE float given(const struct node_arguments *a, const struct cell_place *unit, int gate)
{
    return load_one(a->in[RNN_PROJECTED],
                    (unit->row * unit->gates + gate) * unit->width + unit->column);
}

PORTABLE float recalled(const struct node_arguments *a, const struct cell_place *unit, int gate)
{
    const int64_t at = gate * unit->width + unit->column;
    return load_float(a->in[RNN_BIAS], at) +
           (unit->earlier < 0
                ? 0
                : load_float(a->workspace, unit->sample * unit->gates * unit->width + at));
}

PORTABLE float state_before(const void *hidden, const struct cell_place *unit)
{
    return unit->earlier < 0 ? 0 : load_one(hidden, unit->earlier * unit->width + unit->column);
}

PORTABLE void keep(const struct node_arguments *a, const struct cell_place *unit, int part,
                   float value)
{
    store_float(a->out[1], in_trace(unit, unit->row, part), unit->is_there ? value : 0);
}

NODE_KERNEL(lstm_step)
{
    FOR_ITEMS (item, a.count) {
        const struct cell_place own = place_of(&a, item), *unit = &own;
        const float input = logistic(given(&a, unit, LSTM_INPUT) + recalled(&a, unit, LSTM_INPUT));
        const float forget =
            logistic(given(&a, unit, LSTM_FORGET) + recalled(&a, unit, LSTM_FORGET));
        const float fresh = tanhf(given(&a, unit, LSTM_FRESH) + recalled(&a, unit, LSTM_FRESH));
        const float output =
            logistic(given(&a, unit, LSTM_OUTPUT) + recalled(&a, unit, LSTM_OUTPUT));
        const float memory =
            forget * traced(a.out[1], unit, own.earlier, LSTM_MEMORY) + input * fresh;
        keep(&a, unit, LSTM_INPUT, input);
        keep(&a, unit, LSTM_FORGET, forget);
        keep(&a, unit, LSTM_FRESH, fresh);
        keep(&a, unit, LSTM_OUTPUT, output);
        keep(&a, unit, LSTM_MEMORY, memory);
        store_one(a.out[0], own.row * own.width + own.column,
                  unit->is_there ? output * tanhf(memory) : 0);
    }
}

NODE_KERNEL(gru_step)
{
    FOR_ITEMS (item, a.count) {
        const struct cell_place own = place_of(&a, item), *unit = &own;
        const float reset = logistic(given(&a, unit, GRU_RESET) + recalled(&a, unit, GRU_RESET));
        const float update = logistic(given(&a, unit, GRU_UPDATE) + recalled(&a, unit, GRU_UPDATE));
        const float from_state = recalled(&a, unit, GRU_FRESH);
        const float fresh = tanhf(given(&a, unit, GRU_FRESH) + reset * from_state);
        const float state = fresh + update * (state_before(a.out[0], unit) - fresh);
        keep(&a, unit, GRU_RESET, reset);
        keep(&a, unit, GRU_UPDATE, update);
        keep(&a, unit, GRU_FRESH, fresh);
        keep(&a, unit, GRU_RECALLED, from_state);
        store_one(a.out[0], own.row * own.width + own.column, unit->is_there ? state : 0);
    }
}

PORTABLE float d_state_of(const struct node_arguments *a, const struct cell_place *unit,
                          int64_t item)
{
    return load_one(a->in[RNN_D_HIDDEN], unit->row * unit->width + unit->column) +
           (unit->later < 0 ? 0 : load_float(a->workspace, item));
}

/* What the later step hands back, through its gate of that number. */
PORTABLE float d_from_later(const struct node_arguments *a, const struct cell_place *unit, int gate)
{
    return unit->later < 0
               ? 0
               : load_float(a->out[RNN_D_CARRIED], unit->later * unit->width + unit->column) *
                     traced(a->in[RNN_TRACE], unit, unit->later, gate);
}

PORTABLE void give(void *gates, const struct cell_place *unit, int gate, float value)
{
    store_one(gates, (unit->row * unit->gates + gate) * unit->width + unit->column,
              unit->is_there ? value : 0);
}

#define OWN(part) traced(a.in[RNN_TRACE], unit, own.row, (part))

NODE_KERNEL(lstm_step_grad)
{
    FOR_ITEMS (item, a.count) {
        const struct cell_place own = place_of(&a, item), *unit = &own;
        const float input = OWN(LSTM_INPUT), forget = OWN(LSTM_FORGET), fresh = OWN(LSTM_FRESH);
        const float output = OWN(LSTM_OUTPUT), squashed = tanhf(OWN(LSTM_MEMORY));
        const float before = traced(a.in[RNN_TRACE], unit, own.earlier, LSTM_MEMORY),
                    d_state = d_state_of(&a, unit, item);
        const float d_memory =
            d_state * output * (1 - squashed * squashed) + d_from_later(&a, unit, LSTM_FORGET);
        give(a.out[RNN_D_PRODUCT], unit, LSTM_INPUT, d_memory * fresh * input * (1 - input));
        give(a.out[RNN_D_PRODUCT], unit, LSTM_FORGET, d_memory * before * forget * (1 - forget));
        give(a.out[RNN_D_PRODUCT], unit, LSTM_FRESH, d_memory * input * (1 - fresh * fresh));
        give(a.out[RNN_D_PRODUCT], unit, LSTM_OUTPUT, d_state * squashed * output * (1 - output));
        store_float(a.out[RNN_D_CARRIED], own.row * own.width + own.column,
                    unit->is_there ? d_memory : 0);
    }
}

NODE_KERNEL(gru_step_grad)
{
    FOR_ITEMS (item, a.count) {
        const struct cell_place own = place_of(&a, item), *unit = &own;
        const float reset = OWN(GRU_RESET), update = OWN(GRU_UPDATE), fresh = OWN(GRU_FRESH);
        const float d_state = d_state_of(&a, unit, item) + d_from_later(&a, unit, GRU_UPDATE);
        const float d_fresh = d_state * (1 - update) * (1 - fresh * fresh);
        const float d_update =
            d_state * (state_before(a.in[RNN_HIDDEN], unit) - fresh) * update * (1 - update);
        const float d_reset = d_fresh * OWN(GRU_RECALLED) * reset * (1 - reset);
        give(a.out[RNN_D_PROJECTED], unit, GRU_RESET, d_reset);
        give(a.out[RNN_D_PROJECTED], unit, GRU_UPDATE, d_update);
        give(a.out[RNN_D_PROJECTED], unit, GRU_FRESH, d_fresh);
        give(a.out[RNN_D_PRODUCT], unit, GRU_RESET, d_reset);
        give(a.out[RNN_D_PRODUCT], unit, GRU_UPDATE, d_update);
        give(a.out[RNN_D_PRODUCT], unit, GRU_FRESH, d_fresh * reset);
        store_float(a.out[RNN_D_CARRIED], own.row * own.width + own.column,
                    unit->is_there ? d_state : 0);
    }
}
