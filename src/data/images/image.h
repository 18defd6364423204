/* Pixels in memory, from JPEG, PNG or a dataset's raw bytes. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

/* Pillow warns at 89 million, and refuses twice that. */
enum { MAX_IMAGE_PIXELS = 1 << 27, MAX_IMAGE_SIDE = 1 << 16 };

struct box {
    int left, top, width, height;
};

/* A view. A pixel has red in its lowest byte, then green and blue; the fourth means nothing. */
struct image {
    uint32_t *pixels;
    int width, height;
    ptrdiff_t stride; /* in pixels */
};

static inline uint32_t pixel_of(uint32_t red, uint32_t green, uint32_t blue)
{
    return red | green << 8 | blue << 16;
}

static inline uint8_t pixel_channel(uint32_t pixel, int channel)
{
    return (uint8_t)(pixel >> 8 * channel);
}

struct image image_in(struct buffer *, int width, int height);
struct image image_part(struct image, struct box);

enum encoding {
    ENCODING_FILE,    /* JPEG or PNG, told by content */
    ENCODING_PLANES,  /* one or three planes of bytes, row by row */
    ENCODING_COLUMNS, /* three planes, column by column */
    ENCODING_FLOATS,  /* not pixels: ready for the model, channels last */
};

struct stored_image {
    enum encoding encoding;
    const uint8_t *bytes;
    size_t size;
    int channels, height, width; /* unless it is a file, which says so itself */
};

/* What a decoder learns from the header, and the part that its caller then wants. */
struct decoding {
    /* Optional. The default is the whole image. An empty box ends the decoding at once. */
    struct box (*choose)(void *context, int width, int height);
    void *context;
    int width, height;
    const char *kind; /* "jpeg", "jpeg, CMYK", "png, palette", "raw" */
};

/* Gives what Pillow's convert("RGB") gives, in `buffer`. The error does not name the image. */
enum status image_decode(const struct stored_image *, struct decoding *, struct buffer *,
                         struct image *, struct error *);

/* The width and height, from the header alone. False if that cannot be read. */
bool image_measure(const struct stored_image *, int size[2]);

bool looks_like_jpeg(const uint8_t *start, size_t size);
bool looks_like_png(const uint8_t *start, size_t size);
/* Whether the name ends as that of a JPEG or PNG file does, in any case. */
bool is_image_name(const char *name);

/* Both leave write errors in the stream. */
void jpeg_write(struct image, int quality, FILE *);
void png_write(struct image, bool grey, FILE *);

/* For the decoders: refuses a pixel bomb, and asks the caller. */
enum status decoding_choose(struct decoding *, int64_t width, int64_t height, struct box *,
                            struct error *);
enum status jpeg_decode(const struct stored_image *, struct decoding *, struct buffer *,
                        struct image *, struct error *);
enum status png_decode(const struct stored_image *, struct decoding *, struct buffer *,
                       struct image *, struct error *);
