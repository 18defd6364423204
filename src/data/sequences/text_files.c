#include "data/sequences/text_files.h"

#include "base/file.h"
#include "data/formats/formats.h"
#include "data/formats/listing.h"
#include "data/sequences/audio.h"

#include <ctype.h>
#include <strings.h>
#include <unistd.h>

bool read_text_start(const char *path, char start[TEXT_START_BYTES + 1])
{
    struct error ignored;
    int descriptor;
    size_t size;
    if (file_open_regular(path, &descriptor, &size, &ignored) != ST_OK)
        return false;
    size = MIN(size, TEXT_START_BYTES);
    const bool was_read = file_read_at(descriptor, start, size, 0, &ignored) == ST_OK;
    close(descriptor);
    start[size] = '\0';
    return was_read && strlen(start) == size;
}

bool starts_as_text(const char *path)
{
    char start[TEXT_START_BYTES + 1];
    return read_text_start(path, start);
}

enum split corpus_split_in_name(const char *name)
{
    static const struct {
        const char *word;
        enum split split;
    } words[] = {{"dev", SPLIT_VALIDATION},
                 {"newsdev", SPLIT_VALIDATION},
                 {"tst", SPLIT_TEST},
                 {"newstest", SPLIT_TEST},
                 {"devtest", SPLIT_TEST}};
    const enum split usual = split_in_name(name);
    for (size_t length = 0; usual == SPLITS && *name; name += MAX(length, 1)) {
        for (length = 0; isalpha((unsigned char)name[length]);)
            length++;
        for (size_t i = 0; i < COUNT_OF(words); i++)
            if (strlen(words[i].word) == length && strncasecmp(name, words[i].word, length) == 0)
                return words[i].split;
    }
    return usual;
}

bool is_language(const char *word)
{
    static const char other_endings[] =
        " txt tsv csv raw md xml sgm log yml ini cfg bak tmp ids bpe "
        "gz tgz xz zst zip tar bin idx npy npz pt pth pkl rec mat db pdf ";
    size_t length = 0;
    while (isalpha((unsigned char)word[length]))
        length++;
    if (strcasecmp(word, "source") == 0 || strcasecmp(word, "target") == 0)
        return true;
    /* A region may follow, as in zh_CN. */
    const bool ends = !word[length] || (word[length] == '_' && strlen(word + length) == 3);
    return ends && (length == 2 || length == 3) &&
           !strcasestr(other_endings, format_phrase(" %s ", word).text);
}

static bool is_about_the_data(const char *name)
{
    static const char *const stems[] = {"readme", "license",  "licence", "copying",
                                        "notice", "citation", "vocab",   "dict"};
    const size_t length = strcspn(name, ".");
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        if (strlen(stems[i]) == length && strncasecmp(name, stems[i], length) == 0)
            return true;
    return strcmp(name, "SOURCE.txt") == 0 || ends_with(name, ".py") || ends_with(name, ".sh");
}

static void add_file(struct text_files *files, const char *path)
{
    APPEND(files->all, files->count,
           (struct text_file){xstrdup(path), corpus_split_in_name(basename(path))});
}

static bool is_named_as_data(const char *name, bool names_split)
{
    static const char *const endings[] = {".txt", ".tsv", ".csv", ".tokens", ".raw"};
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0)
            return names_split;
    return ending && is_language(ending + 1) && (names_split || strlen(ending) == strlen(".en"));
}

static void consider(struct text_files *files, const char *path, const struct listed *entry)
{
    const char *name = entry->name;
    const bool names_split = corpus_split_in_name(name) != SPLITS;
    if (entry->is_folder) {
        files->has_folders = true;
        files->has_other_data |= names_split;
    } else if (is_image_name(name) || is_audio_name(name)) {
        files->has_other_data = true;
    } else if (!is_about_the_data(name)) {
        /* Data that is in UTF-16 or cannot be read must be refused, and not go missing. */
        if (is_named_as_data(name, names_split) || starts_as_text(path))
            add_file(files, path);
        else
            files->has_other_data |= is_dataset_file(path);
    }
}

enum status text_files_find(struct text_files *files, const char *path, struct error *error)
{
    *files = (struct text_files){0};
    if (!is_folder(path)) {
        add_file(files, path);
        return ST_OK;
    }
    struct listing listing;
    const enum status status = listing_read(&listing, path, error);
    for (size_t i = 0; i < listing.count && status == ST_OK; i++) {
        char *inner = xformat("%s/%s", path, listing.all[i].name);
        consider(files, inner, &listing.all[i]);
        free(inner);
    }
    listing_release(&listing);
    return status;
}

void text_files_release(struct text_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        free(files->all[i].path);
    free(files->all);
    *files = (struct text_files){0};
}

void text_files_keep(struct text_files *files, bool (*is_wanted)(const char *path))
{
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (is_wanted(files->all[i].path))
            files->all[kept++] = files->all[i];
        else
            free(files->all[i].path);
    }
    files->count = kept;
}

static bool names_a_split(const char *path)
{
    return corpus_split_in_name(basename(path)) != SPLITS;
}

enum status text_files_keep_splits(struct text_files *files, const char *folder,
                                   struct error *error)
{
    for (size_t i = 0; i < files->count; i++) {
        if (files->all[i].split != SPLITS) {
            text_files_keep(files, names_a_split);
            return ST_OK;
        }
    }
    if (files->count <= 1)
        return ST_OK;
    return FAIL(error, ST_INVALID,
                "%s holds %s and %s, and no file is named for a split. Name the one to read",
                folder, basename(files->all[0].path), basename(files->all[1].path));
}
