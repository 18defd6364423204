#include "data/formats/class_list.h"

#include "base/text_list.h"

static void add_name(struct class_list *classes, const char *name)
{
    json_object_set_new_nocheck(
        classes->numbers, name,
        json_object_get(classes->numbers, name) ? json_null() : json_integer(classes->count));
}

static void note_number(struct class_list *classes, const struct text_list *list)
{
    enum { MOST_TITLE_ROWS = 2 };
    char *end;
    const int64_t number = list->count > 1 ? strtol(list->fields[1], &end, 10) : -1;
    if (number < 0 || number > MAX_CLASSES || *end)
        return;
    /* What stands above class 0 is a title or a header. */
    if (number == 0 && classes->numbered_rows == 0 && classes->count <= MOST_TITLE_ROWS) {
        json_object_clear(classes->numbers);
        classes->count = 0;
    }
    if (classes->numbered_rows++ == 0)
        classes->first_number = number;
    classes->are_numbers_in_order &= number == classes->first_number + classes->count;
}

/* A folder's name may have spaces, so a whole line names its class too. No name has a slash, which
 * keeps the lines apart from the first words. */
static void add_row(struct class_list *classes, const struct text_list *list)
{
    struct phrase line = {""};
    note_number(classes, list);
    for (int i = 0; i < list->count; i++)
        text_append(line.text, sizeof line.text, "%s%s", i ? " " : "/", list->fields[i]);
    add_name(classes, line.text);
    add_name(classes, list->fields[0]);
    if ((size_t)classes->count < COUNT_OF(classes->first_words))
        classes->first_words[classes->count] = format_phrase("%s", list->fields[0]);
    classes->count++;
}

/* Before any name is kept, since a list past the limit would first take gigabytes. */
static bool has_too_many_rows(struct text_list *list)
{
    const size_t start = list->at;
    int64_t rows = 0;
    while (rows <= MAX_CLASSES && text_list_next(list))
        rows++;
    list->at = start;
    list->line = 0;
    return rows > MAX_CLASSES;
}

enum status class_list_init(struct class_list *classes, const char *path, struct error *error)
{
    *classes =
        (struct class_list){path, json_object(), json_object(), .are_numbers_in_order = true};
    if (!path)
        return ST_OK;
    struct text_list list;
    enum status status = text_list_open(&list, path, error);
    const bool is_readable = status == ST_OK && !has_too_many_rows(&list);
    while (is_readable && text_list_next(&list))
        add_row(classes, &list);
    if (status == ST_OK && classes->count == 0)
        status = FAIL(error, ST_INVALID, "%s: a list needs from 1 to %d classes, one on each line",
                      path, MAX_CLASSES);
    text_list_release(&list);
    return status;
}

void class_list_release(struct class_list *classes)
{
    json_decref(classes->numbers);
    json_decref(classes->found);
}

enum status class_list_number(struct class_list *classes, const char *name, bool may_add,
                              int64_t *number, struct error *error)
{
    if (!classes->path && may_add && !json_object_get(classes->numbers, name)) {
        add_name(classes, name);
        classes->count++;
    }
    const json_t *known = json_object_get(classes->numbers, format_phrase("/%s", name).text);
    classes->names_have_spaces |= known && strchr(name, ' ');
    known = known ? known : json_object_get(classes->numbers, name);
    if (!known && !classes->path)
        return FAIL(error, ST_INVALID, "the training split has no class '%s'", name);
    if (!json_is_integer(known))
        return FAIL(error, ST_INVALID, "%s has %s for the class '%s'", classes->path,
                    known ? "several lines" : "no line", name);
    *number = json_integer_value(known);
    json_object_set_new_nocheck(classes->found, format_phrase("%ld", (long)*number).text,
                                json_text(name));
    return ST_OK;
}

/* As ImageNet's n01440764 and n01443537 are, of which a folder may well hold only some. */
static bool are_codes_alike(const char *a, const char *b)
{
    static const char digits[] = "0123456789";
    return strlen(a) == strlen(b) && strpbrk(a, digits) && strpbrk(b, digits);
}

void class_list_doubt(const struct class_list *classes, struct dataset *dataset)
{
    if (!classes->path)
        return;
    if (!json_object_get(classes->found, "0") &&
        !are_codes_alike(classes->first_words[0].text, classes->first_words[1].text))
        dataset_note(dataset,
                     "The first line of %s ('%s') names no folder, and counts as class 0. If it "
                     "is a title or header, every label is too high: start it with '#'.",
                     classes->path, classes->first_words[0].text);
    else if (classes->numbered_rows == classes->count && !classes->are_numbers_in_order &&
             !classes->names_have_spaces)
        dataset_note(dataset,
                     "The numbers in %s were not used: a class is numbered by its line. Sort the "
                     "lines if those numbers are the labels.",
                     classes->path);
}
