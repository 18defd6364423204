/* The distinct words of a corpus. Each gets an id as it is met, and a token once all are known. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct vocabulary {
    struct word {
        size_t at;      /* in `text` */
        int64_t count;  /* in the training split; the caller's to fill */
        uint32_t token; /* 0 until it has one */
    } * words;          /* by id */
    uint32_t word_count;
    char *text; /* the words, each ending with a NUL */
    size_t text_size;
    uint32_t *slots; /* a hash table of ids, plus 1 */
    size_t slot_count;
    uint32_t *ids; /* by token, less FIRST_WORD */
    uint32_t id_count;
};

/* A zeroed vocabulary is empty. */
uint32_t vocabulary_intern(struct vocabulary *, const char *word, size_t length);
void vocabulary_release(struct vocabulary *);

/* Either of these gives the first tokens: to at most `room` words by falling count, or to those of
 * a list with one to a line. */
void vocabulary_number_by_count(struct vocabulary *, int room);
enum status vocabulary_number_as_listed(struct vocabulary *, const char *list, struct error *);
/* The words that have tokens so far, as such a list. To be freed. */
char *vocabulary_list(const struct vocabulary *);
void vocabulary_number_the_rest(struct vocabulary *);

/* Special tokens read as "<unk>" and so on, which no word can spell. */
const char *vocabulary_spell(const struct vocabulary *, int64_t token);
