#include "data/sequences/audio.h"

#include "base/file.h"
#include "base/memory.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <sndfile.h>
#include <strings.h>

/* Several frames even of libsndfile's most channels, which are 1,024. */
enum { BLOCK_SAMPLES = 8192 };

size_t audio_ending_length(const char *text)
{
    /* With some that libsndfile does not read, so that their rows are refused and not skipped. */
    static const char *const endings[] = {".wav", ".flac", ".ogg",  ".oga", ".opus", ".mp3",
                                          ".aif", ".aiff", ".aifc", ".au",  ".caf",  ".sph",
                                          ".w64", ".rf64", ".m4a",  ".aac", ".wma",  ".webm"};
    for (size_t i = 0; *text == '.' && i < COUNT_OF(endings); i++) {
        const size_t length = strlen(endings[i]);
        if (strncasecmp(text, endings[i], length) == 0 && !isalnum((unsigned char)text[length]))
            return length;
    }
    return 0;
}

bool is_audio_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && audio_ending_length(dot) == strlen(dot);
}

static enum status open_audio(const char *path, SNDFILE **file, struct audio_header *header,
                              struct error *error)
{
    int descriptor;
    size_t size;
    struct error named;
    SF_INFO facts = {0};
    if (file_open_regular(path, &descriptor, &size, &named) != ST_OK)
        return FAIL(error, ST_INVALID, "%s", strrchr(named.text, ':') + strlen(": "));
    /* The descriptor is libsndfile's to close, even if this fails. Its reason is left out, because
     * it keeps that in one variable for all threads. */
    *file = sf_open_fd(descriptor, SFM_READ, &facts, SF_TRUE);
    if (!*file)
        return FAIL(error, ST_INVALID, "not audio that libsndfile reads, such as WAV, FLAC or Ogg");
    *header = (struct audio_header){facts.frames, facts.samplerate, facts.channels};
    return ST_OK;
}

enum status audio_read_header(const char *path, struct audio_header *header, struct error *error)
{
    SNDFILE *file;
    TRY(open_audio(path, &file, header, error));
    sf_close(file);
    if (header->rate < MIN_SAMPLE_RATE || header->rate > MAX_SAMPLE_RATE)
        return FAIL(error, ST_INVALID, "a sample rate of %d Hz is outside %d to %d", header->rate,
                    MIN_SAMPLE_RATE, MAX_SAMPLE_RATE);
    /* As a FLAC file that was written to a pipe has it. */
    if (header->samples < 0 || header->samples > INT64_C(1) << 40)
        return FAIL(error, ST_INVALID, "its header gives no length. Encode it again, to a file");
    return ST_OK;
}

static enum status read_mean(SNDFILE *file, struct audio_header header, float *samples,
                             struct error *error)
{
    float block[BLOCK_SAMPLES];
    for (int64_t done = 0; done < header.samples;) {
        const int64_t count = sf_readf_float(
            file, block, MIN(BLOCK_SAMPLES / header.channels, header.samples - done));
        if (count <= 0)
            return FAIL(error, ST_IO, "the audio ends after %" PRId64 " of %" PRId64 " samples",
                        done, header.samples);
        for (int64_t i = 0; i < count; i++, done++) {
            float sum = 0;
            for (int channel = 0; channel < header.channels; channel++)
                sum += block[i * header.channels + channel];
            if (!isfinite(sum))
                return FAIL(error, ST_IO, "sample %" PRId64 " is not finite", done);
            samples[done] = sum / (float)header.channels;
        }
    }
    return ST_OK;
}

enum status audio_read(const char *path, struct audio_header header, float *samples,
                       struct error *error)
{
    SNDFILE *file;
    struct audio_header now;
    TRY(open_audio(path, &file, &now, error));
    const bool is_same =
        now.samples == header.samples && now.rate == header.rate && now.channels == header.channels;
    const enum status status =
        is_same ? read_mean(file, header, samples, error)
                : FAIL(error, ST_IO, "the file has changed since the data was opened");
    sf_close(file);
    return status;
}
