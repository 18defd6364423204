#include "record/links.h"

#include "base/memory.h"
#include "record/reading.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

struct scan {
    struct stored_link *links;
    size_t count;
    int depth; /* of objects: the record is 1, and a link 2 */
    bool is_in_pairs;
    double *member;
};

static bool is_key(const unsigned char *text, size_t length, const char *name)
{
    return length == strlen(name) && memcmp(text, name, length) == 0;
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
    struct scan *scan = context;
    scan->member = NULL;
    if (scan->depth == 1)
        scan->is_in_pairs = is_key(text, length, "pairs");
    if (scan->depth != 2 || !scan->is_in_pairs)
        return 1;
    struct stored_link *link = &scan->links[scan->count - 1];
    scan->member = is_key(text, length, "from")        ? &link->from
                   : is_key(text, length, "to")        ? &link->to
                   : is_key(text, length, "bandwidth") ? &link->bandwidth
                                                       : NULL;
    return 1;
}

/* Within an object, a comma or a brace ends the number. */
static int on_number(void *context, const char *text, size_t length)
{
    (void)length;
    const struct scan *scan = context;
    if (scan->member)
        *scan->member = strtod(text, NULL);
    return 1;
}

static int on_open(void *context)
{
    struct scan *scan = context;
    scan->member = NULL;
    if (++scan->depth == 2 && scan->is_in_pairs)
        APPEND(scan->links, scan->count, (struct stored_link){NAN, NAN, NAN});
    return 1;
}

static int on_close(void *context)
{
    ((struct scan *)context)->depth--;
    return 1;
}

struct stored_link *record_links(const json_t *record, size_t *count)
{
    static const yajl_callbacks callbacks = {.yajl_number = on_number,
                                             .yajl_start_map = on_open,
                                             .yajl_map_key = on_key,
                                             .yajl_end_map = on_close};
    struct scan scan = {0};
    struct mapped_file file;
    const char *text;
    size_t length;
    yajl_handle parser = yajl_alloc(&callbacks, NULL, &scan);
    const bool is_sound = record_text_open(record, &file, &text, &length) &&
                          yajl_parse(parser, (const unsigned char *)text, length) == yajl_status_ok;
    yajl_free(parser);
    mapped_file_release(&file);
    *count = is_sound ? scan.count : 0;
    return scan.links;
}
