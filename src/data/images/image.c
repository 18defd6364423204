#include "data/images/image.h"

#include <inttypes.h>
#include <strings.h>

struct image image_in(struct buffer *buffer, int width, int height)
{
    const size_t bytes = (size_t)width * (size_t)height * sizeof(uint32_t);
    return (struct image){buffer_reserve(buffer, bytes), width, height, width};
}

struct image image_part(struct image whole, struct box box)
{
    return (struct image){whole.pixels + box.top * whole.stride + box.left, box.width, box.height,
                          whole.stride};
}

static bool has_magic(const uint8_t *start, size_t size, const char *magic)
{
    return size >= strlen(magic) && memcmp(start, magic, strlen(magic)) == 0;
}

bool looks_like_jpeg(const uint8_t *start, size_t size)
{
    return has_magic(start, size, "\xff\xd8\xff");
}

bool looks_like_png(const uint8_t *start, size_t size)
{
    return has_magic(start, size, "\x89PNG");
}

bool is_image_name(const char *name)
{
    static const char *const endings[] = {".jpg", ".jpeg", ".png", ".jpe", ".jfif"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(endings); i++)
        if (strcasecmp(dot, endings[i]) == 0)
            return true;
    return false;
}

enum status decoding_choose(struct decoding *decoding, int64_t width, int64_t height,
                            struct box *box, struct error *error)
{
    if (MAX(width, height) > MAX_IMAGE_SIDE || width * height > MAX_IMAGE_PIXELS)
        return FAIL(error, ST_INVALID,
                    "too large: it claims %" PRId64 "x%" PRId64
                    " pixels, over the limit of %d in all and %d a side",
                    width, height, MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE);
    decoding->width = (int)width;
    decoding->height = (int)height;
    *box = decoding->choose ? decoding->choose(decoding->context, (int)width, (int)height)
                            : (struct box){0, 0, (int)width, (int)height};
    return ST_OK;
}

static enum status raw_decode(const struct stored_image *stored, struct decoding *decoding,
                              struct buffer *buffer, struct image *image, struct error *error)
{
    struct box box;
    decoding->kind = "raw";
    TRY(decoding_choose(decoding, stored->width, stored->height, &box, error));
    const struct image whole = image_in(buffer, stored->width, stored->height);
    const ptrdiff_t area = (ptrdiff_t)stored->width * stored->height;
    const ptrdiff_t plane = stored->channels == 1 ? 0 : area;
    const uint8_t *red = stored->bytes, *green = red + plane, *blue = green + plane;
    if (stored->encoding == ENCODING_PLANES) {
#pragma omp simd
        for (ptrdiff_t at = 0; at < area; at++)
            whole.pixels[at] = pixel_of(red[at], green[at], blue[at]);
    } else {
        for (ptrdiff_t x = 0, at = 0; x < whole.width; x++)
            for (ptrdiff_t y = 0; y < whole.height; y++, at++)
                whole.pixels[y * whole.stride + x] = pixel_of(red[at], green[at], blue[at]);
    }
    *image = image_part(whole, box);
    return ST_OK;
}

static enum status refuse_content(const struct stored_image *stored, struct error *error)
{
    static const char *const others[][2] = {{"BM", "BMP"},   {"GIF8", "GIF"}, {"RIFF", "WebP"},
                                            {"II*", "TIFF"}, {"MM", "TIFF"},  {"<", "HTML or XML"}};
    if (stored->size == 0)
        return FAIL(error, ST_INVALID, "the file is empty");
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (has_magic(stored->bytes, stored->size, others[i][0]))
            return FAIL(error, ST_INVALID, "the content is %s, and only JPEG and PNG are read",
                        others[i][1]);
    return FAIL(error, ST_INVALID, "the content is neither JPEG nor PNG");
}

enum status image_decode(const struct stored_image *stored, struct decoding *decoding,
                         struct buffer *buffer, struct image *image, struct error *error)
{
    *image = (struct image){0};
    if (stored->encoding == ENCODING_FLOATS)
        BUG("floats are not pixels");
    if (stored->encoding != ENCODING_FILE)
        return raw_decode(stored, decoding, buffer, image, error);
    if (looks_like_jpeg(stored->bytes, stored->size))
        return jpeg_decode(stored, decoding, buffer, image, error);
    if (looks_like_png(stored->bytes, stored->size))
        return png_decode(stored, decoding, buffer, image, error);
    return refuse_content(stored, error);
}

static struct box choose_nothing(void *context, int width, int height)
{
    (void)context, (void)width, (void)height;
    return (struct box){0};
}

bool image_measure(const struct stored_image *stored, int size[2])
{
    struct decoding header = {choose_nothing};
    struct image unused;
    struct error ignored;
    struct buffer pixels = {0};
    const enum status status = image_decode(stored, &header, &pixels, &unused, &ignored);
    buffer_release(&pixels);
    if (status != ST_OK)
        return false;
    size[0] = header.width;
    size[1] = header.height;
    return true;
}
