#include "ops/ops.h"

tensor actor_critic_terms(tensor heads, tensor actions, tensor returns,
                          struct actor_critic_attrs attrs)
{
    return graph_add(heads.graph,
                     &(struct node_spec){&op_actor_critic, WITH_ATTRS(&attrs),
                                         .in = {heads, actions, returns},
                                         .out = {SHAPE(DT_F32, dim(heads, 0), AC_TERMS)}});
}

static void actor_critic_gradient(const struct gradient_rule *rule)
{
    const tensor *in = rule->in;
    rule->d_in[AC_HEADS] = graph_add(
        in->graph, &(struct node_spec){
                       &op_actor_critic_grad, WITH_ATTRS(ATTRS(actor_critic_attrs, rule->call)),
                       .in = {in[AC_HEADS], in[AC_ACTIONS], in[AC_RETURNS], rule->d_out[0]},
                       .out = {rule->call->in[AC_HEADS]}});
}

static void restrict_actions(const struct call *call, struct range *by_slot)
{
    by_slot[AC_ACTIONS] = (struct range){0, (double)shape_columns(&call->in[AC_HEADS]) - 1};
}

const struct op_def op_actor_critic = {
    .name = "actor_critic",
    PLAIN(actor_critic_plain),
    .gradient = actor_critic_gradient,
    .restrict_inputs = restrict_actions,
};

const struct op_def op_actor_critic_grad = {
    .name = "actor_critic_grad",
    PLAIN(actor_critic_grad_plain),
    .restrict_inputs = restrict_actions,
};
