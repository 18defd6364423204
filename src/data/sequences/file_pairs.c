#include "data/sequences/file_pairs.h"

#include "base/file.h"
#include "data/sequences/text_files.h"

#include <ctype.h>
#include <strings.h>

/* "" if the name has none. */
static const char *language_of(const char *path)
{
    const char *dot = strrchr(basename(path), '.');
    return dot && is_language(dot + 1) ? dot + 1 : "";
}

static bool has_language(const char *path)
{
    return *language_of(path) != '\0';
}

static bool is_table(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".tsv") == 0;
}

static struct phrase lower_case(const char *text, size_t length)
{
    struct phrase phrase = format_phrase("%.*s", (int)length, text);
    for (char *letter = phrase.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return phrase;
}

static struct phrase stem_of(const char *path)
{
    const char *name = basename(path);
    return format_phrase("%.*s", (int)(strlen(name) - strlen(language_of(path))), name);
}

/* The files' numbers, by stem and then by language in lower case. */
static json_t *index_files(const struct text_files *files)
{
    json_t *stems = json_object();
    for (size_t i = files->count; i-- > 0;) {
        const struct phrase stem = stem_of(files->all[i].path);
        const char *language = language_of(files->all[i].path);
        if (!json_object_get(stems, stem.text))
            json_object_set_new_nocheck(stems, stem.text, json_object());
        json_object_set_new_nocheck(json_object_get(stems, stem.text),
                                    lower_case(language, strlen(language)).text,
                                    json_integer((json_int_t)i));
    }
    return stems;
}

/* The file of that stem in `language`, or NULL. */
static const struct text_file *partner_of(const struct text_files *files, const json_t *stems,
                                          const char *path, const char *language)
{
    const json_t *number = json_object_get(json_object_get(stems, stem_of(path).text), language);
    return number ? &files->all[json_integer_value(number)] : NULL;
}

static enum status parse_languages(struct file_pairs *pairs, const char *asked, struct error *error)
{
    const size_t first = strcspn(asked, "-");
    const char *second = asked + first + (asked[first] != '\0');
    pairs->languages[SIDE_SOURCE] = lower_case(asked, first);
    pairs->languages[SIDE_TARGET] = lower_case(second, strlen(second));
    if (!first || !*second || strchr(second, '-') ||
        strcmp(pairs->languages[SIDE_SOURCE].text, pairs->languages[SIDE_TARGET].text) == 0)
        return FAIL(error, ST_INVALID, "--translate %s: name two languages, as in de-en", asked);
    return ST_OK;
}

bool is_usual_source(const char *language, const char *other)
{
    return strcasecmp(other, "en") != 0 &&
           (strcasecmp(language, "en") == 0 || strcasecmp(language, other) < 0);
}

/* Of the languages that are part of a pair and not yet chosen. "" if there is none. */
static const char *next_language(const struct file_pairs *pairs, const struct text_files *files,
                                 const json_t *stems)
{
    const char *source = pairs->languages[SIDE_SOURCE].text, *best = "";
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->all[i].path, *language = language_of(path);
        const json_t *languages = json_object_get(stems, stem_of(path).text);
        if (strcasecmp(language, source) == 0 ||
            strcasecmp(language, pairs->languages[SIDE_TARGET].text) == 0 ||
            (*source ? !json_object_get(languages, source) : json_object_size(languages) < 2))
            continue;
        if (!*best || is_usual_source(language, best))
            best = language;
    }
    return best;
}

static void choose_languages(struct file_pairs *pairs, const struct text_files *files,
                             const json_t *stems, const char *source, struct dataset *dataset)
{
    source = source ? source : next_language(pairs, files, stems);
    pairs->languages[SIDE_SOURCE] = lower_case(source, strlen(source));
    const char *target = next_language(pairs, files, stems);
    pairs->languages[SIDE_TARGET] = lower_case(target, strlen(target));
    const char *third = next_language(pairs, files, stems);
    if (*third)
        dataset_note(dataset,
                     "%s is translated to %s. --translate chooses another language, such as %s.",
                     source, target, third);
}

static void add_pair(struct file_pairs *pairs, const char *source, const char *target,
                     enum split split, struct dataset *dataset)
{
    dataset->names_splits |= split != SPLITS;
    split = split == SPLITS ? SPLIT_TRAIN : split;
    if (pairs->counts[split]++ == 1)
        dataset_note(dataset, "The %s split joins several files, the second of which is %s.",
                     split_names[split], source);
    APPEND(pairs->all, pairs->count,
           (struct file_pair){{xstrdup(source), target ? xstrdup(target) : NULL}, split});
}

