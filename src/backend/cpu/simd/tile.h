/*
 * The register tile of every matrix product: TILE_ROWS rows by one or two vectors of columns.
 *
 * Twelve sums, two vectors of the right operand and a broadcast fill AVX2's sixteen registers,
 * and twelve independent chains keep two four-cycle multiply-add units busy.
 */
#pragma once

#include "backend/cpu/simd/epilogue.h"
#include "backend/cpu/simd/term.h"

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

/* Adds the outer product of the terms at left[row] + at, of which `count` elements are there, with
 * one row of the right operand. */
INLINE void tile_step_n(struct tile *tile, int vectors, const element *const left[TILE_ROWS],
                        int64_t at, int count, const term *right)
{
    const vec columns[2] = {load(right), vectors > 1 ? load(right + LANES) : (vec){0}};
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
        const vec factor = splat_term(term_at(left[row] + at, count));
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            tile->sum[row][v] = add_terms(factor, columns[v], tile->sum[row][v]);
    }
}

INLINE void tile_step(struct tile *tile, int vectors, const element *const left[TILE_ROWS],
                      int64_t at, const term *right)
{
    tile_step_n(tile, vectors, left, at, PER_TERM, right);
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

INLINE void tile_prefetch_as(int size, const void *data, struct tile_place place)
{
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
        UNROLLED_FOR (int at = 0; at < TILE_COLUMNS * size; at += LINE * sizeof(float))
            __builtin_prefetch((const char *)data + tile_offset(place, row, 0) * size + at);
}
#define tile_prefetch(data, place) tile_prefetch_as(sizeof *(data), (data), (place))

INLINE void tile_add_as(bool is_bfloat, struct tile *tile, int vectors, const void *data,
                        struct tile_place place)
{
    FOR_TILE (row, v, vectors)
        tile->sum[row][v] +=
            load_as(is_bfloat, data, tile_offset(place, row, v), tile_lanes(place, vectors, v));
}
#define tile_add(tile, vectors, data, place)                                                       \
    tile_add_as(IS_BFLOAT(data), tile, vectors, data, place)

INLINE void tile_store_as(bool is_bfloat, const struct tile *tile, int vectors, void *out,
                          struct tile_place place)
{
    FOR_TILE (row, v, vectors)
        store_as(is_bfloat, out, tile_offset(place, row, v), tile->sum[row][v],
                 tile_lanes(place, vectors, v));
}
#define tile_store(tile, vectors, out, place)                                                      \
    tile_store_as(IS_BFLOAT(out), tile, vectors, out, place)

INLINE void tile_finish(struct tile *tile, int vectors, const element *bias,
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
