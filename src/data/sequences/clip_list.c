/* A list of audio files and their transcripts, as scripts and spreadsheets save one. */
#include "data/sequences/speech.h"

#include "data/sequences/audio.h"
#include "data/sequences/text_files.h"

#include <strings.h>

/* Titles and a header. A file that has more before its first clip is no such list. */
enum { MAX_LEADING_ROWS = 20 };

static const char SEPARATORS[] = "\t|;,", FILLERS[] = " \t|;,\"";

struct clip_list {
    struct text_list text;
    char *folder;
    int64_t rows, leading_rows;
    /* From a header that names the path's column and the transcript's. */
    char separator;
    int columns, path_column, text_column;
    bool has_numbers; /* without one: whether the first row has a number between the two */
};

struct clip_row {
    char *path;
    const char *transcript;
};

/* Just past the first name of an audio file, or NULL. */
static char *end_of_audio_name(char *text)
{
    for (char *dot = text; (dot = strchr(dot, '.')); dot++) {
        char *end = dot + audio_ending_length(dot);
        if (end != dot && (!*end || strchr(FILLERS, *end) || *end == '\r' || *end == '\n'))
            return end;
    }
    return NULL;
}

bool is_clip_list(const char *path)
{
    char start[TEXT_START_BYTES + 1];
    if (!read_text_start(path, start))
        return true; /* so that reading it gives the reason */
    return end_of_audio_name(start) != NULL;
}

static bool mentions(const char *name, const char *const *words)
{
    while (*words && !strcasestr(name, *words))
        words++;
    return *words != NULL;
}

static bool read_header(struct clip_list *list, char *line)
{
    static const char *const text_words[] = {"transcript", "sentence", "text", NULL};
    static const char *const path_words[] = {"path", "file", "audio", "wav", "clip", NULL};
    const char separator = line[strcspn(line, SEPARATORS)];
    int columns = 0, path_column = -1, text_column = -1;
    for (int column = 0; separator && line; column++) {
        const char *name = cut_field(&line, separator);
        columns = *name ? column + 1 : columns;
        if (strcasestr(name, "_id") || strcasestr(name, "size"))
            continue;
        if (text_column < 0 && mentions(name, text_words))
            text_column = column;
        else if (path_column < 0 && mentions(name, path_words))
            path_column = column;
    }
    if (path_column < 0 || text_column < 0)
        return false;
    list->separator = separator;
    list->columns = columns;
    list->path_column = path_column;
    list->text_column = text_column;
    return true;
}

/* For a row that names no audio file. A title can read like a header, so the last one counts. */
static bool is_leading_row(struct clip_list *list, const char *line)
{
    char *copy = xstrdup(line);
    const bool is_header = read_header(list, copy);
    free(copy);
    return is_header || !list->columns || !strchr(line, list->separator);
}

/* The last column, in which commas and semicolons need no quotes. */
static enum status take_transcript(const struct clip_list *list, char *rest, char separator,
                                   struct clip_row *row, struct error *error)
{
    row->transcript = rest ? rest : "";
    if (!rest || (separator != '\t' && separator != '|'))
        return ST_OK;
    row->transcript = cut_field(&rest, separator);
    if (rest && rest[strspn(rest, FILLERS)])
        return FAIL_AT_ROW(error, &list->text, "%s",
                           "more columns than a path and a transcript. Name all in a header, these "
                           "two as 'path' and 'transcript'");
    return ST_OK;
}

static enum status split_by_header(const struct clip_list *list, char *rest, struct clip_row *row,
                                   struct error *error)
{
    for (int column = 0; column < list->columns; column++) {
        if (column == list->text_column && column == list->columns - 1)
            return take_transcript(list, rest, list->separator, row, error);
        char *field = cut_field(&rest, list->separator);
        if (column == list->path_column)
            row->path = field;
        if (column == list->text_column)
            row->transcript = field;
    }
    if (rest && rest[strspn(rest, FILLERS)])
        return FAIL_AT_ROW(error, &list->text,
                           "more than the header's %d columns. Put the transcript in quotes",
                           list->columns);
    return ST_OK;
}

/* Just past a field that is a number, if another follows it. Otherwise NULL. */
static char *skip_number(char *field, char separator)
{
    char *digits = field + strspn(field, " \"");
    char *end = digits + strspn(digits, separator == ',' ? "0123456789." : "0123456789.,");
    if (*digits < '0' || *digits > '9')
        return NULL;
    end += strspn(end, separator == ' ' ? "\"" : " \"");
    return *end == separator ? end + 1 : NULL;
}

/* The path ends with its file's ending, so it may hold spaces and commas too. */
static enum status split_at_ending(struct clip_list *list, char *line, char *path_end,
                                   struct clip_row *row, struct error *error)
{
    char *rest = path_end + (*path_end == '"');
    rest += strspn(rest, " ");
    char separator = ' ';
    if (*rest && strchr(SEPARATORS, *rest))
        separator = *rest++;
    *path_end = '\0';
    row->path = line + strspn(line, FILLERS);

    char *after_number = skip_number(rest, separator);
    if (list->rows == 0)
        list->has_numbers = after_number != NULL;
    if (list->has_numbers && !after_number)
        return FAIL_AT_ROW(error, &list->text, "%s",
                           "no number follows the path, as one does in the first row. If that one "
                           "is spoken, spell it out");
    return take_transcript(list, list->has_numbers ? after_number : rest, separator, row, error);
}

static enum status add_row(struct clip_reader *reader, struct clip_list *list, enum split split,
                           struct clip_row row, struct error *error)
{
    if (!row.path || !*row.path)
        return FAIL_AT_ROW(error, &list->text, "%s", "the row names no audio file");
    for (char *slash = row.path; (slash = strchr(slash, '\\'));)
        *slash = '/';
    char *path = *row.path == '/' ? xstrdup(row.path) : xformat("%s/%s", list->folder, row.path);
    const enum status status =
        speech_add_clip(reader, split, &list->text, path, row.transcript, error);
    free(path);
    list->rows++;
    return status;
}

static enum status read_rows(struct clip_reader *reader, struct clip_list *list, enum split split,
                             struct error *error)
{
    for (char *line;
         (line = text_list_next_line(&list->text)) && list->leading_rows <= MAX_LEADING_ROWS;) {
        if (!line[strspn(line, FILLERS)] || *line == '#')
            continue;
        char *path_end = end_of_audio_name(line);
        if (!path_end && !list->rows && is_leading_row(list, line)) {
            list->leading_rows++;
            continue;
        }
        if (!list->rows && !strchr(line, list->separator))
            list->columns = 0;
        struct clip_row row = {NULL, ""};
        if (list->columns)
            TRY(split_by_header(list, line, &row, error));
        else if (path_end)
            TRY(split_at_ending(list, line, path_end, &row, error));
        TRY(add_row(reader, list, split, row, error));
    }
    if (!list->rows)
        return FAIL_AS_WRONG_KIND(error, reader->request, "%s: its first rows name no audio file",
                                  list->text.path);
    return ST_OK;
}

enum status clip_list_read(struct clip_reader *reader, const char *path, enum split split,
                           struct error *error)
{
    struct clip_list list = {.folder = folder_of(path)};
    enum status status = text_list_open(&list.text, path, error);
    if (status == ST_OK)
        status = read_rows(reader, &list, split, error);
    territory_claim(&reader->corpus->dataset.territory, path);
    text_list_release(&list.text);
    free(list.folder);
    return status;
}
