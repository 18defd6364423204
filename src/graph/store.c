#include "graph/store.h"

#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>
#include <string.h>

void store_release(struct store *store)
{
    for (int i = 0; i < store->count; i++) {
        struct variable *variable = &store->variables[i];
        for (int part = 0; part < variable->part_count; part++)
            free(variable->parts[part].name);
        free(variable->parts);
        free(variable->name);
    }
    free(store->variables);
    *store = (struct store){0};
}

int store_find(const struct store *store, const char *name)
{
    for (int i = 0; i < store->count; i++)
        if (strcmp(store->variables[i].name, name) == 0)
            return i;
    return -1;
}

int store_add(struct store *store, const char *name, struct shape shape, enum variable_kind kind,
              struct initializer initializer)
{
    if (store->base[REGION_WEIGHTS])
        BUG("%s was added to a store that is already allocated", name);
    const struct variable variable = {
        .name = xstrdup(name), .shape = shape, .kind = kind, .initializer = initializer};
    APPEND(store->variables, store->count, variable);
    return store->count - 1;
}

void store_add_saved_part(struct store *store, int index, const char *name, int64_t first_row,
                          int64_t rows, bool transposed)
{
    struct variable *variable = &store->variables[index];
    if (first_row + rows > variable->shape.dim[0] || (transposed && variable->shape.rank != 2))
        BUG("%s is not a part of %s", name, variable->name);
    /* Each plan of a model declares its parts again. */
    for (int part = 0; part < variable->part_count; part++)
        if (strcmp(variable->parts[part].name, name) == 0)
            return;
    APPEND(variable->parts, variable->part_count,
           (struct saved_part){xstrdup(name), first_row, rows, transposed});
}

void store_place(struct store *store, int index)
{
    struct variable *variable = &store->variables[index];
    if (variable->placed)
        return;
    variable->placed = true;
    variable->offset = store->bytes[REGION_WEIGHTS];
    store->bytes[REGION_WEIGHTS] += align_bytes(shape_bytes(&variable->shape));
}

void store_place_rest(struct store *store)
{
    for (int i = 0; i < store->count; i++)
        store_place(store, i);
}

void *store_address(const struct store *store, struct store_place place)
{
    const size_t start = place.variable < 0 ? 0 : store->variables[place.variable].offset;
    return (char *)store->base[place.region] + (place.region == REGION_NARROW ? start / 2 : start) +
           place.offset;
}

int64_t store_parameter_count(const struct store *store)
{
    int64_t count = 0;
    for (int i = 0; i < store->count; i++) {
        const struct variable *variable = &store->variables[i];
        if (variable->kind == VARIABLE_TRAINED || variable->kind == VARIABLE_FROZEN)
            count += shape_elements(&variable->shape);
    }
    return count;
}

void variable_initial_values(const struct variable *variable, uint64_t seed, int64_t first,
                             int64_t count, void *values)
{
    const uint64_t key = random_key(seed, variable->name);
    const double scale =
        variable->initializer.kind == INIT_SEED ? (double)seed : variable->initializer.scale;
    if (variable->initializer.kind == INIT_UNIFORM)
        random_fill_uniform(values, key, first, count, -scale, scale);
    else if (variable->initializer.kind == INIT_NORMAL)
        random_fill_normal(values, key, first, count, scale);
    else
        for (int64_t i = 0; i < count; i++)
            element_store(variable->shape.dtype, values, i, scale);
}
