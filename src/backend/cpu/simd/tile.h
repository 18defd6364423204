/*
 * The register tile of every matrix product: TILE_ROWS rows by one or two vectors of columns.
 *
 * Twelve sums, two vectors of the right operand and a broadcast fill AVX2's sixteen registers,
 * and twelve independent chains keep two four-cycle multiply-add units busy.
 */
#pragma once

#include "backend/cpu/simd/epilogue.h"

enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES };

/* Pass `vectors` as a constant everywhere, so that the sums stay in registers. */
struct tile {
    vec sum[TILE_ROWS][2];
};

#define FOR_TILE(row, v, vectors)                                                                  \
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)                                             \
        UNROLLED_FOR (int v = 0; v < (vectors); v++)

INLINE void tile_clear(struct tile *tile, int vectors)
{
    FOR_TILE (row, v, vectors)
        tile->sum[row][v] = (vec){0};
}

/* Adds the outer product of left[row][at] with one row of the right operand. */
INLINE void tile_step(struct tile *tile, int vectors, const float *const left[TILE_ROWS],
                      int64_t at, const float *right)
{
    const vec columns[2] = {load(right), vectors > 1 ? load(right + LANES) : (vec){0}};
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
        const vec factor = splat(left[row][at]);
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            tile->sum[row][v] = multiply_add(factor, columns[v], tile->sum[row][v]);
    }
}

/* Where a tile lies in the output and in tensors shaped like it. A tile with too few rows repeats
 * its last offset, which is harmless because every load comes before the first store. */
struct tile_place {
    const int64_t *row_offsets;
    int64_t column, columns;
};

INLINE int64_t tile_offset(struct tile_place place, int row, int v)
{
    return place.row_offsets[row] + place.column + (int64_t)v * LANES;
}

INLINE int64_t tile_lanes(struct tile_place place, int vectors, int v)
{
    return v + 1 < vectors ? LANES : place.columns - (int64_t)v * LANES;
}

INLINE void tile_prefetch(const float *data, struct tile_place place)
{
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
        UNROLLED_FOR (int at = 0; at < TILE_COLUMNS; at += LINE)
            __builtin_prefetch(data + tile_offset(place, row, 0) + at);
}

INLINE void tile_add(struct tile *tile, int vectors, const float *data, struct tile_place place)
{
    FOR_TILE (row, v, vectors)
        tile->sum[row][v] +=
            load_n(data + tile_offset(place, row, v), tile_lanes(place, vectors, v));
}

INLINE void tile_store(const struct tile *tile, int vectors, float *out, struct tile_place place)
{
    FOR_TILE (row, v, vectors)
        store_n(out + tile_offset(place, row, v), tile->sum[row][v], tile_lanes(place, vectors, v));
}

INLINE void tile_finish(struct tile *tile, int vectors, const float *bias,
                        const struct epilogue *epilogue, struct tile_place place)
{
    if (bias)
        FOR_TILE (row, v, vectors)
            tile->sum[row][v] +=
                load_n(bias + place.column + (int64_t)v * LANES, tile_lanes(place, vectors, v));
    if (epilogue->addend)
        tile_add(tile, vectors, epilogue->addend, place);
    if (epilogue->gate) {
        FOR_TILE (row, v, vectors) {
            const vec activated =
                load_n(epilogue->gate + tile_offset(place, row, v), tile_lanes(place, vectors, v));
            tile->sum[row][v] = gate_vec(epilogue->activation, activated, tile->sum[row][v]);
        }
    } else if (epilogue->activation != ACTIVATION_NONE) {
        FOR_TILE (row, v, vectors)
            tile->sum[row][v] = activate_vec(epilogue->activation, tile->sum[row][v]);
    }
}

/* Calls function(..., vectors, place) with the constants that suit the place's width. */
#define FOR_TILE_WIDTH(function, place, ...)                                                       \
    do {                                                                                           \
        const struct tile_place whole_ = {(place).row_offsets, (place).column, TILE_COLUMNS};      \
        if ((place).columns >= TILE_COLUMNS)                                                       \
            function(__VA_ARGS__, 2, whole_);                                                      \
        else if ((place).columns > LANES)                                                          \
            function(__VA_ARGS__, 2, (place));                                                     \
        else                                                                                       \
            function(__VA_ARGS__, 1, (place));                                                     \
    } while (0)
