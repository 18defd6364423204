/* What the layouts of speech data add their clips to. */
#pragma once

#include "base/text_list.h"
#include "data/sequences/corpus.h"

struct clip_reader {
    struct corpus *corpus;
    const struct sequence_request *request;
    bool has_rows[SPLITS];
    struct buffer labels;
    struct omission empty, too_wordy, too_long;
};

/* `list` is at the row that names the clip. One that cannot be used is left out or refused. */
enum status speech_add_clip(struct clip_reader *, enum split, const struct text_list *list,
                            const char *path, const char *transcript, struct error *);

/* A list of paths and transcripts. With SPLITS it is named for none. */
bool is_clip_list(const char *path);
enum status clip_list_read(struct clip_reader *, const char *path, enum split, struct error *);

/* A chapter's transcripts, or a folder that may have chapters in or below it. */
bool is_librispeech_chapter(const char *path);
enum status librispeech_read(struct clip_reader *, const char *path, struct error *);
