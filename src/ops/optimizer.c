#include "ops/ops.h"

tensor scheduled_rate(tensor step, struct schedule_attrs schedule)
{
    return graph_add(step.graph, &(struct node_spec){&op_schedule, WITH_ATTRS(&schedule),
                                                     .in = {step}, .out = {SCALAR(DT_F32)}});
}

tensor add_squares(tensor x, tensor sum)
{
    return graph_add(x.graph, &(struct node_spec){&op_sum_squares, .in = {x, [IN_ADDEND] = sum},
                                                  .out = {SCALAR(DT_F32)}});
}

tensor clipping_factor(tensor squares, double largest_norm)
{
    const struct clip_attrs attrs = {largest_norm};
    return graph_add(squares.graph, &(struct node_spec){&op_clip, WITH_ATTRS(&attrs),
                                                        .in = {squares}, .out = {SCALAR(DT_F32)}});
}

/* At a real learning rate, a wrong update would hide in the rounding of the weight. */
static void restrict_rate(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[UPDATE_RATE] = by_slot[UPDATE_CLIP] = (struct range){0.5, 1};
}

static void restrict_adam(const struct call *call, struct range *by_slot)
{
    restrict_rate(call, by_slot);
    by_slot[UPDATE_STATE_2] = (struct range){0.01, 0.1};
    by_slot[UPDATE_STEP] = (struct range){2, 20};
}

static void restrict_rmsprop(const struct call *call, struct range *by_slot)
{
    restrict_rate(call, by_slot);
    by_slot[UPDATE_STATE_1] = (struct range){0.5, 2};
}

const struct op_def op_sgd = {
    .name = "sgd",
    PLAIN(sgd_plain),
    .restrict_inputs = restrict_rate,
    .updates = true,
};

const struct op_def op_adam = {
    .name = "adam",
    PLAIN(adam_plain),
    .restrict_inputs = restrict_adam,
    .updates = true,
};

const struct op_def op_rmsprop = {
    .name = "rmsprop",
    PLAIN(rmsprop_plain),
    .restrict_inputs = restrict_rmsprop,
    .updates = true,
};

const struct op_def op_schedule = {
    .name = "schedule",
    PLAIN(schedule_plain),
};

const struct op_def op_sum_squares = {
    .name = "sum_squares",
    PLAIN(sum_squares_plain),
    .epilogues = EPILOGUE_ADDEND,
};

static void restrict_to_squares(const struct call *call, struct range *by_slot)
{
    (void)call;
    by_slot[0] = (struct range){0, 64};
}

const struct op_def op_clip = {
    .name = "clip",
    PLAIN(clip_plain),
    .restrict_inputs = restrict_to_squares,
};
