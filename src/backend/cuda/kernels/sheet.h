/*
 * Work by column. A thread keeps to one pack of columns and walks down the rows. Sums take two
 * launches, so that they round alike in every run: blocks leave parts in the workspace, and a warp
 * for each column adds those up.
 */
#pragma once

#include "backend/cuda/kernels/common.h"

struct seat {
    int lane, packs;
    int64_t pack, first_row, row_step; /* an idle thread's first row is past the end */
    int64_t own_column;                /* the one that it looks after for its block, or -1 */
};

PORTABLE struct seat seat_of(const struct node_arguments *a)
{
    const int lanes = a->sheet.lanes, lines = (int)blockDim.x / lanes,
              line = (int)threadIdx.x / lanes;
    const int64_t column = (int64_t)blockIdx.x * lanes * WIDTH + threadIdx.x;
    struct seat seat;
    seat.lane = (int)threadIdx.x % lanes;
    seat.packs = (int)(a->columns / WIDTH);
    seat.pack = (int64_t)blockIdx.x * lanes + seat.lane;
    seat.first_row =
        line < lines && seat.pack < seat.packs ? (int64_t)blockIdx.y * lines + line : a->rows;
    seat.row_step = (int64_t)gridDim.y * lines;
    seat.own_column = (int)threadIdx.x < lanes * WIDTH && column < a->columns ? column : -1;
    return seat;
}

/* Unrolled, so that several loads are on their way at once. */
#define FOR_OWN_ROWS(row, seat)                                                                    \
    _Pragma("unroll 4") for (int64_t row = (seat).first_row; row < a.rows; row += (seat).row_step)

/* For loops that store. A load cannot pass a store that may overwrite it, so they fetch a group of
 * rows before they store any. */
enum { GROUP_ROWS = 4 };
#define FOR_OWN_GROUPS(first, seat)                                                                \
    for (int64_t first = (seat).first_row; first < a.rows; first += GROUP_ROWS * (seat).row_step)
#define FOR_MEMBERS(member, first, seat)                                                           \
    _Pragma("unroll") for (int member = 0; member < GROUP_ROWS;                                    \
                           member++) if ((first) + member * (seat).row_step < a.rows)

PORTABLE int64_t index_of(const struct seat *seat, int64_t first_row, int member)
{
    return (first_row + member * seat->row_step) * seat->packs + seat->pack;
}

/* Gives each thread the values that its columns' keepers have worked out. */
PORTABLE struct pack hand_out(const struct seat *seat, float own)
{
    __shared__ float values[BLOCK_THREADS];
    values[threadIdx.x] = own;
    __syncthreads();
    struct pack pack;
    EACH (k)
        pack.at[k] = values[seat->lane * WIDTH + k];
    __syncthreads();
    return pack;
}

/* `which` is 0 or 1, for a kernel with two sums. */
PORTABLE void leave_part(const struct node_arguments *a, const struct seat *seat, int which,
                         struct pack sum)
{
    __shared__ float sums[BLOCK_THREADS * WIDTH];
    EACH (k)
        sums[threadIdx.x * WIDTH + k] = sum.at[k];
    __syncthreads();
    if (seat->own_column >= 0) {
        float part = 0;
        for (int line = 0; line < (int)blockDim.x / a->sheet.lanes; line++)
            part += sums[line * a->sheet.lanes * WIDTH + threadIdx.x];
        store_float(a->workspace,
                    (which * a->columns + seat->own_column) * a->sheet.splits + blockIdx.y, part);
    }
    __syncthreads();
}

PORTABLE float total_of(const struct node_arguments *a, int which, int64_t column)
{
    float sum = 0;
    FOR_LANES (split, a->sheet.splits)
        sum += load_float(a->workspace, (which * a->columns + column) * a->sheet.splits + split);
    return warp_sum(sum);
}

/* The second launch, where the outputs are the sums themselves. */
NODE_KERNEL(add_parts)
{
    FOR_ROWS (column, a.columns) {
        const float first = total_of(&a, 0, column),
                    second = a.out[1] ? total_of(&a, 1, column) : 0;
        if (threadIdx.x % WARP == 0)
            store_float(a.out[0], column,
                        first + (a.in[IN_ADDEND] ? load_float(a.in[IN_ADDEND], column) : 0));
        if (threadIdx.x % WARP == 0 && a.out[1])
            store_float(a.out[1], column, second);
    }
}
