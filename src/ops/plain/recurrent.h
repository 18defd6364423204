/*
 * One direction of one layer of PyTorch's LSTM or GRU. The products with the input, and the
 * weight's gradient, cover all steps at once and are ordinary matrix products outside this
 * operator.
 */
#pragma once

#include "ops/plain/smooth.h"

enum cell { CELL_LSTM, CELL_GRU };

struct recurrent_attrs {
    int64_t cell, reverse;
};

/* The gradient takes d hidden in the projection's place, and the two outputs after the rest. */
enum {
    RNN_PROJECTED,
    RNN_D_HIDDEN = RNN_PROJECTED,
    RNN_WEIGHT,
    RNN_LENGTHS,
    RNN_BIAS,
    RNN_HIDDEN = RNN_BIAS,
    RNN_TRACE
};

/* The trace keeps these for backward, each as wide as the state. The gates come first. */
enum { LSTM_INPUT, LSTM_FORGET, LSTM_FRESH, LSTM_OUTPUT, LSTM_MEMORY };
enum { GRU_RESET, GRU_UPDATE, GRU_FRESH, GRU_RECALLED };

/* The gradient's outputs: of the product with the state, of what a step hands on, and for a GRU,
 * whose reset gate makes that differ from the first, of the projection. */
enum { RNN_D_PRODUCT, RNN_D_CARRIED, RNN_D_PROJECTED };

PORTABLE int cell_gates(int64_t cell)
{
    return cell == CELL_LSTM ? 4 : 3;
}

/* One unit of one step. Rows count through batch and steps, and are -1 for a step that is not
 * there. */
struct unit {
    int64_t width, gates, part, column;
    int64_t row, earlier, later;
};

PORTABLE struct unit recurrent_unit(const struct call *call, void *const *in, int slot,
                                    int64_t index)
{
    const struct recurrent_attrs *attrs = ATTRS(recurrent_attrs, call);
    const int64_t columns = call->out[slot].dim[2], steps = call->out[slot].dim[1];
    const int64_t row = index / columns, step = row % steps;
    const int64_t length = (int64_t)INPUT(RNN_LENGTHS, row / steps);
    const int64_t left = step > 0 ? row - 1 : -1, right = step + 1 < length ? row + 1 : -1;
    struct unit unit;
    unit.width = call->in[RNN_WEIGHT].dim[1];
    unit.gates = cell_gates(attrs->cell);
    unit.part = index % columns / unit.width;
    unit.column = index % unit.width;
    unit.row = step < length ? row : -1;
    unit.earlier = attrs->reverse ? right : left;
    unit.later = attrs->reverse ? left : right;
    return unit;
}

PORTABLE int64_t trace_index(const struct unit *unit, int64_t row, int64_t part)
{
    return (row * (unit->gates + 1) + part) * unit->width + unit->column;
}

/* Fills in the unit's trace, and returns its new state. */
PORTABLE double recurrent_step(const struct call *call, void *const *in, const struct unit *unit,
                               double trace[5])
{
    double given[4] = {0}, recalled[4] = {0};
    for (int64_t gate = 0; gate < unit->gates; gate++) {
        const int64_t at = gate * unit->width + unit->column;
        given[gate] = INPUT(RNN_PROJECTED, unit->row * unit->gates * unit->width + at);
        recalled[gate] = INPUT(RNN_BIAS, at);
        for (int64_t k = 0; unit->earlier >= 0 && k < unit->width; k++)
            recalled[gate] += INPUT(RNN_WEIGHT, at * unit->width + k) *
                              EARLIER_OUTPUT(0, unit->earlier * unit->width + k);
        trace[gate] = sigmoid(given[gate] + recalled[gate]);
    }
    if (ATTRS(recurrent_attrs, call)->cell == CELL_GRU) {
        const double before =
            unit->earlier < 0 ? 0 : EARLIER_OUTPUT(0, unit->earlier * unit->width + unit->column);
        trace[GRU_RECALLED] = recalled[GRU_FRESH];
        trace[GRU_FRESH] = tanh(given[GRU_FRESH] + trace[GRU_RESET] * recalled[GRU_FRESH]);
        return trace[GRU_FRESH] + trace[GRU_UPDATE] * (before - trace[GRU_FRESH]);
    }
    const double before =
        unit->earlier < 0 ? 0 : EARLIER_OUTPUT(1, trace_index(unit, unit->earlier, LSTM_MEMORY));
    trace[LSTM_FRESH] = tanh(given[LSTM_FRESH] + recalled[LSTM_FRESH]);
    trace[LSTM_MEMORY] = trace[LSTM_FORGET] * before + trace[LSTM_INPUT] * trace[LSTM_FRESH];
    return trace[LSTM_OUTPUT] * tanh(trace[LSTM_MEMORY]);
}

PLAIN_KERNEL(recurrent_plain)
{
    const struct unit unit = recurrent_unit(call, in, 0, index);
    double trace[5] = {0};
    out[0] = unit.row < 0 ? 0 : recurrent_step(call, in, &unit, trace);
}

