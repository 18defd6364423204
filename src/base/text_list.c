#include "base/text_list.h"

#include "base/text.h"

static const char SEPARATORS[] = " \t,;|", BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

enum status text_list_open(struct text_list *list, const char *path, struct error *error)
{
    *list = (struct text_list){.path = path};
    TRY(mapped_file_open(&list->file, path, error));
    const struct mapped_file *file = &list->file;
    if (file->size > MAX_LIST_BYTES)
        return FAIL(error, ST_INVALID, "%s: a list has %s at most", path,
                    format_bytes(MAX_LIST_BYTES).text);
    if (file->size && memchr(file->bytes, 0, file->size))
        return FAIL(error, ST_INVALID, "%s: not UTF-8 text. If it is UTF-16, save it as UTF-8",
                    path);
    if (file->size >= 3 && memcmp(file->bytes, BYTE_ORDER_MARK, 3) == 0)
        list->at = 3;
    return ST_OK;
}

void text_list_release(struct text_list *list)
{
    mapped_file_release(&list->file);
    buffer_release(&list->row);
}

static char *take_line(struct text_list *list)
{
    const uint8_t *start = list->file.bytes + list->at;
    const size_t left = list->file.size - list->at;
    size_t length = 0;
    while (length < left && start[length] != '\n' && start[length] != '\r')
        length++;
    char *line = memcpy(buffer_reserve(&list->row, length + 1), start, length);
    line[length] = '\0';
    list->at += length + 1 + (length + 1 < left && memcmp(start + length, "\r\n", 2) == 0);
    list->line++;
    return line;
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
    while (list->at < list->file.size) {
        split_fields(list, take_line(list));
        /* Excel may put "sep=;" first. */
        if (list->count && *list->fields[0] != '#' && !starts_with(list->fields[0], "sep="))
            return true;
    }
    return false;
}