static enum status pair_up(struct file_pairs *pairs, const struct text_files *files,
                           const json_t *stems, struct dataset *dataset, struct error *error)
{
    const char *from = pairs->languages[SIDE_SOURCE].text, *to = pairs->languages[SIDE_TARGET].text;
    bool names_training = false;
    for (size_t i = 0; i < files->count; i++)
        names_training |= files->all[i].split == SPLIT_TRAIN;
    for (size_t i = 0; i < files->count; i++) {
        const struct text_file *file = &files->all[i];
        const struct text_file *source = partner_of(files, stems, file->path, from);
        const struct text_file *target = partner_of(files, stems, file->path, to);
        /* A pair is met twice, and taken at its source. */
        if (file != (source ? source : target))
            continue;
        const char *missing = !source ? from : !target ? to : NULL;
        if (missing && (file->split == SPLIT_TRAIN || (file->split == SPLITS && !names_training)))
            return FAIL(error, ST_INVALID, "%s has no partner that ends in .%s", file->path,
                        missing);
        if (missing)
            dataset_note(dataset, "%s was passed over: it has no partner that ends in .%s.",
                         file->path, missing);
        else if (file->split == SPLITS && names_training)
            dataset_note(dataset, "%s was passed over: it is named for no split.", file->path);
        else
            add_pair(pairs, source->path, target->path, file->split, dataset);
    }
    return ST_OK;
}

/* Leaves only the files of one stem. */
static void keep_stem(struct text_files *files, const char *path)
{
    for (size_t i = 0; i < files->count; i++)
        if (strcmp(stem_of(files->all[i].path).text, stem_of(path).text) != 0)
            *files->all[i].path = '\0';
    text_files_keep(files, has_language);
}

static enum status find_in_files(struct file_pairs *pairs, struct text_files *files,
                                 const char *path, const struct sequence_request *request,
                                 struct dataset *dataset, struct error *error)
{
    const bool is_file = !is_folder(path);
    text_files_keep(files, has_language);
    if (is_file)
        keep_stem(files, path);
    json_t *stems = index_files(files);
    if (!request->languages)
        choose_languages(pairs, files, stems, is_file ? language_of(path) : NULL, dataset);
    const enum status status =
        *pairs->languages[SIDE_TARGET].text ? pair_up(pairs, files, stems, dataset, error) : ST_OK;
    json_decref(stems);
    TRY(status);
    if (pairs->count)
        return ST_OK;
    if (request->languages && files->count)
        return FAIL(error, ST_INVALID, "%s: no two files of one name end in .%s and .%s", path,
                    pairs->languages[SIDE_SOURCE].text, pairs->languages[SIDE_TARGET].text);
    if (files->count)
        return FAIL_AS_WRONG_KIND(error, request, "%s has no partner in another language",
                                  files->all[0].path);
    return FAIL_AS_WRONG_KIND(error, request, "%s holds no parallel text", path);
}

static enum status find_tables(struct file_pairs *pairs, struct text_files *files, const char *path,
                               struct dataset *dataset, struct error *error)
{
    if (is_folder(path))
        text_files_keep(files, is_table);
    TRY(text_files_keep_splits(files, path, error));
    for (size_t i = 0; i < files->count; i++)
        add_pair(pairs, files->all[i].path, NULL, files->all[i].split, dataset);
    return ST_OK;
}

static bool has_any(const struct text_files *files, bool (*matches)(const char *path))
{
    for (size_t i = 0; i < files->count; i++)
        if (matches(files->all[i].path))
            return true;
    return false;
}

enum status file_pairs_find(struct file_pairs *pairs, const char *path,
                            const struct sequence_request *request, struct dataset *dataset,
                            struct error *error)
{
    *pairs = (struct file_pairs){0};
    if (request->languages)
        TRY(parse_languages(pairs, request->languages, error));
    char *searched = !is_folder(path) && has_language(path) ? folder_of(path) : xstrdup(path);
    struct text_files files;
    enum status status = text_files_find(&files, searched, error);
    const bool has_tables =
        !is_folder(searched) || (!has_any(&files, has_language) && has_any(&files, is_table));
    if (status == ST_OK)
        status = has_tables ? find_tables(pairs, &files, path, dataset, error)
                            : find_in_files(pairs, &files, path, request, dataset, error);
    text_files_release(&files);
    free(searched);
    return status;
}

void file_pairs_release(struct file_pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++)
        for (int side = 0; side < SIDES; side++)
            free(pairs->all[i].paths[side]);
    free(pairs->all);
    *pairs = (struct file_pairs){0};
}
