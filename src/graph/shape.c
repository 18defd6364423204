#include "graph/shape.h"

#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
    bool real;
} dtypes[] = {
    [DT_ABSENT] = {"absent", 0, false}, [DT_F32] = {"float32", 4, true},
    [DT_BF16] = {"bfloat16", 2, true},  [DT_F16] = {"float16", 2, true},
    [DT_F64] = {"float64", 8, true},    [DT_I64] = {"int64", 8, false},
    [DT_I32] = {"int32", 4, false},     [DT_U8] = {"uint8", 1, false},
};

enum dtype precision_dtype(enum precision precision)
{
    return precision == PRECISION_BF16 ? DT_BF16 : precision == PRECISION_FP16 ? DT_F16 : DT_F32;
}

size_t dtype_bytes(enum dtype dtype)
{
    return dtypes[dtype].bytes;
}

const char *dtype_name(enum dtype dtype)
{
    return dtypes[dtype].name;
}

bool dtype_is_real(enum dtype dtype)
{
    return dtypes[dtype].real;
}

size_t shape_bytes(const struct shape *shape)
{
    return (size_t)shape_elements(shape) * dtype_bytes(shape->dtype);
}

bool shape_same_dims(const struct shape *a, const struct shape *b)
{
    return a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof a->dim[0]) == 0;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->dtype == b->dtype && shape_same_dims(a, b);
}

struct phrase shape_phrase(const struct shape *shape)
{
    struct phrase phrase = format_phrase("%s", shape->rank ? "" : "scalar");
    for (int axis = 0; axis < shape->rank; axis++)
        text_append(phrase.text, sizeof phrase.text, "%s%" PRId64, axis ? "x" : "",
                    shape->dim[axis]);
    return phrase;
}
