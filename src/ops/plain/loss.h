#pragma once

#include "graph/plain.h"

/* As in PyTorch, a row with this target adds nothing to the loss and does not count in its mean. */
enum { IGNORED_TARGET = -100 };

/* Inputs of cross_entropy, then the further ones of its gradient. */
enum { CE_LOGITS, CE_TARGET, CE_COUNT, CE_LOG_SUM, CE_D_LOSS };

struct cross_entropy_attrs {
    double smoothing; /* the share of each target that is spread over all classes */
    int64_t padding;  /* this many columns at the end are no classes, and get a gradient of 0 */
};

PORTABLE int64_t classes_of(const struct call *call)
{
    return shape_columns(&call->in[CE_LOGITS]) - ATTRS(cross_entropy_attrs, call)->padding;
}

/* targets -> how many are not ignored */
PLAIN_KERNEL(count_targets_plain)
{
    (void)index;
    out[0] = 0;
    for (int64_t row = 0; row < shape_elements(&call->in[0]); row++)
        out[0] += INPUT(0, row) != IGNORED_TARGET;
}

/* Of so many elements of input `slot`, from element `row` on. */
PORTABLE double log_sum_of_row(const struct call *call, void *const *in, int slot, int64_t row,
                               int64_t columns)
{
    double largest = INPUT(slot, row), sum = 0;
    for (int64_t c = 1; c < columns; c++)
        largest = fmax(largest, INPUT(slot, row + c));
    for (int64_t c = 0; c < columns; c++)
        sum += exp(INPUT(slot, row + c) - largest);
    return largest + log(sum);
}

/* -> each row's share of the mean loss, and the log of its sum of exponentials */
PLAIN_KERNEL(cross_entropy_plain)
{
    const double smoothing = ATTRS(cross_entropy_attrs, call)->smoothing;
    const int64_t classes = classes_of(call), row = index * shape_columns(&call->in[CE_LOGITS]);
    const int64_t target = (int64_t)INPUT(CE_TARGET, index);
    double mean = 0;
    for (int64_t c = 0; smoothing != 0 && c < classes; c++)
        mean += INPUT(CE_LOGITS, row + c) / (double)classes;
    out[1] = log_sum_of_row(call, in, CE_LOGITS, row, classes);
    out[0] = target == IGNORED_TARGET
                 ? 0
                 : out[1] - (1 - smoothing) * INPUT(CE_LOGITS, row + target) - smoothing * mean;
    /* With no target left this is 0 / 0, and the mean is NaN as in PyTorch. */
    out[0] /= INPUT(CE_COUNT, 0);
}

/* -> d logits */
PLAIN_KERNEL(cross_entropy_grad_plain)
{
    const double smoothing = ATTRS(cross_entropy_attrs, call)->smoothing;
    const int64_t classes = classes_of(call), columns = shape_columns(&call->in[CE_LOGITS]);
    const int64_t row = index / columns, column = index % columns;
    const int64_t target = (int64_t)INPUT(CE_TARGET, row);
    const double probability = exp(INPUT(CE_LOGITS, index) - INPUT(CE_LOG_SUM, row));
    const double share = target == IGNORED_TARGET ? 0 : INPUT(CE_D_LOSS, row) / INPUT(CE_COUNT, 0);
    const double wanted = (1 - smoothing) * (column == target) + smoothing / (double)classes;
    out[0] = column < classes ? share * (probability - wanted) : 0;
}

/* (logits, targets) -> each logit's share of the mean loss */
PLAIN_KERNEL(binary_cross_entropy_plain)
{
    const double logit = INPUT(0, index);
    out[0] = (fmax(logit, 0.0) - logit * INPUT(1, index) + log1p(exp(-fabs(logit)))) /
             (double)shape_elements(&call->in[0]);
}

/* (logits, targets, d shares) -> d logits */
PLAIN_KERNEL(binary_cross_entropy_grad_plain)
{
    out[0] = (1 / (1 + exp(-INPUT(0, index))) - INPUT(1, index)) * INPUT(2, index) /
             (double)shape_elements(&call->in[0]);
}
