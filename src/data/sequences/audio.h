/* Audio files, through libsndfile. Errors do not name the file. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum { MIN_SAMPLE_RATE = 1000, MAX_SAMPLE_RATE = 768000 };

struct audio_header {
    int64_t samples; /* of each channel */
    int rate, channels;
};

/* The bytes of an ending such as ".wav" at the start of the text, or 0. */
size_t audio_ending_length(const char *text);
bool is_audio_name(const char *name);

enum status audio_read_header(const char *path, struct audio_header *, struct error *);
/* The mean of the channels. Fails unless the file still has that header. Thread-safe. */
enum status audio_read(const char *path, struct audio_header, float *samples, struct error *);
