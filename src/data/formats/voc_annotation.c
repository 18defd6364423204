#include "data/formats/voc_annotation.h"

#include "base/file.h"
#include "base/memory.h"

#include <ctype.h>
#include <expat.h>
#include <math.h>

enum { MAX_BYTES = 16 << 20, MAX_DEPTH = 32 };
static const double FARTHEST_CORNER = 1e9;

static const char *const corner_names[] = {"xmin", "ymin", "xmax", "ymax"};
static const char OBJECT[] = "/annotation/object";

struct reader {
    XML_Parser parser;
    struct annotation *annotation;
    struct error *error;
    enum status status;
    int depth;
    size_t path_lengths[MAX_DEPTH];
    struct phrase path; /* of the open elements, in lower case */
    struct phrase text; /* since the last tag, with single spaces */
    bool has_space;
};

static PRINTF_LIKE(2) void refuse(struct reader *reader, const char *format, ...)
{
    if (reader->status != ST_OK)
        return;
    FORMAT_INTO(reader->error->text, format);
    reader->status = reader->error->status = ST_INVALID;
    XML_StopParser(reader->parser, XML_FALSE);
}

static bool is_at(const struct reader *reader, const char *parent, const char *rest)
{
    return starts_with(reader->path.text, parent) &&
           strcmp(reader->path.text + strlen(parent), rest) == 0;
}

static void open_element(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    struct reader *reader = context;
    struct annotation *annotation = reader->annotation;
    if (reader->depth == MAX_DEPTH)
        refuse(reader, "elements are nested more than %d deep", MAX_DEPTH);
    if (reader->depth == 0 && strcasecmp(name, "annotation") != 0)
        refuse(reader, "it starts with <%.40s>, and not with VOC's <annotation>", name);
    if (reader->status != ST_OK)
        return;
    reader->path_lengths[reader->depth++] = strlen(reader->path.text);
    text_append(reader->path.text, sizeof reader->path.text, "/%s", name);
    for (char *letter = reader->path.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    *reader->text.text = '\0';
    annotation->parts += is_at(reader, OBJECT, "/part");
    if (is_at(reader, OBJECT, "") && annotation->count == MAX_ANNOTATED_OBJECTS)
        refuse(reader, "an image has at most %d objects", MAX_ANNOTATED_OBJECTS);
    else if (is_at(reader, OBJECT, ""))
        APPEND(annotation->objects, annotation->count,
               (struct annotated_object){NULL, {NAN, NAN, NAN, NAN}});
}

static void take_text(void *context, const char *text, int length)
{
    struct reader *reader = context;
    char *kept = reader->text.text;
    size_t end = strlen(kept);
    for (int i = 0; i < length && end + 2 < sizeof reader->text.text; i++) {
        const bool is_space = isspace((unsigned char)text[i]);
        if (!is_space && reader->has_space && end)
            kept[end++] = ' ';
        if (!is_space)
            kept[end++] = text[i];
        reader->has_space = is_space;
    }
    kept[end] = '\0';
}

/* NaN for anything else. */
static double number_in(const char *text)
{
    char *end;
    const double value = strtod(text, &end);
    return *text && !*end && fabs(value) <= FARTHEST_CORNER ? value : NAN;
}

static void read_difficulty(struct reader *reader, struct annotated_object *object)
{
    const char *text = reader->text.text;
    object->says_difficulty = *text && strcasecmp(text, "unspecified") != 0;
    object->is_difficult = number_in(text) == 1 || strcasecmp(text, "true") == 0;
    if (object->says_difficulty && !object->is_difficult && number_in(text) != 0 &&
        strcasecmp(text, "false") != 0)
        refuse(reader, "<difficult> is '%.40s', but must be 0 or 1", text);
}

static void close_in_object(struct reader *reader, struct annotated_object *object)
{
    const char *text = reader->text.text;
    if (is_at(reader, OBJECT, "/name") && *text && !object->name)
        object->name = text_printable(text);
    if (is_at(reader, OBJECT, "/difficult"))
        read_difficulty(reader, object);
    if (is_at(reader, OBJECT, "") && !object->name)
        refuse(reader, "the object that ends here has no <name>");
    for (size_t i = 0; i < COUNT_OF(corner_names); i++) {
        if (is_at(reader, "/annotation/object/bndbox/", corner_names[i]) &&
            isnan(object->corners[i] = number_in(text)))
            refuse(reader, "<%s> is '%.40s', but must be a number of pixels, as in 12 or 12.5",
                   corner_names[i], text);
        if (is_at(reader, OBJECT, "") && isnan(object->corners[i]))
            refuse(reader, "the object that ends here has no <%s> in a <bndbox>", corner_names[i]);
    }
}

static void close_element(void *context, const char *name)
{
    (void)name;
    struct reader *reader = context;
    struct annotation *annotation = reader->annotation;
    if (reader->status != ST_OK)
        return;
    for (int axis = 0; axis < 2; axis++)
        if (is_at(reader, "/annotation/size/", axis ? "height" : "width"))
            annotation->size[axis] = number_in(reader->text.text);
    if (annotation->count)
        close_in_object(reader, &annotation->objects[annotation->count - 1]);
    reader->path.text[reader->path_lengths[--reader->depth]] = '\0';
}

/* No annotation needs one, and a few that refer to each other can stand for gigabytes. */
static void refuse_entity(void *context, const char *name, int is_parameter, const char *value,
                          int length, const char *base, const char *system, const char *public,
                          const char *notation)
{
    (void)is_parameter, (void)value, (void)length, (void)base, (void)system, (void)public,
        (void)notation;
    refuse(context, "it declares the entity '%.40s', and entities are not expanded", name);
}

static enum status parse(struct reader *reader, const char *path, const char *text, size_t size)
{
    unsigned long line = 0;
    /* XML allows nothing before its declaration, but templates leave empty lines there. */
    size_t first = byte_order_mark_size(text, size);
    for (; first < size && isspace((unsigned char)text[first]); first++)
        line += text[first] == '\n';
    XML_SetUserData(reader->parser, reader);
    XML_SetElementHandler(reader->parser, open_element, close_element);
    XML_SetCharacterDataHandler(reader->parser, take_text);
    XML_SetEntityDeclHandler(reader->parser, refuse_entity);
    if (XML_Parse(reader->parser, text + first, (int)(size - first), XML_TRUE) == XML_STATUS_OK)
        return ST_OK;
    if (reader->status == ST_OK)
        error_set(reader->error, ST_INVALID, "broken XML: %s",
                  XML_ErrorString(XML_GetErrorCode(reader->parser)));
    return error_prefix(reader->error, "%s:%lu", path,
                        line + XML_GetCurrentLineNumber(reader->parser));
}

enum status annotation_read(struct annotation *annotation, const char *path, struct error *error)
{
    struct mapped_file file;
    *annotation = (struct annotation){{NAN, NAN}};
    TRY(mapped_file_open(&file, path, error));
    struct reader reader = {XML_ParserCreate(NULL), annotation, error};
    if (!reader.parser)
        BUG("out of memory");
    const enum status status =
        file.size > MAX_BYTES
            ? FAIL(error, ST_INVALID, "%s: an annotation has at most %s", path,
                   format_bytes(MAX_BYTES).text)
            : parse(&reader, path, file.bytes ? (const char *)file.bytes : "", file.size);
    XML_ParserFree(reader.parser);
    mapped_file_release(&file);
    return status;
}

void annotation_release(struct annotation *annotation)
{
    for (int i = 0; i < annotation->count; i++)
        free(annotation->objects[i].name);
    free(annotation->objects);
    *annotation = (struct annotation){0};
}
