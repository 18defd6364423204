/* The text files of a dataset, and the splits that their names stand for. */
#pragma once

#include "data/dataset.h"

struct text_files {
    struct text_file {
        char *path;
        enum split split; /* SPLITS if the name gives none */
    } * all;
    size_t count;
    bool has_folders;
    bool has_other_data; /* images, clips, their containers, or a folder for a split */
};

/* The file itself, or a folder's in the order of their names, without programs and read-me files.
 * Release them even if this fails. */
enum status text_files_find(struct text_files *, const char *path, struct error *);
void text_files_release(struct text_files *);

void text_files_keep(struct text_files *, bool (*is_wanted)(const char *path));
/* Keeps those that are named for a split. If none is, there must be one at most. */
enum status text_files_keep_splits(struct text_files *, const char *folder, struct error *);

/* The first few kilobytes, as a string. False for a binary file, and one that cannot be read. */
enum { TEXT_START_BYTES = 4096 };
bool read_text_start(const char *path, char start[TEXT_START_BYTES + 1]);
bool starts_as_text(const char *path);

/* As split_in_name, with the words of text and speech corpora too: dev, tst2013, newstest2014. */
enum split corpus_split_in_name(const char *name);
/* Whether a file's ending can stand for one side of parallel text: en, deu, zh_CN, src, target. */
bool is_language(const char *word);
