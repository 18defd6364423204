#include "ops/ops.h"

#include "base/memory.h"

bool window_over(tensor x, struct window_args args, struct window *window)
{
    if (shape_of(x).rank != 4)
        graph_fail(x.graph, "the input is not a batch of images");
    *window = (struct window){.batch = (int)dim(x, 0)};
    for (int axis = 0; axis < 2; axis++) {
        const int in = (int)dim(x, 2 + axis), stride = MAX(args.stride[axis], 1);
        const int travel =
            in + 2 * args.pad[axis] - args.kernel[axis] + (args.ceil_mode ? stride - 1 : 0);
        int out = travel / stride + 1;
        /* As in PyTorch, rounding up never adds a window that lies wholly in the padding. */
        if (args.ceil_mode && (out - 1) * stride >= in + args.pad[axis])
            out--;
        if (travel < 0)
            graph_fail(x.graph, "the image has shrunk to %dx%d, too small for a %dx%d window",
                       (int)dim(x, 2), (int)dim(x, 3), args.kernel[0], args.kernel[1]);
        window->in[axis] = in;
        window->out[axis] = out;
        window->kernel[axis] = args.kernel[axis];
        window->stride[axis] = stride;
        window->pad[axis] = args.pad[axis];
    }
    return !graph_failed(x.graph);
}
