/* A request of one sample, for whatever inputs a server's model has. */
#include "workloads/serving/remote.h"

#include "base/random.h"

static const double MOST_ELEMENTS = 1 << 26;

/* Whole numbers are all 1, which is a token, a token's type and a mask's yes alike. The 16-bit
 * floats are 0.5. `bits` are stored with the lowest byte first. */
static const struct datatype {
    const char *name;
    size_t bytes;
    uint64_t bits;
    bool is_real;
} datatypes[] = {
    {"FP32", 4, 0, true},
    {"FP64", 8, 0x3fe0ULL << 48, true},
    {"FP16", 2, 0x3800, true},
    {"BF16", 2, 0x3f00, true},
    {"BOOL", 1, 1},
    {"INT8", 1, 1},
    {"UINT8", 1, 1},
    {"INT16", 2, 1},
    {"UINT16", 2, 1},
    {"INT32", 4, 1},
    {"UINT32", 4, 1},
    {"INT64", 8, 1},
    {"UINT64", 8, 1},
};

static enum status find_datatype(const json_t *input, const struct datatype **type,
                                 struct error *error)
{
    for (*type = datatypes; *type < datatypes + COUNT_OF(datatypes); ++*type)
        if (strcmp((*type)->name, text_at(input, "datatype")) == 0)
            return ST_OK;
    return FAIL(error, ST_UNSUPPORTED,
                "the server's input '%s' is of type %s, and only numbers are sent",
                text_at(input, "name"), text_at(input, "datatype"));
}

/* Of the axes that the server leaves open, the first is the batch. */
static enum status settle_shape(const json_t *input, const struct job_config *config, json_t *shape,
                                double *elements, struct error *error)
{
    const json_t *axes = json_at(input, "shape");
    const bool is_image = json_array_size(axes) > 3;
    const int64_t given = is_image ? config->image_size : config->sequence;
    *elements = 1;
    FOR_EACH (axis, axes) {
        const json_int_t fixed = json_integer_value(axis), length = fixed > 0         ? fixed
                                                                    : axis_index == 0 ? 1
                                                                                      : given;
        if (length == UNSET)
            return FAIL(error, ST_INVALID,
                        "the server leaves a length of its input '%s' open: give --%s",
                        text_at(input, "name"), is_image ? "image-size" : "seq");
        json_array_append_new(shape, json_integer(length));
        *elements *= (double)length;
    }
    return ST_OK;
}

static void fill(const struct datatype *type, size_t elements, json_t *data, FILE *binary)
{
    for (size_t i = 0; i < elements; i++) {
        const float real = (float)random_unit(0, i);
        if (binary)
            fwrite(type->bits ? (const void *)&type->bits : &real, type->bytes, 1, binary);
        else
            json_array_append_new(data, type->is_real        ? json_real(real)
                                        : *type->name == 'B' ? json_true()
                                                             : json_integer(1));
    }
}

struct drafting {
    const struct job_config *config;
    json_t *tensors, *shapes;
    FILE *binary; /* NULL for JSON */
    double elements;
};

static enum status add_input(struct drafting *draft, const json_t *input, struct error *error)
{
    const struct datatype *type;
    double elements;
    TRY(find_datatype(input, &type, error));
    json_t *shape = json_array(),
           *entry = json_pack("{s:o, s:s, s:o}", "name", json_text(text_at(input, "name")),
                              "datatype", type->name, "shape", shape);
    json_array_append_new(draft->tensors, entry);
    TRY(settle_shape(input, draft->config, shape, &elements, error));
    json_object_set(draft->shapes, text_at(input, "name"), shape);
    if ((draft->elements += elements) > MOST_ELEMENTS)
        return FAIL(error, ST_UNSUPPORTED, "a request for this model would hold over %.0f numbers",
                    MOST_ELEMENTS);
    if (draft->binary)
        record_set(
            entry, "parameters",
            json_pack("{s:I}", "binary_data_size", (json_int_t)elements * (json_int_t)type->bytes));
    else
        record_set(entry, "data", json_array());
    fill(type, (size_t)elements, json_at(entry, "data"), draft->binary);
    return ST_OK;
}

static enum status check_length(const json_t *inputs, const char *flag, int64_t length,
                                struct error *error)
{
    bool is_used = length == UNSET;
    FOR_EACH (input, inputs)
        FOR_EACH (axis, json_at(input, "shape"))
            is_used |= json_integer_value(axis) == length;
    if (is_used)
        return ST_OK;
    char *shape = json_line(json_at(json_array_get(inputs, 0), "shape"));
    error_set(error, ST_INVALID, "--%s: the server's model takes only the shape %s", flag, shape);
    free(shape);
    return ST_INVALID;
}

/* Metadata does not say which axis is the batch. Tokens have two with it, and images four. */
static void warn_of_fixed_batch(const json_t *tensors, json_t *record)
{
    const json_t *shape = json_at(json_array_get(tensors, 0), "shape");
    const json_int_t first = json_integer_value(json_array_get(shape, 0));
    if (first > 1 && (json_array_size(shape) == 2 || json_array_size(shape) == 4))
        record_warn(record,
                    "The server fixes its input's first axis at %lld. If that is a batch, each "
                    "request holds so many samples, but counts as one.",
                    (long long)first);
}

enum status remote_make_body(struct remote *remote, const json_t *inputs,
                             const struct job_config *config, bool is_binary, json_t *record,
                             struct error *error)
{
    char *tail = NULL;
    size_t tail_size = 0;
    struct drafting draft = {config, json_array(), json_object(),
                             is_binary ? open_memstream(&tail, &tail_size) : NULL};
    json_t *request = json_pack("{s:o}", "inputs", draft.tensors);
    enum status status = ST_OK;
    FOR_EACH (input, inputs)
        status = status == ST_OK ? add_input(&draft, input, error) : status;
    if (status == ST_OK)
        status = check_length(draft.tensors, "image-size", config->image_size, error);
    if (status == ST_OK)
        status = check_length(draft.tensors, "seq", config->sequence, error);
    if (draft.binary) {
        fclose(draft.binary);
        record_set(request, "parameters", json_pack("{s:b}", "binary_data_output", true));
    }
    char *text = json_line(request);
    remote->json_size = strlen(text);
    remote->body_size = remote->json_size + tail_size;
    remote->body = xrealloc(text, remote->body_size, 1);
    if (tail)
        memcpy(remote->body + remote->json_size, tail, tail_size);
    warn_of_fixed_batch(draft.tensors, record);
    record_set_config(record, "shapes", draft.shapes);
    record_count(record, "request_bytes", (double)remote->body_size, "B");
    free(tail);
    json_decref(request);
    return status;
}
