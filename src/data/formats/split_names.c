#include "data/formats/formats.h"

#include <ctype.h>
#include <strings.h>

static enum split split_of_word(const char *word, size_t length)
{
    static const char *const words[SPLITS] = {" train training ", " test testing ",
                                              " val valid validation eval holdout "};
    enum split split = 0;
    while (split < SPLITS &&
           !strcasestr(words[split], format_phrase(" %.*s ", (int)MIN(length, 20), word).text))
        split++;
    return split;
}

enum split split_of_name(const char *name)
{
    return strchr(name, ' ') ? SPLITS : split_of_word(name, strlen(name));
}

enum split split_in_name(const char *name)
{
    for (size_t length = 0; *name; name += MAX(length, 1)) {
        for (length = 0; isalpha((unsigned char)name[length]);)
            length++;
        if (split_of_word(name, length) != SPLITS)
            return split_of_word(name, length);
    }
    return SPLITS;
}
