/* PNG through libpng. As in Pillow, gamma and transparency are ignored. */
#include "data/images/image.h"

#include <png.h>

struct reader {
    const struct stored_image *stored;
    size_t at;
    struct error *error;
};

static void take_bytes(png_structp png, png_bytep to, size_t count)
{
    struct reader *reader = png_get_io_ptr(png);
    if (count > reader->stored->size - reader->at) {
        error_set(reader->error, ST_INVALID, "the PNG is truncated");
        png_longjmp(png, 1);
    }
    memcpy(to, reader->stored->bytes + reader->at, count);
    reader->at += count;
}

static void give_up(png_structp png, png_const_charp message)
{
    const struct reader *reader = png_get_error_ptr(png);
    error_set(reader->error, ST_INVALID, "the PNG is damaged: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

static const char *kind_of(png_structp png, png_infop header)
{
    const int type = png_get_color_type(png, header);
    return png_get_bit_depth(png, header) == 16 ? "PNG, 16-bit"
           : type == PNG_COLOR_TYPE_PALETTE     ? "PNG, palette"
           : type & PNG_COLOR_MASK_COLOR        ? "PNG"
                                                : "PNG, grey";
}

static void read_pixels(png_structp png, png_infop header, struct image whole)
{
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_filler(png, 0, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, header);
    if (png_get_rowbytes(png, header) != (size_t)whole.width * sizeof *whole.pixels)
        BUG("libpng did not give four bytes for each pixel");
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < whole.height; y++)
            png_read_row(png, (png_bytep)(whole.pixels + y * whole.stride), NULL);
}

static enum status read_image(png_structp png, png_infop header, struct decoding *decoding,
                              struct buffer *buffer, struct image *image, struct error *error)
{
    if (setjmp(png_jmpbuf(png)))
        return ST_INVALID;
    /* Our own limit has the clearer message. Text and profiles could be compression bombs. */
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, header);
    decoding->kind = kind_of(png, header);
    struct box box;
    TRY(decoding_choose(decoding, png_get_image_width(png, header),
                        png_get_image_height(png, header), &box, error));
    if (box.width == 0)
        return ST_OK;
    const struct image whole = image_in(buffer, decoding->width, decoding->height);
    read_pixels(png, header, whole);
    *image = image_part(whole, box);
    return ST_OK;
}

enum status png_decode(const struct stored_image *stored, struct decoding *decoding,
                       struct buffer *buffer, struct image *image, struct error *error)
{
    struct reader reader = {stored, .error = error};
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, give_up, ignore_warning);
    png_infop header = png_create_info_struct(png);
    if (!header)
        BUG("out of memory");
    png_set_read_fn(png, &reader, take_bytes);
    const enum status status = read_image(png, header, decoding, buffer, image, error);
    png_destroy_read_struct(&png, &header, NULL);
    return status;
}

void png_write(struct image image, bool grey, FILE *stream)
{
    const int channels = grey ? 1 : 3;
    uint8_t *bytes = xcalloc((size_t)image.width * (size_t)image.height, (size_t)channels);
    uint8_t *to = bytes;
    for (int y = 0; y < image.height; y++)
        for (int x = 0; x < image.width; x++)
            for (int channel = 0; channel < channels; channel++)
                *to++ = pixel_channel(image.pixels[y * image.stride + x], channel);
    png_image description = {.version = PNG_IMAGE_VERSION,
                             .width = (png_uint_32)image.width,
                             .height = (png_uint_32)image.height,
                             .format = grey ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
    if (!png_image_write_to_stdio(&description, stream, 0, bytes, 0, NULL) && !ferror(stream))
        BUG("libpng: %s", description.message);
    free(bytes);
}
