/* Writes a safetensors file row by row, when only the most rows that it may get are known. */
#pragma once

#include "data/safetensors.h"

struct row_writer {
    const char *name;
    struct shape rows;    /* the first axis is the most that there may be */
    struct shape targets; /* int64, under the name "target"; absent for none */
    json_t *metadata;     /* borrowed; may be NULL */

    struct atomic_file file;
    int64_t *held_targets, count;
    size_t rows_at;
};

/* Fill in the first four members. After success, end with row_writer_finish. */
enum status row_writer_open(struct row_writer *, const char *path, struct error *);

/* `row` is in row-major order. */
enum status row_writer_add(struct row_writer *, const void *row, const int64_t *targets,
                           struct error *);

/* The file appears, whole, only if `status` is ST_OK. */
enum status row_writer_finish(struct row_writer *, enum status, struct error *);
