/* Gradients as they are added up over batches, and as they travel between ranks as `real`. */
#include "backend/cuda/kernels/common.h"

KERNEL(add_gradients, exchange_arguments)
{
    FOR_ITEMS (i, a.packs) {
        struct pack sum = load_floats(a.to, i);
        const struct pack addend = load_floats(a.from, i);
        EACH (k)
            sum.at[k] += addend.at[k];
        store_floats(a.to, i, sum);
    }
}

KERNEL(narrow_gradients, exchange_arguments)
{
    FOR_ITEMS (i, a.packs)
        store(a.to, i, load_floats(a.from, i));
}

KERNEL(widen_gradients, exchange_arguments)
{
    FOR_ITEMS (i, a.packs)
        store_floats(a.to, i, load(a.from, i));
}
