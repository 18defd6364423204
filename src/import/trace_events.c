#include "import/trace_events.h"

#include "import/log.h"

#include <yajl/yajl_parse.h>

/* With each chunk, yajl reads an unfinished value again from its start. */
enum { CHUNK_BYTES = 1 << 20, MOST_TOKEN_BYTES = 16 << 20, MOST_DEPTH = 256 };

struct parsing {
    struct trace_reader *reader;
    struct trace_event event;
    struct phrase section, key; /* at the top, and the latest */
    int depth,
        event_depth; /* the second is that of an event's members, within the list of events */
    size_t silent_bytes;
};

static void keep(struct phrase *kept, const void *text, size_t length)
{
    length = MIN(length, sizeof kept->text - 1);
    memcpy(kept->text, text, length);
    kept->text[length] = '\0';
}

static bool is_key(const struct parsing *parsing, const char *name)
{
    return strcmp(parsing->key.text, name) == 0;
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
    struct parsing *parsing = context;
    keep(parsing->depth == 1 ? &parsing->section : &parsing->key, text, length);
    parsing->silent_bytes = 0;
    return 1;
}

static int on_value(void *context, const char *text, size_t length)
{
    struct parsing *parsing = context;
    struct trace_event *event = &parsing->event;
    struct phrase value;
    parsing->silent_bytes = 0;
    if (parsing->event_depth && parsing->depth != parsing->event_depth)
        return 1;
    keep(&value, text, length);
    if (!parsing->event_depth) {
        if (is_key(parsing, "name") && !*parsing->reader->gpu.text &&
            strcmp(parsing->section.text, "deviceProperties") == 0)
            parsing->reader->gpu = value;
        if (is_key(parsing, "world_size"))
            parsing->reader->world_size = strtod(value.text, NULL);
    } else if (is_key(parsing, "name") || is_key(parsing, "cat") || is_key(parsing, "pid")) {
        *(is_key(parsing, "name")  ? &event->name
          : is_key(parsing, "cat") ? &event->category
                                   : &event->process) = value;
    } else if (is_key(parsing, "ts") || is_key(parsing, "dur")) {
        *(is_key(parsing, "ts") ? &event->start : &event->seconds) =
            1e-6 * strtod(value.text, NULL);
    } else if (is_key(parsing, "ph")) {
        event->phase = *value.text;
    }
    return 1;
}

static int on_string(void *context, const unsigned char *text, size_t length)
{
    return on_value(context, (const char *)text, length);
}

static int on_open(void *context)
{
    struct parsing *parsing = context;
    struct trace_event *event = &parsing->event;
    if (++parsing->depth == parsing->event_depth) {
        *event->name.text = *event->category.text = *event->process.text = event->phase = '\0';
        event->start = event->seconds = NAN;
    }
    return parsing->depth <= MOST_DEPTH;
}

static int on_list(void *context)
{
    struct parsing *parsing = context;
    if (parsing->depth == 0 || (parsing->depth == 1 && !parsing->event_depth &&
                                strcmp(parsing->section.text, "traceEvents") == 0))
        parsing->event_depth = parsing->depth + 2;
    return on_open(context);
}

static int on_close(void *context)
{
    struct parsing *parsing = context;
    if (parsing->depth == parsing->event_depth && isfinite(parsing->event.start))
        parsing->reader->take(parsing->reader->context, &parsing->event);
    if (parsing->depth-- == parsing->event_depth - 1)
        parsing->event_depth = 0;
    return 1;
}

enum status trace_read_events(struct trace_reader *reader, gzFile file, struct error *error)
{
    static const yajl_callbacks callbacks = {.yajl_number = on_value,
                                             .yajl_string = on_string,
                                             .yajl_start_map = on_open,
                                             .yajl_map_key = on_key,
                                             .yajl_end_map = on_close,
                                             .yajl_start_array = on_list,
                                             .yajl_end_array = on_close};
    struct parsing parsing = {reader};
    unsigned char *chunk = xcalloc(CHUNK_BYTES, 1);
    yajl_handle parser = yajl_alloc(&callbacks, NULL, &parsing);
    yajl_config(parser, yajl_dont_validate_strings, 1);
    yajl_status status = yajl_status_ok;
    for (int size; status == yajl_status_ok && parsing.silent_bytes <= MOST_TOKEN_BYTES &&
                   (size = gzread(file, chunk, CHUNK_BYTES)) > 0;) {
        parsing.silent_bytes += (size_t)size;
        const size_t skipped = gztell(file) == size ? byte_order_mark_size(chunk, (size_t)size) : 0;
        status = yajl_parse(parser, chunk + skipped, (size_t)size - skipped);
    }
    reader->is_cut = status != yajl_status_ok || parsing.depth > 0;
    yajl_free(parser);
    free(chunk);
    return parsing.silent_bytes > MOST_TOKEN_BYTES || parsing.depth > MOST_DEPTH
               ? FAIL(error, ST_INVALID, "it has a value of over 16 MiB, or over %d levels",
                      MOST_DEPTH)
               : ST_OK;
}
