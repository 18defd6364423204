/* Sentences and their translations, held in memory as tokens of one shared vocabulary. */
#include "data/sequences/readers.h"

#include "base/text_list.h"
#include "data/sequences/audio.h"
#include "data/sequences/buckets.h"
#include "data/sequences/file_pairs.h"
#include "data/sequences/vocabulary.h"
#include "data/sequences/words.h"

#include <inttypes.h>
#include <strings.h>
#include <zlib.h>

struct parallel_text {
    struct corpus corpus;
    struct vocabulary vocabulary;
    /* Each source and then its target, without TOKEN_END. They are words' ids until all is read. */
    uint32_t *tokens;
    int64_t token_count;
};

struct pair_reader {
    struct parallel_text *data;
    const struct sequence_request *request;
    struct file_pairs pairs;
    struct omission empty, too_long;
};

struct sentence {
    const char *text;
    const struct text_list *place;
};

static void read_sentence(const struct corpus *corpus, int64_t at, int length, int64_t *to)
{
    const uint32_t *tokens = ((const struct parallel_text *)corpus)->tokens + at;
    for (int i = 0; i < length - 1; i++)
        to[i] = tokens[i];
    to[length - 1] = TOKEN_END;
}

static enum status parallel_read_input(const struct corpus *corpus, enum split split, int64_t index,
                                       struct reading *reading, void *to, struct error *error)
{
    (void)reading;
    (void)error;
    const struct corpus_entry *entry = &corpus->entries[split][index];
    read_sentence(corpus, entry->at, entry->shape.length, to);
    return ST_OK;
}

static void parallel_read_targets(const struct corpus *corpus, enum split split, int64_t index,
                                  int64_t *to)
{
    const struct corpus_entry *entry = &corpus->entries[split][index];
    read_sentence(corpus, entry->at + entry->shape.length - 1, entry->shape.target_length, to);
}

static void parallel_close(struct dataset *dataset)
{
    struct parallel_text *data = (struct parallel_text *)dataset;
    vocabulary_release(&data->vocabulary);
    free(data->tokens);
    corpus_free(dataset);
}

/* Words go into a checkpoint's JSON header, which holds nothing else. */
static bool is_utf8(const char *word, size_t length)
{
    json_t *string = json_stringn(word, length);
    const bool is_valid = string != NULL;
    json_decref(string);
    return is_valid;
}

static enum status add_words(struct parallel_text *data, struct sentence sentence,
                             struct error *error)
{
    const char *word = sentence.text;
    for (size_t length; (length = find_word(&word)); word += length) {
        const uint32_t known = data->vocabulary.word_count;
        const uint32_t id = vocabulary_intern(&data->vocabulary, word, length);
        if (id == known && !is_utf8(word, length))
            return FAIL_AT_ROW(error, sentence.place, "%s", "not UTF-8 text. Save it as UTF-8");
        APPEND(data->tokens, data->token_count, id);
    }
    return ST_OK;
}

static enum status add_pair(struct pair_reader *reader, enum split split,
                            const struct sentence sentences[SIDES], struct error *error)
{
    int64_t lengths[SIDES];
    for (int side = 0; side < SIDES; side++)
        lengths[side] = count_words(sentences[side].text) + 1;
    const int shorter = lengths[SIDE_TARGET] < lengths[SIDE_SOURCE];
    const int longer = lengths[SIDE_TARGET] > lengths[SIDE_SOURCE];
    if (lengths[shorter] == 1) {
        omission_add(&reader->empty, sentences[shorter].place->path,
                     sentences[shorter].place->line);
    } else if (lengths[longer] > request_length_limit(reader->request)) {
        omission_add(&reader->too_long, sentences[longer].place->path,
                     sentences[longer].place->line);
    } else {
        corpus_add(&reader->data->corpus, split,
                   (struct corpus_entry){reader->data->token_count,
                                         {(int)lengths[SIDE_SOURCE], (int)lengths[SIDE_TARGET]}});
        for (int side = 0; side < SIDES; side++)
            TRY(add_words(reader->data, sentences[side], error));
    }
    return ST_OK;
}

/* Up to the last that is not blank. */
static long count_lines(struct text_list *text)
{
    const size_t start = text->at;
    long count = 0;
    for (const char *line; (line = text_list_next_line(text));)
        count = is_blank(line) ? count : text->line;
    text->at = start;
    text->line = 0;
    return count;
}

