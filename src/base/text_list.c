#include "base/text_list.h"

#include "base/text.h"

static const char SEPARATORS[] = " \t,;|";

static enum status open_text(struct text_list *list, const char *path, const char *kind,
                             size_t most_bytes, struct error *error)
{
    *list = (struct text_list){.path = path};
    TRY(mapped_file_open(&list->file, path, error));
    const struct mapped_file *file = &list->file;
    if (file->size > most_bytes)
        return FAIL(error, ST_INVALID, "%s: a %s has %s at most", path, kind,
                    format_bytes((double)most_bytes).text);
    if (file->size && memchr(file->bytes, 0, file->size))
        return FAIL(error, ST_INVALID, "%s: not UTF-8 text. If it is UTF-16, save it as UTF-8",
                    path);
    list->at = byte_order_mark_size(file->bytes, file->size);
    return ST_OK;
}

enum status text_list_open(struct text_list *list, const char *path, struct error *error)
{
    return open_text(list, path, "list", MAX_LIST_BYTES, error);
}

enum status text_list_open_prose(struct text_list *list, const char *path, struct error *error)
{
    TRY(open_text(list, path, "text", MAX_PROSE_BYTES, error));
    list->keeps_lone_returns = list->file.size && memchr(list->file.bytes, '\n', list->file.size);
    return ST_OK;
}

void text_list_release(struct text_list *list)
{
    mapped_file_release(&list->file);
    buffer_release(&list->row);
}

static size_t line_length(const struct text_list *list, const uint8_t *start, size_t left)
{
    size_t length = 0;
    if (list->keeps_lone_returns) {
        const uint8_t *end = memchr(start, '\n', left);
        length = end ? (size_t)(end - start) : left;
        return length - (length && start[length - 1] == '\r');
    }
    while (length < left && start[length] != '\n' && start[length] != '\r')
        length++;
    return length;
}

char *text_list_next_line(struct text_list *list)
{
    if (list->at >= list->file.size)
        return NULL;
    const uint8_t *start = list->file.bytes + list->at;
    const size_t left = list->file.size - list->at, length = line_length(list, start, left);
    char *line = memcpy(buffer_reserve(&list->row, length + 1), start, length);
    line[length] = '\0';
    list->at += length + 1 + (length + 1 < left && memcmp(start + length, "\r\n", 2) == 0);
    list->line++;
    return line;
}

/* NULL unless the whole field is in quotes, with those inside it doubled. */
static char *closing_quote(char *field, char separator)
{
    char *quote = *field == '"' ? strchr(field + 1, '"') : NULL;
    while (quote && quote[1] == '"')
        quote = strchr(quote + 2, '"');
    if (!quote)
        return NULL;
    const char next = quote[1 + (separator == ' ' ? 0 : strspn(quote + 1, " "))];
    return !next || next == separator ? quote : NULL;
}

char *cut_field(char **rest, char separator)
{
    if (!*rest)
        return "";
    char *field = *rest + strspn(*rest, " "), *quote = closing_quote(field, separator);
    char *end = strchrnul(quote ? quote : field, separator);
    *rest = *end ? end + 1 : NULL;
    if (quote) {
        end = field;
        for (const char *from = field + 1; from < quote; from++) {
            from += *from == '"';
            *end++ = *from;
        }
    }
    while (end > field && end[-1] == ' ')
        end--;
    *end = '\0';
    return field;
}

static void split_fields(struct text_list *list, char *at)
{
    list->count = 0;
    while (*(at += strspn(at, SEPARATORS)) && list->count < MAX_LIST_FIELDS) {
        const bool is_quoted = *at == '"';
        char *field = at + is_quoted, *end = field + strcspn(field, is_quoted ? "\"" : SEPARATORS);
        at = end + (*end != '\0');
        *end = '\0';
        if (*field)
            list->fields[list->count++] = field;
    }
}

bool text_list_next(struct text_list *list)
{
    for (char *line; (line = text_list_next_line(list));) {
        split_fields(list, line);
        /* Excel may put "sep=;" first. */
        if (list->count && *list->fields[0] != '#' && !starts_with(list->fields[0], "sep="))
            return true;
    }
    return false;
}
