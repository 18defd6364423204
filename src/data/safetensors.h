/* The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
 */
#pragma once

#include "base/file.h"
#include "graph/shape.h"

#include <jansson.h>

/* The format's own library refuses longer headers too. */
enum { SAFETENSORS_MAX_HEADER = 100 * 1000 * 1000 };

struct stored_tensor {
    const char *name;
    struct shape shape; /* DT_ABSENT for a type that trainmark does not read */
    const char *type_name;
    const uint8_t *bytes; /* row-major, and not always aligned */
    size_t size;
};

struct safetensors {
    const char *path; /* borrowed */
    struct mapped_file file;
    json_t *header, *metadata;
    struct stored_tensor *tensors; /* sorted by name */
    size_t count;
};

bool looks_like_safetensors(const uint8_t *start, size_t size);

/* Validates the whole header: on success, every tensor lies within the file. */
enum status safetensors_open(struct safetensors *, const char *path, struct error *);
void safetensors_release(struct safetensors *);

/* NULL if there is none. */
const struct stored_tensor *safetensors_find(const struct safetensors *, const char *name);
double stored_element(const struct stored_tensor *, int64_t index);

/* Writing: describe every tensor in `header`, write that, then the bytes in the same order. */
void safetensors_describe(json_t *header, const char *name, const struct shape *, size_t *offset);
/* Pads the header so that the tensors start at `data_start`, or with 0 as soon as they can. */
void safetensors_write_header(json_t *header, size_t data_start, FILE *);
