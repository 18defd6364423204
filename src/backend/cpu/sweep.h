/*
 * A convolution and its input gradient as one kind of work: for each point of a grid, add up a
 * few source pixels, each through its tap of the filter.
 *
 * A strided gradient is several sweeps, one for each phase of the stride, so that no tap ever
 * falls between two source pixels.
 */
#pragma once

#include "backend/backend.h"
#include "ops/plain/conv.h"

enum { SWEEP_MAX_TAPS = 512 }; /* Deep Speech 2 has 451 */

struct sweep {
    int batch, grid[2];
    int source_size[2], source_step[2], source_channels;
    int target_size[2], target_step[2], target_origin[2], target_channels;
    int tap_count;
    struct {
        int offset[2]; /* from the grid point times source_step */
        int index;     /* among the filter's taps */
    } taps[SWEEP_MAX_TAPS];
};

/* For a kernel of op_conv or op_conv_grad_input. Returns 0 if the filter has too many taps. */
int sweep_count(const struct kernel *);
void sweep_describe(const struct kernel *, int phase, struct sweep *);

struct grid_point {
    int sample, row, column;
};

static inline struct grid_point grid_point_at(const int size[2], int64_t index)
{
    const int64_t line = index / size[1];
    return (struct grid_point){(int)(line / size[0]), (int)(line % size[0]),
                               (int)(index % size[1])};
}

static inline void grid_point_advance(struct grid_point *point, const int size[2])
{
    if (++point->column < size[1])
        return;
    point->column = 0;
    if (++point->row < size[0])
        return;
    point->row = 0;
    point->sample++;
}

static inline int64_t sweep_points(const struct sweep *sweep)
{
    return (int64_t)sweep->batch * sweep->grid[0] * sweep->grid[1];
}

/* Offsets count elements. The source's is -1 in the padding. */
static inline int64_t sweep_source(const struct sweep *sweep, struct grid_point point, int tap)
{
    const int row = point.row * sweep->source_step[0] + sweep->taps[tap].offset[0];
    const int column = point.column * sweep->source_step[1] + sweep->taps[tap].offset[1];
    if (row < 0 || row >= sweep->source_size[0] || column < 0 || column >= sweep->source_size[1])
        return -1;
    return pixel_index(sweep->source_size, point.sample, row, column) * sweep->source_channels;
}

static inline int64_t sweep_target(const struct sweep *sweep, struct grid_point point)
{
    const int row = point.row * sweep->target_step[0] + sweep->target_origin[0];
    const int column = point.column * sweep->target_step[1] + sweep->target_origin[1];
    return pixel_index(sweep->target_size, point.sample, row, column) * sweep->target_channels;
}
