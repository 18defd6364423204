/* What the definitions of several operators share. */
#include "ops/ops.h"

int64_t as_many_as_output(const struct call *call)
{
    return shape_elements(&call->out[0]);
}

int onwards(const struct call *call)
{
    (void)call;
    return 1;
}
