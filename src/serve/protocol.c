#include "serve/protocol.h"

#include "base/statistics.h"

#include <float.h>
#include <inttypes.h>

/* A double in full, with a comma, a new line and deep indentation. */
enum { JSON_NUMBER_BYTES = 48, SPARE_BYTES = 1 << 16, MOST_JSON_LOGITS = 1 << 24 };

static const char *datatype_of(const struct served *served)
{
    return served_takes_tokens(served) ? "INT64" : "FP32";
}

static json_t *describe_tensor(const char *name, const char *datatype, struct shape shape)
{
    json_t *axes = json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        json_array_append_new(axes, json_integer(shape.dim[axis]));
    return json_pack("{s:s, s:s, s:o}", "name", name, "datatype", datatype, "shape", axes);
}

json_t *describe_served(const struct served *served)
{
    struct shape input = served->input, output = served->output;
    input.dim[0] = output.dim[0] = -1;
    return json_pack("{s:s, s:[s], s:s, s:[o], s:[o]}", "name", served->job.model->name, "versions",
                     "1", "platform", "trainmark", "inputs",
                     describe_tensor("input", datatype_of(served), input), "outputs",
                     describe_tensor("output", "FP32", output));
}

size_t most_body_bytes(const struct served *served)
{
    return (size_t)(served->job.batch * shape_elements(&served->input)) * JSON_NUMBER_BYTES +
           SPARE_BYTES;
}

static struct json_room room_of(const struct served *served)
{
    enum { SPARE_PARTS = 4096 };
    const struct shape *input = &served->input;
    /* Text may come with a mask. */
    const size_t numbers = (size_t)(served->job.batch * shape_elements(input)) *
                           (served_takes_tokens(served) ? 2 : 1),
                 rows = numbers / (size_t)input->dim[input->rank - 1];
    return (struct json_room){numbers + SPARE_PARTS, rows * (size_t)input->rank + SPARE_PARTS,
                              SPARE_PARTS};
}

/* A tensor of a request, whose numbers come as JSON or from the bytes after that. */
struct given {
    const json_t *entry;
    const uint8_t *bytes;
    size_t size;
};

static enum status refuse_shape(const struct served *served, const json_t *entry,
                                struct error *error)
{
    struct phrase wanted = {""};
    for (int axis = 1; axis < served->input.rank; axis++)
        text_append(wanted.text, sizeof wanted.text, ", %s%" PRId64,
                    served_takes_tokens(served) ? "1 to " : "", served->input.dim[axis]);
    char *found = json_line(json_at(entry, "shape") ? json_at(entry, "shape") : json_null());
    error_set(error, ST_INVALID, "the shape of '%s' is %.100s, but must be [1 to %" PRId64 "%s]",
              text_at(entry, "name"), found, served->job.batch, wanted.text);
    free(found);
    return ST_INVALID;
}

static enum status read_shape(const struct served *served, const json_t *entry, struct shape *shape,
                              struct error *error)
{
    const json_t *axes = json_at(entry, "shape");
    bool is_sound = json_array_size(axes) == (size_t)served->input.rank;
    *shape = served->input;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t most = axis ? shape->dim[axis] : served->job.batch;
        shape->dim[axis] = json_integer_value(json_array_get(axes, (size_t)axis));
        is_sound &= shape->dim[axis] <= most &&
                    shape->dim[axis] >= (axis && !served_takes_tokens(served) ? most : 1);
    }
    if (!is_sound)
        return refuse_shape(served, entry, error);
    if (strcmp(text_at(entry, "datatype"), datatype_of(served)) != 0)
        return FAIL(error, ST_INVALID, "the datatype of '%s' is '%.20s', but must be %s",
                    text_at(entry, "name"), text_at(entry, "datatype"), datatype_of(served));
    return ST_OK;
}

/* Lists may be nested in any way. Counts on past the room that there is. */
static bool copy_numbers(const json_t *data, const struct shape *shape, void *to, int64_t *count)
{
    bool is_sound = true;
    FOR_EACH (item, data) {
        const double number = json_number_value(item);
        if (json_is_array(item))
            is_sound &= copy_numbers(item, shape, to, count);
        else if (shape->dtype == DT_I64 ? !json_is_integer(item)
                                        : !json_is_number(item) || fabs(number) > FLT_MAX)
            is_sound = false;
        else if (++*count > shape_elements(shape))
            continue;
        else if (shape->dtype == DT_I64)
            ((int64_t *)to)[*count - 1] = json_integer_value(item);
        else
            ((float *)to)[*count - 1] = (float)number;
    }
    return is_sound;
}

