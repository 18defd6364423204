#include "graph/op.h"

#include "base/memory.h"

void call_plain(const struct op_def *op, const struct call *call, void *const *in, int slot,
                int64_t index, double out[MAX_OUTPUTS])
{
    if (op->plain)
        op->plain(call, in, index, out);
    else
        op->plain_by_output[slot](call, in, index, &out[slot]);
}

unsigned call_epilogues(const struct call *call)
{
    unsigned epilogues = has_input(call, IN_ADDEND) ? EPILOGUE_ADDEND : 0;
    if (call->activation != ACTIVATION_NONE)
        epilogues |= has_input(call, IN_GATE) ? EPILOGUE_GATE : EPILOGUE_ACTIVATION;
    return epilogues;
}

double call_flops(const struct op_def *op, const struct call *call)
{
    return op->flops ? op->flops(call) : 0;
}

double call_bytes(const struct op_def *op, const struct call *call)
{
    const int64_t all = shape_elements(&call->in[0]);
    const int64_t read = op->elements_read ? MIN(op->elements_read(call), all) : all;
    size_t bytes = (size_t)read * dtype_bytes(call->in[0].dtype);
    for (int slot = 1; slot < MAX_INPUTS; slot++)
        bytes += shape_bytes(&call->in[slot]);
    for (int slot = 0; slot < call->outputs; slot++)
        bytes += shape_bytes(&call->out[slot]);
    return (double)bytes;
}

struct phrase call_name(const struct op_def *op, const struct call *call)
{
    static const char *const activations[] = {"", "+relu", "+relu6"};
    return format_phrase("%s%s%s%s", op->name, has_input(call, IN_ADDEND) ? "+add" : "",
                         activations[call->activation], has_input(call, IN_GATE) ? "_grad" : "");
}

struct phrase call_shapes(const struct call *call)
{
    struct phrase shapes = {""};
    /* Later inputs are biases and statistics, whose shapes follow from the first two. */
    for (int slot = 0; slot < 2 && has_input(call, slot); slot++)
        text_append(shapes.text, sizeof shapes.text, "%s%s", slot ? ", " : "",
                    shape_phrase(&call->in[slot]).text);
    text_append(shapes.text, sizeof shapes.text, "%s%s", *shapes.text ? " -> " : "",
                shape_phrase(&call->out[0]).text);
    return shapes;
}
