/* A YAML file that a user wrote. What is wrong with it is collected, each with its line. */
#pragma once

#include "base/file.h"
#include "record/mistakes.h"

#include <yaml.h>

enum { MAX_DOCUMENT_BYTES = 1 << 20 };

struct document {
    const char *name;
    const char *kind;    /* "suite" */
    const char *example; /* a sentence that says where to find one */
    json_t *mistakes;

    yaml_document_t tree;
    bool is_loaded;
};

/* Fill in the first group of members. Both give the root, or NULL after a complaint. */
const yaml_node_t *document_parse(struct document *, const char *text, size_t size);
const yaml_node_t *document_read_file(struct document *);
void document_release(struct document *);

/* "FILE:LINE" */
struct phrase document_place(const struct document *, const yaml_node_t *);
#define COMPLAIN(document, node, ...)                                                              \
    mistakes_add((document)->mistakes, document_place((document), (node)).text, __VA_ARGS__)

/* NULL for a node of another type, or for none. YAML's null is the empty text. */
const char *scalar_of(const yaml_node_t *);
/* In lower case and with dashes, since people copy keys from both flags and records. */
struct phrase key_of(const yaml_node_t *);

/* Each is 0 for a node of another type, or for none. */
size_t item_count(const yaml_node_t *list);
size_t pair_count(const yaml_node_t *mapping);
const yaml_node_t *item_at(struct document *, const yaml_node_t *list, size_t index);
const yaml_node_t *key_at(struct document *, const yaml_node_t *mapping, size_t index);
const yaml_node_t *value_at(struct document *, const yaml_node_t *mapping, size_t index);
/* NULL if it has no such key. */
const yaml_node_t *value_named(struct document *, const yaml_node_t *mapping, const char *key);
