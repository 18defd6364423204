/* The first launches of plain sums. */
#include "backend/cuda/kernels/sheet.h"

NODE_KERNEL(sum_rows)
{
    const struct seat seat = seat_of(&a);
    struct pack sum = pack_of(0);
    FOR_OWN_ROWS (row, seat) {
        const struct pack x = load(a.in[0], row * seat.packs + seat.pack);
        EACH (k)
            sum.at[k] += x.at[k];
    }
    leave_part(&a, &seat, 0, sum);
}

NODE_KERNEL(sum_squares)
{
    float sum = 0;
    FOR_ITEMS (i, a.count) {
        const struct pack x = load(a.in[0], i);
        EACH (k)
            sum = fmaf(x.at[k], x.at[k], sum);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        store_float(a.workspace, blockIdx.x, sum);
}
