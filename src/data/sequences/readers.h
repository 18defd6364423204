/* The readers of text and speech. */
#pragma once

#include "data/dataset.h"

/* Chooses the reader, and leaves nothing to release when it fails. */
enum status sequences_open(const struct dataset_request *, struct dataset **, struct error *);

/* These may set `*dataset` even when they fail. */
enum status synthetic_sequences_open(const struct dataset_request *, struct dataset **,
                                     struct error *);
enum status token_file_open(const char *path, const struct sequence_request *, struct dataset **,
                            struct error *);
enum status plain_text_open(const char *path, const struct sequence_request *, struct dataset **,
                            struct error *);
enum status parallel_text_open(const char *path, const struct sequence_request *, struct dataset **,
                               struct error *);
enum status speech_open(const char *path, const struct sequence_request *, struct dataset **,
                        struct error *);