PLAIN_KERNEL(recurrent_trace_plain)
{
    const struct unit unit = recurrent_unit(call, in, 1, index);
    double trace[5] = {0};
    if (unit.row >= 0)
        recurrent_step(call, in, &unit, trace);
    out[0] = trace[unit.part];
}

/* (gates, memory) -> state, memory: a single step, for decoding */
PLAIN_KERNEL(lstm_cell_plain)
{
    const int64_t width = shape_columns(&call->in[1]), at = index + index / width * 3 * width;
    out[1] = sigmoid(INPUT(0, at + LSTM_FORGET * width)) * INPUT(1, index) +
             sigmoid(INPUT(0, at + LSTM_INPUT * width)) * tanh(INPUT(0, at + LSTM_FRESH * width));
    out[0] = sigmoid(INPUT(0, at + LSTM_OUTPUT * width)) * tanh(out[1]);
}

#define TRACED(row, part) ((row) < 0 ? 0 : INPUT(RNN_TRACE, trace_index(unit, (row), (part))))

/* Each of these fills in the gradients of the projected gates, and returns that of what is carried.
 */

PORTABLE double lstm_step_back(const struct call *call, void *const *in, const struct unit *unit,
                               double d_state, double d_later, double d_gates[4])
{
    const double input = TRACED(unit->row, LSTM_INPUT), forget = TRACED(unit->row, LSTM_FORGET);
    const double fresh = TRACED(unit->row, LSTM_FRESH), output = TRACED(unit->row, LSTM_OUTPUT);
    const double squashed = tanh(TRACED(unit->row, LSTM_MEMORY));
    const double d_memory =
        d_state * output * (1 - squashed * squashed) + d_later * TRACED(unit->later, LSTM_FORGET);
    d_gates[LSTM_INPUT] = d_memory * fresh * input * (1 - input);
    d_gates[LSTM_FORGET] = d_memory * TRACED(unit->earlier, LSTM_MEMORY) * forget * (1 - forget);
    d_gates[LSTM_FRESH] = d_memory * input * (1 - fresh * fresh);
    d_gates[LSTM_OUTPUT] = d_state * squashed * output * (1 - output);
    return d_memory;
}

PORTABLE double gru_step_back(const struct call *call, void *const *in, const struct unit *unit,
                              double d_state, double d_later, double d_gates[4])
{
    const double reset = TRACED(unit->row, GRU_RESET), update = TRACED(unit->row, GRU_UPDATE);
    const double fresh = TRACED(unit->row, GRU_FRESH);
    const double before =
        unit->earlier < 0 ? 0 : INPUT(RNN_HIDDEN, unit->earlier * unit->width + unit->column);
    d_state += d_later * TRACED(unit->later, GRU_UPDATE);
    d_gates[GRU_FRESH] = d_state * (1 - update) * (1 - fresh * fresh);
    d_gates[GRU_UPDATE] = d_state * (before - fresh) * update * (1 - update);
    d_gates[GRU_RESET] = d_gates[GRU_FRESH] * TRACED(unit->row, GRU_RECALLED) * reset * (1 - reset);
    return d_state;
}

PORTABLE double recurrent_d_output(const struct call *call, void *const *in, int slot,
                                   int64_t index)
{
    const struct unit own = recurrent_unit(call, in, slot, index), *unit = &own;
    const bool is_gru = ATTRS(recurrent_attrs, call)->cell == CELL_GRU;
    const int64_t all_gates = own.gates * own.width;
    if (own.row < 0)
        return 0;
    double d_state = INPUT(RNN_D_HIDDEN, own.row * own.width + own.column), d_gates[4] = {0};
    for (int64_t k = 0; own.later >= 0 && k < all_gates; k++)
        d_state += EARLIER_OUTPUT(RNN_D_PRODUCT, own.later * all_gates + k) *
                   INPUT(RNN_WEIGHT, k * own.width + own.column);
    const double d_later =
        own.later < 0 ? 0 : EARLIER_OUTPUT(RNN_D_CARRIED, own.later * own.width + own.column);
    const double d_carried = is_gru ? gru_step_back(call, in, unit, d_state, d_later, d_gates)
                                    : lstm_step_back(call, in, unit, d_state, d_later, d_gates);
    if (is_gru && slot == RNN_D_PRODUCT)
        d_gates[GRU_FRESH] *= TRACED(own.row, GRU_RESET);
    return slot == RNN_D_CARRIED ? d_carried : d_gates[own.part];
}

#undef TRACED

PLAIN_KERNEL(recurrent_grad_product_plain)
{
    out[0] = recurrent_d_output(call, in, RNN_D_PRODUCT, index);
}

PLAIN_KERNEL(recurrent_grad_carried_plain)
{
    out[0] = recurrent_d_output(call, in, RNN_D_CARRIED, index);
}

PLAIN_KERNEL(recurrent_grad_projected_plain)
{
    out[0] = recurrent_d_output(call, in, RNN_D_PROJECTED, index);
}
