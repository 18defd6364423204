#include "data/sequences/words.h"

#include "base/text.h"
#include "models/task.h"

#include <ctype.h>
#include <string.h>

enum { SPACE_LABEL = 1 };

/* The bytes of the first character, if it is among those of the set, and otherwise 0. */
static size_t width_among(const char *text, const char *set)
{
    char character[5] = {*text};
    size_t width = 1;
    for (; width < 4 && (text[width] & 0xc0) == 0x80; width++)
        character[width] = text[width];
    const bool is_whole = (*text & 0x80) == 0 || width == ((*text & 0xe0) == 0xc0 ? 2 : 3);
    return *text && is_whole && (*text & 0xc0) != 0x80 && strstr(set, character) ? width : 0;
}

/* Python's white space, so that sacreBLEU finds the same words in what is written from them. */
static size_t space_width(const char *text)
{
    const unsigned char first = (unsigned char)*text;
    if (first < 0x80)
        return (first >= '\t' && first <= '\r') || (first >= 0x1c && first <= ' ');
    if (first != 0xc2 && (first < 0xe1 || first > 0xe3))
        return 0;
    return width_among(text, "\xc2\x85\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007"
                             "\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000");
}

static bool is_punctuation(char byte)
{
    return (byte & 0x80) == 0 && ispunct(byte);
}

size_t find_word(const char **text)
{
    const char *start = *text;
    for (size_t width; (width = space_width(start));)
        start += width;
    *text = start;
    if (is_punctuation(*start))
        return 1;
    const char *end = start;
    while (*end && !is_punctuation(*end) && !space_width(end))
        end++;
    return (size_t)(end - start);
}

int64_t count_words(const char *text)
{
    int64_t count = 0;
    for (size_t length; (length = find_word(&text)); text += length)
        count++;
    return count;
}

bool is_blank(const char *text)
{
    return find_word(&text) == 0;
}

/* Sets `*letter` to one of ALPHABET, or to 0 for what is dropped. Returns the bytes read, or 0. */
static size_t read_letter(const char *text, char *letter)
{
    size_t width;
    /* These marks stand between words even where no space follows them. */
    *letter = ' ';
    if ((width = space_width(text)) ||
        (width = width_among(text, "-,;:/\u2010\u2011\u2013\u2014\u2026")))
        return width;
    *letter = '\'';
    if ((width = width_among(text, "'\u2018\u2019")))
        return width;
    *letter = '\0';
    if (is_punctuation(*text))
        return 1;
    if (*text & 0x80)
        return width_among(text, "\u201c\u201d\u201e\u00ab\u00bb\u00a1\u00bf");
    *letter = (char)tolower(*text);
    return isalpha(*text) != 0;
}

static enum status refuse_character(const char *text, struct error *error)
{
    int width = 1;
    while (width < 4 && (text[width] & 0xc0) == 0x80)
        width++;
    char *character = text_printable(format_phrase("%.*s", width, text).text);
    error_set(error, ST_INVALID,
              "the transcript has '%s', but the alphabet is a to z, space and apostrophe. %s",
              character,
              isdigit((unsigned char)*text) ? "Spell numbers out" : "Write it with those");
    free(character);
    return ST_INVALID;
}

enum status spell_transcript(const char *text, int64_t *labels, int64_t *count, struct error *error)
{
    int64_t filled = 0;
    while (*text) {
        char letter;
        const size_t width = read_letter(text, &letter);
        if (!width)
            return refuse_character(text, error);
        text += width;
        if (letter && (letter != ' ' || (filled && labels[filled - 1] != SPACE_LABEL)))
            labels[filled++] = (int64_t)strcspn(ALPHABET, (char[]){letter, '\0'});
    }
    *count = filled - (filled && labels[filled - 1] == SPACE_LABEL);
    return ST_OK;
}
