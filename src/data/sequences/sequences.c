#include "data/sequences/sequences.h"

#include "data/sequences/corpus.h"
#include "data/sequences/vocabulary.h"

#include <inttypes.h>

int sequence_reference(const struct dataset *dataset, int split, int64_t index, int64_t *to)
{
    const struct corpus *corpus = corpus_of(dataset);
    const struct corpus_format *format = corpus_format_of(corpus);
    const int count = format->measure(corpus, (enum split)split, index).target_length;
    format->read_targets(corpus, (enum split)split, index, to);
    return count -
           (corpus->sequences.task == TASK_TRANSLATE && count && to[count - 1] == TOKEN_END);
}

char *sequence_text(const struct dataset *dataset, const int64_t *tokens, int count)
{
    const struct corpus *corpus = corpus_of(dataset);
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        BUG("no memory for a sentence");
    for (int i = 0; i < count; i++) {
        const char *space = i ? " " : "";
        if (corpus->sequences.task == TASK_TRANSCRIBE)
            fputc(tokens[i] >= 0 && tokens[i] < ALPHABET_SIZE ? ALPHABET[tokens[i]] : '?', stream);
        else if (corpus->vocabulary)
            fprintf(stream, "%s%s", space, vocabulary_spell(corpus->vocabulary, tokens[i]));
        else
            fprintf(stream, "%s%" PRId64, space, tokens[i]);
    }
    fclose(stream);
    return text;
}
