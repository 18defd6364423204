/* JPEG through libjpeg-turbo, which can leave out the work for what a crop will not use. */
#include "data/images/image.h"

#include <jpeglib.h>

#include <jerror.h>
#include <setjmp.h>

/* Each scan of a progressive file passes over the whole image, and encoders write about ten. */
enum { MAX_SCANS = 500 };

/* Chroma is interpolated from its neighbours, so a crop is exact only this far from its edges. */
enum { CHROMA_REACH = 4 };

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct error *error;
};

static _Noreturn void give_up(j_common_ptr jpeg)
{
    struct reader *reader = (struct reader *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    if (jpeg->err->msg_code == JWRN_JPEG_EOF)
        error_set(reader->error, ST_INVALID, "the JPEG is truncated");
    else if (jpeg->err->msg_code == JERR_IMAGE_TOO_BIG)
        error_set(reader->error, ST_INVALID, "too large: it claims %ux%u pixels, over the limit",
                  reader->jpeg.image_width, reader->jpeg.image_height);
    else
        error_set(reader->error, ST_INVALID, "the JPEG is damaged: %s", message);
    longjmp(reader->escape, 1);
}

/* Like Pillow, bear with every warning but the one after which the rest is made up. */
static void hear_warning(j_common_ptr jpeg, int level)
{
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF)
        give_up(jpeg);
}

static void count_scans(j_common_ptr jpeg)
{
    struct reader *reader = (struct reader *)jpeg;
    if (reader->jpeg.input_scan_number <= MAX_SCANS)
        return;
    error_set(reader->error, ST_INVALID, "the JPEG has over %d scans", MAX_SCANS);
    longjmp(reader->escape, 1);
}

/* Adobe's convention, which Pillow assumes of every file: all four inks are stored inverted. */
static void inks_to_light(struct image image)
{
    for (ptrdiff_t at = 0; at < image.height * image.stride; at++) {
        const uint32_t inks = image.pixels[at], white = inks >> 24;
        uint32_t light[3];
        for (int channel = 0; channel < 3; channel++)
            light[channel] = white - ((255 - pixel_channel(inks, channel)) * white + 127) / 255;
        image.pixels[at] = pixel_of(light[0], light[1], light[2]);
    }
}

static bool ends_properly(const struct stored_image *stored)
{
    return stored->bytes[stored->size - 2] == 0xff && stored->bytes[stored->size - 1] == JPEG_EOI;
}

/* Decodes at least the box, and returns the view of it. */
static struct image read_box(struct jpeg_decompress_struct *jpeg, struct box box, struct box wanted,
                             struct buffer *buffer)
{
    JDIMENSION left = (JDIMENSION)MAX(box.left - CHROMA_REACH, 0);
    JDIMENSION width =
        MIN((JDIMENSION)(box.left + box.width + CHROMA_REACH), jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    if (box.top)
        jpeg_skip_scanlines(jpeg, (JDIMENSION)box.top);
    const struct image rows = image_in(buffer, (int)width, box.height);
    for (int y = 0; y < box.height;) {
        JSAMPROW starts[2 * DCTSIZE];
        const int count = MIN((int)COUNT_OF(starts), box.height - y);
        for (int i = 0; i < count; i++)
            starts[i] = (JSAMPROW)(rows.pixels + (y + i) * rows.stride);
        y += (int)jpeg_read_scanlines(jpeg, starts, (JDIMENSION)count);
    }
    if (jpeg->out_color_space == JCS_CMYK)
        inks_to_light(rows);
    wanted.left -= (int)left;
    wanted.top -= box.top;
    return image_part(rows, wanted);
}

static enum status read_image(struct reader *reader, const struct stored_image *stored,
                              struct decoding *decoding, struct buffer *buffer, struct image *image)
{
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    if (setjmp(reader->escape))
        return ST_INVALID;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, stored->bytes, stored->size);
    jpeg_read_header(jpeg, TRUE);
    decoding->kind = jpeg->num_components == 4   ? "JPEG, CMYK"
                     : jpeg->num_components == 1 ? "JPEG, grey"
                     : jpeg->progressive_mode    ? "JPEG, progressive"
                                                 : "JPEG";
    struct box box;
    TRY(decoding_choose(decoding, jpeg->image_width, jpeg->image_height, &box, reader->error));
    if (box.width == 0)
        return ST_OK;
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(jpeg);
    /* Stopping at the crop's last row would let a truncated file pass with some crops. */
    const struct box whole = {0, 0, decoding->width, decoding->height};
    *image = read_box(jpeg, ends_properly(stored) ? box : whole, box, buffer);
    return ST_OK;
}

enum status jpeg_decode(const struct stored_image *stored, struct decoding *decoding,
                        struct buffer *buffer, struct image *image, struct error *error)
{
    struct reader reader = {.progress.progress_monitor = count_scans, .error = error};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = hear_warning;
    const enum status status = read_image(&reader, stored, decoding, buffer, image);
    jpeg_destroy_decompress(&reader.jpeg);
    return status;
}

void jpeg_write(struct image image, int quality, FILE *stream)
{
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    /* Through memory, since libjpeg ends the process when a write fails. */
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = (JDIMENSION)image.width;
    jpeg.image_height = (JDIMENSION)image.height;
    jpeg.input_components = sizeof *image.pixels;
    jpeg.in_color_space = JCS_EXT_RGBX;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, quality, TRUE);
    jpeg_start_compress(&jpeg, TRUE);
    for (int y = 0; y < image.height; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){(JSAMPROW)(image.pixels + y * image.stride)}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    fwrite(bytes, 1, size, stream);
    free(bytes);
}