static enum status read_numbers(const struct given *given, const struct shape *shape, void *to,
                                struct error *error)
{
    const char *name = text_at(given->entry, "name");
    int64_t count = 0;
    if (given->bytes && given->size != shape_bytes(shape))
        return FAIL(error, ST_INVALID, "'%s' has %zu bytes, but its shape needs %zu", name,
                    given->size, shape_bytes(shape));
    if (given->bytes)
        memcpy(to, given->bytes, given->size);
    else if (!copy_numbers(json_at(given->entry, "data"), shape, to, &count))
        return FAIL(error, ST_INVALID, "the data of '%s' holds something that is no %s", name,
                    text_at(given->entry, "datatype"));
    else if (count != shape_elements(shape))
        return FAIL(error, ST_INVALID, "'%s' has %" PRId64 " numbers, but its shape needs %" PRId64,
                    name, count, shape_elements(shape));
    if (shape->dtype == DT_F32 && !all_finite(to, (size_t)shape_elements(shape)))
        return FAIL(error, ST_INVALID, "'%s' holds a number that is not finite", name);
    return ST_OK;
}

static void put_channels_last(const struct shape *shape, const float *from, float *to)
{
    const int64_t channels = shape->dim[1], pixels = shape->dim[2] * shape->dim[3];
    for (int64_t n = 0; n < shape->dim[0]; n++, from += channels * pixels)
        for (int64_t pixel = 0; pixel < pixels; pixel++)
            for (int64_t channel = 0; channel < channels; channel++)
                *to++ = from[channel * pixels + pixel];
}

static enum status pad_tokens(struct query *query, const struct served *served,
                              const int64_t *tokens, struct error *error)
{
    const struct model_settings *settings = &served->job.settings;
    int64_t *to = query->input;
    for (int64_t n = 0; n < query->request.samples; n++) {
        query->lengths[n] = query->length;
        for (int64_t i = 0; i < served->input.dim[1]; i++, to++) {
            *to = i < query->length ? *tokens++ : settings->padding;
            if (*to < 0 || *to >= settings->vocabulary)
                return FAIL(error, ST_INVALID,
                            "'input' holds the token %" PRId64 ", but the model has 0 to %d", *to,
                            settings->vocabulary - 1);
        }
    }
    return ST_OK;
}

static enum status apply_mask(struct query *query, const int64_t *mask, struct error *error)
{
    for (int64_t n = 0; n < query->request.samples; n++, mask += query->length) {
        int64_t length = 0, end;
        while (length < query->length && mask[length] == 1)
            length++;
        for (end = length; end < query->length && mask[end] == 0;)
            end++;
        if (!length || end < query->length)
            return FAIL(error, ST_INVALID,
                        "each row of 'attention_mask' must be ones, and then zeros");
        query->lengths[n] = length;
    }
    return ST_OK;
}

enum { INPUT, MASK, TENSORS };

static enum status read_tensors(struct query *query, const struct served *served,
                                const struct given *given, const struct shape *shape, void *numbers,
                                struct error *error)
{
    struct shape of_mask;
    TRY(read_numbers(&given[INPUT], shape, numbers, error));
    if (!served_takes_tokens(served)) {
        put_channels_last(shape, numbers, query->input);
        return ST_OK;
    }
    query->request.lengths = query->lengths = xcalloc((size_t)shape->dim[0], sizeof(int64_t));
    TRY(pad_tokens(query, served, numbers, error));
    if (!given[MASK].entry)
        return ST_OK;
    TRY(read_shape(served, given[MASK].entry, &of_mask, error));
    if (of_mask.dim[0] != shape->dim[0] || of_mask.dim[1] != shape->dim[1])
        return FAIL(error, ST_INVALID, "'attention_mask' must have the shape of 'input'");
    TRY(read_numbers(&given[MASK], shape, numbers, error));
    return apply_mask(query, numbers, error);
}

static enum status find_tensors(const struct served *served, const json_t *inputs,
                                const uint8_t *tail, size_t left, struct given *given,
                                struct error *error)
{
    FOR_EACH (entry, inputs) {
        const char *name = text_at(entry, "name");
        const json_t *size = json_at(entry, "parameters.binary_data_size");
        const bool is_mask = served_takes_tokens(served) && strcmp(name, "attention_mask") == 0;
        struct given *slot = &given[is_mask ? MASK : INPUT];
        if (!is_mask && strcmp(name, "input") != 0)
            return FAIL(error, ST_INVALID, "the model has no input '%.100s': its own is 'input'",
                        name);
        if (slot->entry || (size && json_at(entry, "data")))
            return FAIL(error, ST_INVALID, "'%s' is given twice", name);
        *slot = (struct given){entry, size ? tail : NULL, (size_t)json_integer_value(size)};
        if (slot->size > left)
            return FAIL(
                error, ST_INVALID,
                "the binary_data_size of '%s' does not fit in the %zu bytes that follow the JSON",
                name, left);
        tail += slot->size;
        left -= slot->size;
    }
    if (!given[INPUT].entry)
        return FAIL(error, ST_INVALID, "'inputs' must be a list with a tensor named 'input'");
    return left ? FAIL(error, ST_INVALID, "%zu bytes after the JSON belong to no tensor", left)
                : ST_OK;
}

