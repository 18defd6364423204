#include "data/formats/class_list.h"

#include "data/formats/text_list.h"

static void add_name(struct class_list *classes, const char *name)
{
    json_object_set_new_nocheck(
        classes->numbers, name,
        json_object_get(classes->numbers, name) ? json_null() : json_integer(classes->count));
}

/* A folder's name may have spaces, so a whole line names its class too. No name has a slash, which
 * keeps the lines apart from the first words. */
static void add_row(struct class_list *classes, const struct text_list *list)
{
    struct phrase line = {""};
    for (int i = 0; i < list->count; i++)
        text_append(line.text, sizeof line.text, "%s%s", i ? " " : "/", list->fields[i]);
    add_name(classes, line.text);
    add_name(classes, list->fields[0]);
    if ((size_t)classes->count < COUNT_OF(classes->first_words))
        classes->first_words[classes->count] = format_phrase("%s", list->fields[0]);
    classes->count++;
}

enum status class_list_init(struct class_list *classes, const char *path, struct error *error)
{
    *classes = (struct class_list){path, json_object(), json_object()};
    if (!path)
        return ST_OK;
    struct text_list list;
    enum status status = text_list_open(&list, path, error);
    while (status == ST_OK && classes->count <= MAX_CLASSES && text_list_next(&list))
        add_row(classes, &list);
    if (status == ST_OK && (classes->count == 0 || classes->count > MAX_CLASSES))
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
    known = known ? known : json_object_get(classes->numbers, name);
    if (!known && !classes->path)
        return FAIL(error, ST_INVALID, "the training split has no class '%s'", name);
    if (!json_is_integer(known))
        return FAIL(error, ST_INVALID, "%s has %s for the class '%s'", classes->path,
                    known ? "several lines" : "no line", name);
    *number = json_integer_value(known);
    json_object_set_new_nocheck(classes->found, format_phrase("%ld", (long)*number).text,
                                json_true());
    return ST_OK;
}

void class_list_doubt(const struct class_list *classes, struct dataset *dataset)
{
    static const char digits[] = "0123456789";
    const bool is_alone = (int64_t)json_object_size(classes->found) + 1 == classes->count;
    const bool is_unlike = !strpbrk(classes->first_words[0].text, digits) &&
                           strpbrk(classes->first_words[1].text, digits);
    if (classes->path && !json_object_get(classes->found, "0") && (is_alone || is_unlike))
        dataset_note(dataset,
                     "The first line of %s ('%s') names no folder, and counts as class 0. If it "
                     "is a title or header, every label is one too high: start it with '#'.",
                     classes->path, classes->first_words[0].text);
}
