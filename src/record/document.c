#include "record/document.h"

#include "base/memory.h"

#include <ctype.h>
#include <string.h>

/* A suite needs five levels. libyaml's time grows with the square of the depth. */
enum { MAX_DEPTH = 32 };
/* And with that of the anchors. */
enum { MAX_ANCHORS = 1000, MAX_EXPANDED_BYTES = 16 << 20 };

static struct phrase place_of(const struct document *document, size_t line)
{
    return format_phrase("%.220s:%zu", document->name, line + 1);
}

struct phrase document_place(const struct document *document, const yaml_node_t *node)
{
    return place_of(document, node->start_mark.line);
}

const char *scalar_of(const yaml_node_t *node)
{
    if (!node || node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    const bool is_null = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                         (strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
    return is_null ? "" : text;
}

struct phrase key_of(const yaml_node_t *node)
{
    const char *text = scalar_of(node) ? scalar_of(node) : "";
    struct phrase key = format_phrase("%s", text + strspn(text, "-"));
    for (char *at = key.text; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    return key;
}

size_t item_count(const yaml_node_t *list)
{
    return list && list->type == YAML_SEQUENCE_NODE
               ? (size_t)(list->data.sequence.items.top - list->data.sequence.items.start)
               : 0;
}

size_t pair_count(const yaml_node_t *mapping)
{
    return mapping && mapping->type == YAML_MAPPING_NODE
               ? (size_t)(mapping->data.mapping.pairs.top - mapping->data.mapping.pairs.start)
               : 0;
}

const yaml_node_t *item_at(struct document *document, const yaml_node_t *list, size_t index)
{
    return yaml_document_get_node(&document->tree, list->data.sequence.items.start[index]);
}

const yaml_node_t *key_at(struct document *document, const yaml_node_t *mapping, size_t index)
{
    return yaml_document_get_node(&document->tree, mapping->data.mapping.pairs.start[index].key);
}

const yaml_node_t *value_at(struct document *document, const yaml_node_t *mapping, size_t index)
{
    return yaml_document_get_node(&document->tree, mapping->data.mapping.pairs.start[index].value);
}

const yaml_node_t *value_named(struct document *document, const yaml_node_t *mapping,
                               const char *key)
{
    for (size_t i = 0; i < pair_count(mapping); i++)
        if (strcmp(key_of(key_at(document, mapping, i)).text, key) == 0)
            return value_at(document, mapping, i);
    return NULL;
}

static void start_parser(yaml_parser_t *parser, const char *text, size_t size)
{
    if (!yaml_parser_initialize(parser))
        BUG("out of memory");
    yaml_parser_set_input_string(parser, (const unsigned char *)text, size);
}

static void complain_of_syntax(struct document *document, const yaml_parser_t *parser,
                               const char *text, size_t size)
{
    size_t line = parser->problem_mark.line;
    /* An error in the encoding comes with an offset alone. */
    for (size_t at = 0;
         parser->error == YAML_READER_ERROR && at < MIN(parser->problem_offset, size); at++)
        line += text[at] == '\n';
    mistakes_add(document->mistakes, place_of(document, line).text, "not valid YAML: %s%s. %s",
                 parser->problem ? parser->problem : "out of memory",
                 parser->context ? format_phrase(", %s from line %zu", parser->context,
                                                 parser->context_mark.line + 1)
                                       .text
                                 : "",
                 parser->error == YAML_READER_ERROR ? "Save the file as UTF-8."
                 : memchr(text, '\t', size)         ? "Indent with spaces, not tabs."
                                            : "Check the indentation, brackets and quotes.");
}

/* The parser takes all directives at once, so only the scanner can refuse them in time. Whatever
 * ends this pass early is left for the next to explain. */
static bool has_few_definitions(struct document *document, const char *text, size_t size)
{
    yaml_parser_t parser;
    yaml_token_t token;
    int depth = 0, anchors = 0;
    bool is_sound = true;
    start_parser(&parser, text, size);
    for (bool done = false; !done && is_sound && yaml_parser_scan(&parser, &token);) {
        const yaml_token_type_t type = token.type;
        depth += type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
        depth -=
            depth && (type == YAML_FLOW_SEQUENCE_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN);
        anchors += type == YAML_ANCHOR_TOKEN;
        done = type == YAML_STREAM_END_TOKEN || depth > MAX_DEPTH;
        is_sound = anchors <= MAX_ANCHORS && type != YAML_TAG_DIRECTIVE_TOKEN;
        if (!is_sound)
            mistakes_add(document->mistakes, place_of(document, token.start_mark.line).text,
                         "a %s has %d anchors at most, and no %%TAG", document->kind, MAX_ANCHORS);
        yaml_token_delete(&token);
    }
    yaml_parser_delete(&parser);
    return is_sound;
}

/* Takes from `*room` what the node would need with its aliases written out. */
static bool fits_expanded(struct document *document, const yaml_node_t *node, int depth,
                          int64_t *room)
{
    *room -= 2 + (node->type == YAML_SCALAR_NODE ? (int64_t)node->data.scalar.length : 0);
    bool fits = *room >= 0 && depth <= MAX_DEPTH;
    for (size_t i = 0; fits && i < item_count(node); i++)
        fits = fits_expanded(document, item_at(document, node, i), depth + 1, room);
    for (size_t i = 0; fits && i < pair_count(node); i++)
        fits = fits_expanded(document, key_at(document, node, i), depth + 1, room) &&
               fits_expanded(document, value_at(document, node, i), depth + 1, room);
    return fits;
}

/* A pass over the events, before libyaml builds anything from them. */
static bool is_one_shallow_document(struct document *document, const char *text, size_t size)
{
    yaml_parser_t parser;
    yaml_event_t event = {0};
    int depth = 0, documents = 0;
    struct phrase problem = {""};
    bool parsed = true;
    start_parser(&parser, text, size);
    for (bool done = false;
         !done && !*problem.text && (parsed = yaml_parser_parse(&parser, &event));) {
        depth += event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT;
        depth -= event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT;
        documents += event.type == YAML_DOCUMENT_START_EVENT;
        done = event.type == YAML_STREAM_END_EVENT;
        if (depth > MAX_DEPTH)
            problem = format_phrase("nested over %d levels deep, which no %s needs", MAX_DEPTH,
                                    document->kind);
        else if (documents > 1)
            problem = format_phrase("a second document starts here, and a file holds one %s",
                                    document->kind);
        else if (done && documents == 0)
            problem = format_phrase("the file holds no %s. %s", document->kind, document->example);
        if (*problem.text)
            mistakes_add(document->mistakes, place_of(document, event.start_mark.line).text, "%s",
                         problem.text);
        yaml_event_delete(&event);
    }
    if (!parsed)
        complain_of_syntax(document, &parser, text, size);
    yaml_parser_delete(&parser);
    return parsed && !*problem.text;
}

const yaml_node_t *document_parse(struct document *document, const char *text, size_t size)
{
    if (!has_few_definitions(document, text, size) ||
        !is_one_shallow_document(document, text, size))
        return NULL;
    yaml_parser_t parser;
    start_parser(&parser, text, size);
    document->is_loaded = yaml_parser_load(&parser, &document->tree);
    if (!document->is_loaded)
        complain_of_syntax(document, &parser, text, size);
    yaml_parser_delete(&parser);
    const yaml_node_t *root =
        document->is_loaded ? yaml_document_get_root_node(&document->tree) : NULL;
    if (!root || fits_expanded(document, root, 0, &(int64_t){MAX_EXPANDED_BYTES}))
        return root;
    COMPLAIN(document, root, "its aliases stand for over %s or %d levels",
             format_bytes(MAX_EXPANDED_BYTES).text, MAX_DEPTH);
    return NULL;
}

const yaml_node_t *document_read_file(struct document *document)
{
    struct mapped_file file;
    struct error error;
    const yaml_node_t *root = NULL;
    if (mapped_file_open(&file, document->name, &error) != ST_OK) {
        mistakes_add(document->mistakes, "", "%s", error.text);
        return NULL;
    }
    if (file.size > MAX_DOCUMENT_BYTES)
        mistakes_add(document->mistakes, document->name, "a %s may have %s at most", document->kind,
                     format_bytes(MAX_DOCUMENT_BYTES).text);
    else
        root = document_parse(document, file.size ? (const char *)file.bytes : "", file.size);
    mapped_file_release(&file);
    return root;
}

void document_release(struct document *document)
{
    if (document->is_loaded)
        yaml_document_delete(&document->tree);
    document->is_loaded = false;
}
