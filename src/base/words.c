#include "base/words.h"

#include "base/memory.h"

void words_add(struct words *words, const char *format, ...)
{
    char *word;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&word, format, arguments) < 0)
        BUG("out of memory");
    va_end(arguments);
    words->all = xrealloc((void *)words->all, (size_t)words->count + 2, sizeof *words->all);
    words->all[words->count++] = word;
    words->all[words->count] = NULL;
}

void words_release(struct words *words)
{
    for (int i = 0; i < words->count; i++)
        free(words->all[i]);
    free((void *)words->all);
    *words = (struct words){0};
}
