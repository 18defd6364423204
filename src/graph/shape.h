/* Host-side helpers for shapes. The type itself is in plain.h. */
#pragma once

#include "base/text.h"
#include "graph/plain.h"

#define SHAPE(type, ...)                                                                           \
    ((struct shape){                                                                               \
        (type), (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR(type) ((struct shape){.dtype = (type)})

/* TF32 keeps floats, and lets matrix products round their operands to 11 bits. */
enum precision { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16, PRECISION_FP16 };
/* The type of activations. */
enum dtype precision_dtype(enum precision);

size_t dtype_bytes(enum dtype);
const char *dtype_name(enum dtype);
bool dtype_is_real(enum dtype);

size_t shape_bytes(const struct shape *);
bool shape_same_dims(const struct shape *, const struct shape *);
bool shape_equal(const struct shape *, const struct shape *);
/* "16x3x224x224", or "scalar". */
struct phrase shape_phrase(const struct shape *);
