/* Operators that move elements. */
#include "backend/cuda/kernels/epilogue.h"
#include "ops/plain/embedding.h"

/* Writes whole packs even where rows are of odd length, as the logits over a vocabulary are. */
NODE_KERNEL(slice)
{
    const int64_t available = a.other.columns, first = a.other.first_column;
    const bool is_aligned = (a.columns | available | first) % WIDTH == 0;
    FOR_ITEMS (i, a.count) {
        int64_t row = i * WIDTH / a.columns, column = i * WIDTH - row * a.columns;
        struct pack y = pack_of(0);
        const bool is_inside = first + column >= 0 && first + column < available;
        if (is_aligned && is_inside)
            y = load(a.in[0], (row * available + first + column) / WIDTH);
        if (!is_aligned) {
            EACH (k) {
                if (first + column >= 0 && first + column < available)
                    y.at[k] = load_one(a.in[0], row * available + first + column);
                row += column + 1 == a.columns;
                column = column + 1 == a.columns ? 0 : column + 1;
            }
        }
        finish(&a, i, y);
    }
}

/* One part of a concatenation. */
NODE_KERNEL(place_columns)
{
    const int64_t packs = a.columns / WIDTH;
    FOR_ITEMS (i, a.count)
        store(a.out[0], (i / packs * a.other.columns + a.other.first_column) / WIDTH + i % packs,
              load(a.in[0], i));
}

NODE_KERNEL(reorder)
{
    FOR_ITEMS (i, a.count) {
        struct pack y;
        EACH (k)
            y.at[k] = load_one(
                a.in[0], logical_to_storage(&a.reshape.from,
                                            storage_to_logical(&a.reshape.to, i * WIDTH + k)));
        store(a.out[0], i, y);
    }
}

NODE_KERNEL(repeat_row)
{
    FOR_ITEMS (i, a.count)
        finish(&a, i, load(a.in[0], i % (a.columns / WIDTH)));
}

NODE_KERNEL(embedding)
{
    const float scale = (float)ATTRS(embedding_attrs, &a)->scale;
    const int64_t packs = a.columns / WIDTH;
    FOR_ITEMS (i, a.count) {
        struct pack y = load_floats(a.in[0], load_number(a.in[1], i / packs) * packs + i % packs);
        EACH (k)
            y.at[k] *= scale;
        store(a.out[0], i, y);
    }
}

/* Adds to what the output holds. An item is an element, so that a warp's additions are adjacent. */
NODE_KERNEL(embedding_grad)
{
    const struct embedding_attrs *attrs = ATTRS(embedding_attrs, &a);
    const float scale = (float)attrs->scale;
    FOR_ITEMS (i, a.count) {
        const int64_t row = load_number(a.in[1], i / a.columns);
        if (row != attrs->padding)
            atomicAdd((float *)a.out[0] + row * a.columns + i % a.columns,
                      scale * load_one(a.in[0], i));
    }
}
