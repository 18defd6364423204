/* Dynamic loss scaling, as PyTorch's GradScaler at its defaults. Without it, small gradients would
 * vanish in fp16. */
#pragma once

#include "ops/plain/optimizer.h"
#include "ops/plain/pointwise.h"

enum { FIRST_LOSS_SCALE = 65536, CLEAN_STEPS_TO_GROW = 2000 };

/* scale -> the scale times the attribute */
PLAIN_KERNEL(scale_seed_plain)
{
    out[0] = ATTRS(fill_attrs, call)->value * INPUT(0, index);
}

/* (the scaled gradients' sum of squares, scale) -> their factor, with any clipping */
PLAIN_KERNEL(unscale_plain)
{
    const double largest_norm = ATTRS(clip_attrs, call)->largest_norm, scale = INPUT(1, index);
    const double norm = sqrt(INPUT(0, index)) / scale;
    const double clip = largest_norm > 0 ? fmin(largest_norm / (norm + 1e-6), 1.0) : 1;
    out[0] = isfinite(norm) ? clip / scale : (double)SKIP_UPDATE;
}

/* (scale, steps since it changed, updates made, factor) -> updates the first three */
PLAIN_KERNEL(adjust_scale_plain)
{
    const bool skipped = INPUT(3, index) == SKIP_UPDATE,
               grows = INPUT(1, index) + 1 == CLEAN_STEPS_TO_GROW;
    out[0] = INPUT(0, index) * (skipped ? 0.5 : grows ? 2 : 1);
    out[1] = skipped || grows ? 0 : INPUT(1, index) + 1;
    out[2] = INPUT(2, index) + !skipped;
}
