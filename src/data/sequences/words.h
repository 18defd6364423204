/* UTF-8 text as a translator's words, and as a transcript's letters. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* Moves `*text` to the start of the next word and returns its bytes, or 0 at the end. White space
 * parts words, and each ASCII punctuation mark is a word of its own. */
size_t find_word(const char **text);
int64_t count_words(const char *text);
bool is_blank(const char *text);

/* Labels of ALPHABET, in lower case, with single spaces and no punctuation. `labels` has room for
 * one for each byte. The error does not name the place. */
enum status spell_transcript(const char *text, int64_t *labels, int64_t *count, struct error *);