static enum status read_two_files(struct pair_reader *reader, enum split split,
                                  struct text_list texts[SIDES], struct error *error)
{
    struct text_list *source = &texts[SIDE_SOURCE], *target = &texts[SIDE_TARGET];
    const long lines = count_lines(source), target_lines = count_lines(target);
    if (lines != target_lines)
        return FAIL(error, ST_INVALID,
                    "%s has %ld lines, but %s has %ld. Each line must translate the line of the "
                    "same number",
                    source->path, lines, target->path, target_lines);
    for (long i = 0; i < lines; i++) {
        const struct sentence sentences[SIDES] = {{text_list_next_line(source), source},
                                                  {text_list_next_line(target), target}};
        TRY(add_pair(reader, split, sentences, error));
    }
    return ST_OK;
}

/* In one case, which the shortest sentences, such as "No" and "Ja", are not. */
static bool is_language_code(const char *field)
{
    return strlen(field) == 2 && (strspn(field, "abcdefghijklmnopqrstuvwxyz") == 2 ||
                                  strspn(field, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 2);
}

static bool names_sides(const char *first, const char *second)
{
    return (strcasecmp(first, "source") == 0 && strcasecmp(second, "target") == 0) ||
           (strcasecmp(first, "src") == 0 && strcasecmp(second, "tgt") == 0);
}

static bool has_languages(const struct file_pairs *pairs, const char *source, const char *target)
{
    return strcasecmp(pairs->languages[SIDE_SOURCE].text, source) == 0 &&
           strcasecmp(pairs->languages[SIDE_TARGET].text, target) == 0;
}

struct table_layout {
    bool has_header, is_reversed;
};

/* Settles the direction from a table's first row, which may name the languages. */
static enum status read_first_row(struct pair_reader *reader, const struct text_list *table,
                                  const char *first, const char *second,
                                  struct table_layout *layout, struct error *error)
{
    struct file_pairs *pairs = &reader->pairs;
    struct phrase *languages = pairs->languages;
    if (is_audio_name(first))
        return FAIL_AS_WRONG_KIND(error, reader->request, "%s is a list of audio files",
                                  table->path);
    const bool has_codes =
        is_language_code(first) && is_language_code(second) && strcasecmp(first, second) != 0;
    if (!*languages[SIDE_SOURCE].text) {
        const bool is_second = has_codes && is_usual_source(second, first);
        languages[is_second] = format_phrase("%s", has_codes ? first : "source");
        languages[!is_second] = format_phrase("%s", has_codes ? second : "target");
    }
    const bool names_languages =
        has_languages(pairs, first, second) || has_languages(pairs, second, first);
    const bool is_unnamed =
        has_languages(pairs, "source", "target") || has_languages(pairs, "target", "source");
    layout->has_header = names_languages || has_codes || names_sides(first, second);
    layout->is_reversed = names_languages ? has_languages(pairs, second, first)
                                          : has_languages(pairs, "target", "source");
    if (names_languages || is_unnamed)
        return ST_OK;
    if (has_codes)
        return FAIL_AT_ROW(error, table, "the columns are %s and %s, and not %s and %s", first,
                           second, languages[SIDE_SOURCE].text, languages[SIDE_TARGET].text);
    dataset_note(&reader->data->corpus.dataset,
                 "No header names the languages of %s, so its first column is taken for %s.",
                 table->path, languages[SIDE_SOURCE].text);
    return ST_OK;
}

static enum status read_table(struct pair_reader *reader, enum split split, struct text_list *table,
                              struct error *error)
{
    struct table_layout layout = {0};
    bool is_settled = false;
    for (char *rest; (rest = text_list_next_line(table));) {
        if (is_blank(rest))
            continue;
        const char *first = cut_field(&rest, '\t');
        if (!rest)
            return FAIL_AS_WRONG_KIND(error, reader->request, "%s:%ld has no tab", table->path,
                                      table->line);
        const char *second = cut_field(&rest, '\t');
        if (rest && !is_blank(rest))
            return FAIL_AT_ROW(error, table, "%s",
                               "more than two columns. Keep only the sentence and its translation");
        /* A title has an empty side, and the header may still follow. */
        const bool is_first = !is_settled && *first && *second;
        if (is_first)
            TRY(read_first_row(reader, table, first, second, &layout, error));
        const struct sentence sentences[SIDES] = {{layout.is_reversed ? second : first, table},
                                                  {layout.is_reversed ? first : second, table}};
        if (!is_first || !layout.has_header)
            TRY(add_pair(reader, split, sentences, error));
        is_settled |= is_first;
    }
    return ST_OK;
}

static enum status read_files(struct pair_reader *reader, const struct file_pair *pair,
                              struct error *error)
{
    struct text_list texts[SIDES] = {0};
    enum status status = ST_OK;
    for (int side = 0; side < SIDES && pair->paths[side] && status == ST_OK; side++) {
        status = text_list_open_prose(&texts[side], pair->paths[side], error);
        territory_claim(&reader->data->corpus.dataset.territory, pair->paths[side]);
    }
    if (status == ST_OK)
        status = pair->paths[SIDE_TARGET] ? read_two_files(reader, pair->split, texts, error)
                                          : read_table(reader, pair->split, texts, error);
    for (int side = 0; side < SIDES; side++)
        text_list_release(&texts[side]);
    return status;
}

/* Taken before words become tokens, so that it does not depend on the model's vocabulary. */
static struct phrase fingerprint(const struct parallel_text *data)
{
    const struct corpus *corpus = &data->corpus;
    uLong sum = crc32_z(0, (const Bytef *)data->vocabulary.text, data->vocabulary.text_size);
    sum =
        crc32_z(sum, (const Bytef *)data->tokens, (size_t)data->token_count * sizeof *data->tokens);
    for (int split = 0; split < SPLITS; split++)
        if (corpus->entries[split])
            sum = crc32_z(sum, (const Bytef *)corpus->entries[split],
                          (size_t)corpus->dataset.samples[split] * sizeof(struct corpus_entry));
    return format_phrase("%" PRId64 "-%08lx",
                         corpus->dataset.samples[dataset_split(&corpus->dataset, SPLIT_TRAIN)],
                         sum);
}

static void count_training_words(struct parallel_text *data)
{
    const enum split split = dataset_split(&data->corpus.dataset, SPLIT_TRAIN);
    for (int64_t i = 0; i < data->corpus.dataset.samples[split]; i++) {
        const struct corpus_entry *entry = &data->corpus.entries[split][i];
        const int64_t end = entry->at + entry->shape.length + entry->shape.target_length - SIDES;
        for (int64_t at = entry->at; at < end; at++)
            data->vocabulary.words[data->tokens[at]].count++;
    }
}

static enum status number_words(struct parallel_text *data, const struct sequence_request *request,
                                struct error *error)
{
    struct vocabulary *vocabulary = &data->vocabulary;
    if (request->words) {
        TRY(vocabulary_number_as_listed(vocabulary, request->words, error));
    } else {
        count_training_words(data);
        vocabulary_number_by_count(vocabulary, MAX(request->vocabulary - FIRST_WORD, 1));
    }
    const int64_t size = FIRST_WORD + (int64_t)vocabulary->id_count;
    if (size > request->vocabulary)
        return FAIL(error, ST_INVALID,
                    "the words need a vocabulary of %" PRId64 ", but that of %s is %d", size,
                    request->model, request->vocabulary);
    data->corpus.sequences.vocabulary = (int)size;
    data->corpus.sequences.words = vocabulary_list(vocabulary);
    data->corpus.vocabulary = vocabulary;
    vocabulary_number_the_rest(vocabulary);
    for (int64_t i = 0; i < data->token_count; i++)
        data->tokens[i] = vocabulary->words[data->tokens[i]].token;
    return ST_OK;
}

static enum status read_all(struct pair_reader *reader, const char *path, struct error *error)
{
    struct corpus *corpus = &reader->data->corpus;
    const struct file_pairs *pairs = &reader->pairs;
    bool had_training = false;
    TRY(file_pairs_find(&reader->pairs, path, reader->request, &corpus->dataset, error));
    for (size_t i = 0; i < pairs->count; i++) {
        had_training |= pairs->all[i].split == SPLIT_TRAIN;
        TRY(read_files(reader, &pairs->all[i], error));
    }
    omission_note(&reader->empty, corpus, "Pairs with an empty side");
    omission_note(
        &reader->too_long, corpus,
        format_phrase("Pairs longer than %s", request_limit_phrase(reader->request, "tokens").text)
            .text);
    TRY(corpus_check_remains(corpus, path, had_training, error));
    corpus->sequences.languages =
        xformat("%s-%s", pairs->languages[SIDE_SOURCE].text, pairs->languages[SIDE_TARGET].text);
    corpus->dataset.fingerprint = fingerprint(reader->data);
    corpus->dataset.shuffles = true;
    buckets_choose(corpus);
    return number_words(reader->data, reader->request, error);
}

enum status parallel_text_open(const char *path, const struct sequence_request *request,
                               struct dataset **dataset, struct error *error)
{
    static const struct corpus_format format = {{"parallel-text", .close = parallel_close},
                                                corpus_entry_shape,
                                                parallel_read_input,
                                                parallel_read_targets};
    struct pair_reader reader = {corpus_new(sizeof *reader.data, &format, request, dataset),
                                 request};
    const enum status status = read_all(&reader, path, error);
    file_pairs_release(&reader.pairs);
    return status;
}
