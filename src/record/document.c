#include "record/document.h"

#include "base/memory.h"

#include <ctype.h>
#include <string.h>

/* A suite needs five levels. libyaml's time grows with the square of the depth. */
enum { MAX_DEPTH = 32 };
/* It also searches all %TAG directives for each tag, and copies the one that it finds. */
enum { MAX_DIRECTIVES = 100, MAX_DIRECTIVE_BYTES = 1000 };
enum { MAX_EXPANDED_BYTES = 16 << 20 };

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
static bool has_modest_directives(struct document *document, const char *text, size_t size)
{
    yaml_parser_t parser;
    yaml_token_t token;
    int depth = 0, directives = 0;
    bool is_sound = true;
    start_parser(&parser, text, size);
    for (bool done = false; !done && is_sound && yaml_parser_scan(&parser, &token);) {
        const yaml_token_type_t type = token.type;
        depth += type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
        depth -=
            depth && (type == YAML_FLOW_SEQUENCE_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN);
        directives += type == YAML_TAG_DIRECTIVE_TOKEN;
        done = type == YAML_STREAM_END_TOKEN || depth > MAX_DEPTH;
        is_sound = type != YAML_TAG_DIRECTIVE_TOKEN ||
                   (directives <= MAX_DIRECTIVES &&
                    token.end_mark.index - token.start_mark.index <= MAX_DIRECTIVE_BYTES);
        if (!is_sound)
            mistakes_add(document->mistakes, place_of(document, token.start_mark.line).text,
                         "a %s has %d %%TAG lines at most, each of up to %d characters",
                         document->kind, MAX_DIRECTIVES, MAX_DIRECTIVE_BYTES);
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

/* In place of yaml_parser_load, which searches all anchors for each anchor and each alias. PyYAML
 * writes one for every object that is used twice. Nodes go by their numbers, which start at 1. */
struct builder {
    struct document *document;
    json_t *anchors;
    struct open_node {
        int node, key; /* a mapping's key waits there for its value */
    } open[MAX_DEPTH];
    int depth, documents;
};

static int new_node(struct builder *builder, const yaml_event_t *event)
{
    yaml_document_t *tree = &builder->document->tree;
    const yaml_char_t *anchor;
    int node;
    if (event->type == YAML_SCALAR_EVENT) {
        anchor = event->data.scalar.anchor;
        node = yaml_document_add_scalar(tree, NULL, event->data.scalar.value,
                                        (int)event->data.scalar.length, event->data.scalar.style);
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        anchor = event->data.sequence_start.anchor;
        node = yaml_document_add_sequence(tree, NULL, YAML_ANY_SEQUENCE_STYLE);
    } else {
        anchor = event->data.mapping_start.anchor;
        node = yaml_document_add_mapping(tree, NULL, YAML_ANY_MAPPING_STYLE);
    }
    if (node)
        yaml_document_get_node(tree, node)->start_mark = event->start_mark;
    if (anchor)
        json_object_set_new(builder->anchors, (const char *)anchor, json_integer(node));
    return node;
}

static void add_to_parent(yaml_document_t *tree, struct open_node *parent, int node)
{
    const bool is_list = yaml_document_get_node(tree, parent->node)->type == YAML_SEQUENCE_NODE;
    if (is_list ? !yaml_document_append_sequence_item(tree, parent->node, node)
                : parent->key &&
                      !yaml_document_append_mapping_pair(tree, parent->node, parent->key, node))
        BUG("out of memory");
    parent->key = parent->key ? 0 : node;
}

/* Gives what is wrong at this event, or nothing. */
static struct phrase take_event(struct builder *builder, const yaml_event_t *event)
{
    struct document *document = builder->document;
    const yaml_event_type_t type = event->type;
    const bool opens = type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
    builder->depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
    builder->documents += type == YAML_DOCUMENT_START_EVENT;
    if (opens && builder->depth == MAX_DEPTH)
        return format_phrase("nested over %d levels deep, which no %s needs", MAX_DEPTH,
                             document->kind);
    if (builder->documents > 1)
        return format_phrase("a second document starts here, and a file holds one %s",
                             document->kind);
    if (type == YAML_STREAM_END_EVENT && builder->documents == 0)
        return format_phrase("the file holds no %s. %s", document->kind, document->example);
    if (!opens && type != YAML_SCALAR_EVENT && type != YAML_ALIAS_EVENT)
        return (struct phrase){""};

    const char *alias = type == YAML_ALIAS_EVENT ? (const char *)event->data.alias.anchor : NULL;
    const int node = alias ? (int)json_integer_value(json_object_get(builder->anchors, alias))
                           : new_node(builder, event);
    if (!node)
        return alias
                   ? format_phrase("not valid YAML: no anchor comes before the alias *%.99s", alias)
                   : format_phrase("not valid YAML: this text is not UTF-8");
    if (builder->depth)
        add_to_parent(&document->tree, &builder->open[builder->depth - 1], node);
    if (opens)
        builder->open[builder->depth++] = (struct open_node){node};
    return (struct phrase){""};
}

static bool build_tree(struct document *document, const char *text, size_t size)
{
    yaml_parser_t parser;
    yaml_event_t event;
    struct builder builder = {document, json_object()};
    struct phrase problem = {""};
    bool parsed = true;
    start_parser(&parser, text, size);
    if (!yaml_document_initialize(&document->tree, NULL, NULL, NULL, true, true))
        BUG("out of memory");
    document->is_loaded = true;
    for (bool done = false;
         !done && !*problem.text && (parsed = yaml_parser_parse(&parser, &event));) {
        done = event.type == YAML_STREAM_END_EVENT;
        problem = take_event(&builder, &event);
        if (*problem.text)
            mistakes_add(document->mistakes, place_of(document, event.start_mark.line).text, "%s",
                         problem.text);
        yaml_event_delete(&event);
    }
    if (!parsed)
        complain_of_syntax(document, &parser, text, size);
    yaml_parser_delete(&parser);
    json_decref(builder.anchors);
    return parsed && !*problem.text;
}

const yaml_node_t *document_parse(struct document *document, const char *text, size_t size)
{
    if (!has_modest_directives(document, text, size) || !build_tree(document, text, size))
        return NULL;
    const yaml_node_t *root = yaml_document_get_root_node(&document->tree);
    if (fits_expanded(document, root, 0, &(int64_t){MAX_EXPANDED_BYTES}))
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
