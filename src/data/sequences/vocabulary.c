#include "data/sequences/vocabulary.h"

#include "base/memory.h"
#include "models/task.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_SLOTS = 1024 };

static const char *text_of(const struct vocabulary *vocabulary, uint32_t id)
{
    return vocabulary->text + vocabulary->words[id].at;
}

/* The word's own slot, or the empty one where it belongs. The hash is FNV-1a. */
static uint32_t *find_slot(const struct vocabulary *vocabulary, const char *word, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)word[i]) * 0x100000001b3;
    for (hash ^= hash >> 32;; hash++) {
        uint32_t *slot = &vocabulary->slots[hash & (vocabulary->slot_count - 1)];
        if (!*slot)
            return slot;
        const char *held = text_of(vocabulary, *slot - 1);
        if (strncmp(held, word, length) == 0 && !held[length])
            return slot;
    }
}

static void grow_slots(struct vocabulary *vocabulary)
{
    free(vocabulary->slots);
    vocabulary->slot_count = MAX(2 * vocabulary->slot_count, FIRST_SLOTS);
    vocabulary->slots = xcalloc(vocabulary->slot_count, sizeof *vocabulary->slots);
    for (uint32_t id = 0; id < vocabulary->word_count; id++)
        *find_slot(vocabulary, text_of(vocabulary, id), strlen(text_of(vocabulary, id))) = id + 1;
}

uint32_t vocabulary_intern(struct vocabulary *vocabulary, const char *word, size_t length)
{
    if (vocabulary->word_count >= vocabulary->slot_count / 2)
        grow_slots(vocabulary);
    uint32_t *slot = find_slot(vocabulary, word, length);
    if (!*slot) {
        APPEND(vocabulary->words, vocabulary->word_count, (struct word){vocabulary->text_size});
        for (size_t i = 0; i < length; i++)
            APPEND(vocabulary->text, vocabulary->text_size, word[i]);
        APPEND(vocabulary->text, vocabulary->text_size, '\0');
        *slot = vocabulary->word_count;
    }
    return *slot - 1;
}

void vocabulary_release(struct vocabulary *vocabulary)
{
    free(vocabulary->words);
    free(vocabulary->text);
    free(vocabulary->slots);
    free(vocabulary->ids);
    *vocabulary = (struct vocabulary){0};
}

static void give_token(struct vocabulary *vocabulary, uint32_t id)
{
    vocabulary->words[id].token = FIRST_WORD + vocabulary->id_count;
    APPEND(vocabulary->ids, vocabulary->id_count, id);
}

static int by_falling_count(const void *first, const void *second, void *context)
{
    const struct vocabulary *vocabulary = context;
    const uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
    const int64_t difference = vocabulary->words[b].count - vocabulary->words[a].count;
    if (difference)
        return difference > 0 ? 1 : -1;
    return strcmp(text_of(vocabulary, a), text_of(vocabulary, b));
}

void vocabulary_number_by_count(struct vocabulary *vocabulary, int room)
{
    uint32_t *ranked = xcalloc(vocabulary->word_count, sizeof *ranked);
    size_t count = 0;
    for (uint32_t id = 0; id < vocabulary->word_count; id++)
        if (vocabulary->words[id].count)
            ranked[count++] = id;
    qsort_r(ranked, count, sizeof *ranked, by_falling_count, vocabulary);
    for (size_t i = 0; i < MIN(count, (size_t)room); i++)
        give_token(vocabulary, ranked[i]);
    free(ranked);
}

enum status vocabulary_number_as_listed(struct vocabulary *vocabulary, const char *list,
                                        struct error *error)
{
    for (size_t length; *list; list += length + (list[length] != '\0')) {
        length = strcspn(list, "\n");
        const uint32_t id = vocabulary_intern(vocabulary, list, length);
        if (vocabulary->words[id].token)
            return FAIL(error, ST_INVALID, "the checkpoint's vocabulary has '%s' twice",
                        text_of(vocabulary, id));
        give_token(vocabulary, id);
    }
    return ST_OK;
}

char *vocabulary_list(const struct vocabulary *vocabulary)
{
    char *list = xcalloc(vocabulary->text_size + 1, 1), *end = list;
    for (uint32_t i = 0; i < vocabulary->id_count; i++) {
        const char *word = text_of(vocabulary, vocabulary->ids[i]);
        end = mempcpy(end, word, strlen(word));
        *end++ = '\n';
    }
    return list;
}

void vocabulary_number_the_rest(struct vocabulary *vocabulary)
{
    for (uint32_t id = 0; id < vocabulary->word_count; id++)
        if (!vocabulary->words[id].token)
            give_token(vocabulary, id);
}

const char *vocabulary_spell(const struct vocabulary *vocabulary, int64_t token)
{
    static const char *const special[FIRST_WORD] = {"<pad>", "<s>", "</s>", "<unk>"};
    if (token < 0 || token - FIRST_WORD >= vocabulary->id_count)
        return special[TOKEN_UNKNOWN];
    return token < FIRST_WORD ? special[token]
                              : text_of(vocabulary, vocabulary->ids[token - FIRST_WORD]);
}