static struct shape output_shape(const struct query *query, const struct served *served)
{
    struct shape shape = served->output;
    shape.dim[0] = query->request.samples;
    if (served->job.model->task == TASK_CONTINUE)
        shape.dim[1] = query->length;
    return shape;
}

static enum status read_wishes(struct query *query, const struct served *served, const json_t *json,
                               struct error *error)
{
    const struct shape shape = output_shape(query, served);
    query->id = json_incref(json_at(json, "id"));
    if (query->id && !json_is_string(query->id))
        return FAIL(error, ST_INVALID, "'id' must be a string");
    query->wants_binary = json_is_true(json_at(json, "parameters.binary_data_output"));
    FOR_EACH (output, json_at(json, "outputs")) {
        if (strcmp(text_at(output, "name"), "output") != 0)
            return FAIL(error, ST_INVALID, "the model has no output '%.100s': its own is 'output'",
                        text_at(output, "name"));
        if (number_at(output, "parameters.classification") > 0 ||
            json_at(output, "parameters.shared_memory_region"))
            return FAIL(error, ST_INVALID,
                        "this server has neither classification nor shared memory");
        if (json_at(output, "parameters.binary_data"))
            query->wants_binary = json_is_true(json_at(output, "parameters.binary_data"));
    }
    if (!query->wants_binary && shape_elements(&shape) > MOST_JSON_LOGITS)
        return FAIL(error, ST_INVALID,
                    "over %d logits are not written as JSON: ask for binary_data",
                    MOST_JSON_LOGITS);
    return ST_OK;
}

static enum status read_json(struct query *query, const struct served *served, const json_t *json,
                             const uint8_t *tail, size_t tail_size, struct error *error)
{
    struct given given[TENSORS] = {0};
    struct shape shape;
    TRY(find_tensors(served, json_at(json, "inputs"), tail, tail_size, given, error));
    TRY(read_shape(served, given[INPUT].entry, &shape, error));
    query->request = (struct ticket){shape.dim[0], .output = &query->output};
    query->length = shape.dim[1];
    TRY(read_wishes(query, served, json, error));
    query->request.input = query->input =
        xrealloc(NULL, (size_t)shape.dim[0], shape_bytes(&served->input));
    void *numbers = xrealloc(NULL, shape_bytes(&shape), 1);
    const enum status status = read_tensors(query, served, given, &shape, numbers, error);
    free(numbers);
    return status;
}

enum status query_read(struct query *query, const struct served *served, struct error *error)
{
    const char *encoding =
        evhttp_find_header(evhttp_request_get_input_headers(query->message), "Content-Encoding");
    json_t *json;
    const uint8_t *tail;
    size_t tail_size;
    const struct json_room room = room_of(served);
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return FAIL(error, ST_INVALID, "this server takes no compressed requests");
    TRY(http_read_json(query->message, &room, &json, &tail, &tail_size, error));
    const enum status status = read_json(query, served, json, tail, tail_size, error);
    json_decref(json);
    return status;
}

enum status query_write(struct query *query, const struct served *served, struct error *error)
{
    const struct shape shape = output_shape(query, served);
    const size_t count = (size_t)shape_elements(&shape), each = count / (size_t)shape.dim[0];
    struct evbuffer *body = evhttp_request_get_output_buffer(query->message);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(query->message);
    /* Drops the logits of the padding. */
    for (int64_t n = 1; n < shape.dim[0]; n++)
        memmove(query->output + (size_t)n * each,
                query->output + n * shape_elements(&served->output), each * sizeof(float));
    if (!all_finite(query->output, count))
        return FAIL(error, ST_INVALID, "the model's outputs are not finite for this input");

    json_t *entry = describe_tensor("output", "FP32", shape), *data = json_array();
    json_t *reply = json_pack("{s:s, s:s, s:O*, s:[o]}", "model_name", served->job.model->name,
                              "model_version", "1", "id", query->id, "outputs", entry);
    for (size_t i = 0; i < count && !query->wants_binary; i++)
        json_array_append_new(data, json_real(query->output[i]));
    if (query->wants_binary)
        record_set(entry, "parameters",
                   json_pack("{s:I}", "binary_data_size", (json_int_t)shape_bytes(&shape)));
    else
        json_object_set(entry, "data", data);
    char *text = json_line(reply);
    evbuffer_add(body, text, strlen(text));
    if (query->wants_binary) {
        evhttp_add_header(headers, "Content-Type", "application/octet-stream");
        evhttp_add_header(headers, HEADER_LENGTH_FIELD, format_phrase("%zu", strlen(text)).text);
        evbuffer_add(body, query->output, shape_bytes(&shape));
    }
    free(text);
    json_decref(data);
    json_decref(reply);
    return ST_OK;
}

void query_release(struct query *query)
{
    free(query->input);
    free(query->lengths);
    free(query->output);
    json_decref(query->id);
}
