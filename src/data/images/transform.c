#include "data/images/transform.h"

#include "base/random.h"

const char *const augmentation_names[] = {"none", "flip", "pad-crop", "resized-crop", NULL};

/* The defaults of torchvision's RandomResizedCrop, and the padding of He et al. for CIFAR. */
static const double LEAST_AREA = 0.08, WIDEST_RATIO = 4.0 / 3;
enum { CROP_ATTEMPTS = 10, PADDING = 4 };

enum { WRITE_LEAD = 512 };

/* Indices into a sample's random numbers. */
enum { DRAW_FLIP, DRAW_LEFT, DRAW_TOP, DRAW_SHAPES };

void transform_standardize(struct transform *transform, const struct standardize_attrs *attrs)
{
    transform->to_floats = true;
    for (int channel = 0; channel < 3; channel++) {
        transform->means[channel] = ldexpf((float)attrs->mean[channel], 8 * channel);
        transform->scales[channel] = ldexpf(standardize_scale(attrs, channel), -8 * channel);
    }
}

size_t transform_bytes(const struct transform *transform)
{
    return (size_t)transform->height * (size_t)transform->width * (size_t)transform->channels *
           (transform->to_floats ? sizeof(float) : 1);
}

static int draw_up_to(uint64_t key, int draw, int largest)
{
    return (int)(random_bits(key, (uint64_t)draw) % (uint64_t)(largest + 1));
}

struct box transform_source(const struct transform *transform, uint64_t key, int width, int height)
{
    if (transform->augmentation != AUGMENT_RESIZED_CROP)
        return (struct box){0, 0, width, height};
    for (uint64_t draw = DRAW_SHAPES; draw < DRAW_SHAPES + 2 * CROP_ATTEMPTS; draw += 2) {
        const double share = LEAST_AREA + (1 - LEAST_AREA) * random_unit(key, draw);
        const double ratio = pow(WIDEST_RATIO, 2 * random_unit(key, draw + 1) - 1);
        const int across = (int)lrint(sqrt(share * width * height * ratio));
        const int down = (int)lrint(sqrt(share * width * height / ratio));
        if (across > 0 && across <= width && down > 0 && down <= height)
            return (struct box){draw_up_to(key, DRAW_LEFT, width - across),
                                draw_up_to(key, DRAW_TOP, height - down), across, down};
    }
    const int across = MIN(width, (int)lrint(height * WIDEST_RATIO));
    const int down = MIN(height, (int)lrint(width * WIDEST_RATIO));
    return (struct box){(width - across) / 2, (height - down) / 2, across, down};
}

struct choice_of_source {
    const struct transform *transform;
    uint64_t key;
};

static struct box choose_source(void *context, int width, int height)
{
    const struct choice_of_source *choice = context;
    return transform_source(choice->transform, choice->key, width, height);
}

enum status transform_decode(const struct transform *transform, uint64_t key,
                             const struct stored_image *stored, struct buffer *buffer,
                             struct image *part, struct error *error)
{
    struct choice_of_source choice = {transform, key};
    struct decoding decoding = {choose_source, &choice};
    TRY(image_decode(stored, &decoding, buffer, part, error));
    if (transform->shorter_side == 0 && transform->canvas_side == 0 &&
        (decoding.width != transform->width || decoding.height != transform->height))
        return FAIL(error, ST_UNSUPPORTED,
                    "it is %dx%d, but earlier images are %dx%d. Mixed sizes need --image-size",
                    decoding.width, decoding.height, transform->width, transform->height);
    return ST_OK;
}

/* The longer side is rounded down and the offset to even, as Resize and CenterCrop round them. */
static struct image fit(const struct transform *transform, struct image image,
                        struct resizer *resizer)
{
    if (transform->shorter_side == 0)
        return image;
    const int shorter = MIN(image.width, image.height);
    const int64_t width = (int64_t)transform->shorter_side * image.width / shorter;
    const int64_t height = (int64_t)transform->shorter_side * image.height / shorter;
    const struct box centre = {(int)lrint((double)(width - transform->width) / 2),
                               (int)lrint((double)(height - transform->height) / 2),
                               transform->width, transform->height};
    return resize(resizer, image, width, height, centre);
}

typedef int32_t ints __attribute__((vector_size(16)));
typedef float floats __attribute__((vector_size(16), aligned(4)));

static void write_colours(const struct transform *transform, const uint32_t *from, ptrdiff_t step,
                          int count, float *to)
{
    const floats means = *(const floats *)transform->means,
                 scales = *(const floats *)transform->scales;
    for (int i = 0; i < count; i++, from += step, to += 3) {
        const ints channels = (int32_t)*from & (ints){0xff, 0xff00, 0xff0000};
        const floats values = (__builtin_convertvector(channels, floats) - means) * scales;
        /* A batch is far larger than the caches. The next pixel overwrites the fourth float. */
        __builtin_prefetch(to + WRITE_LEAD, 1);
        if (i + 1 < count)
            *(floats *)to = values;
        else
            memcpy(to, &(float[]){values[0], values[1], values[2]}, 3 * sizeof *to);
    }
}

/* `count` pixels, `step` apart. Returns the end of what it wrote. */
static char *write_run(const struct transform *transform, const uint32_t *from, ptrdiff_t step,
                       int count, char *to)
{
    if (transform->to_floats && transform->channels == 3) {
        write_colours(transform, from, step, count, (float *)to);
    } else if (transform->to_floats) {
        for (ptrdiff_t i = 0; i < count; i++)
            ((float *)to)[i] = ((float)pixel_channel(from[i * step], 0) - transform->means[0]) *
                               transform->scales[0];
    } else if (transform->channels == 3) {
        for (ptrdiff_t i = 0; i < count; i++)
            memcpy(to + 3 * i, from + i * step, 3);
    } else {
        for (ptrdiff_t i = 0; i < count; i++)
            to[i] = (char)pixel_channel(from[i * step], 0);
    }
    return to + (size_t)(count * transform->channels) * (transform->to_floats ? sizeof(float) : 1);
}

/* Pixel (x, y) of the result is (x + left, y + top) of the image, or black outside it. */
static void write_shifted(const struct transform *transform, struct image image, int left, int top,
                          bool flips, char *to)
{
    static const uint32_t black = 0;
    const int width = image.width, kept = MAX(width - abs(left), 0);
    const int before = MIN(MAX(-left, 0), width);
    for (int y = top; y < top + image.height; y++) {
        if (y < 0 || y >= image.height || kept == 0) {
            to = write_run(transform, &black, 0, width, to);
            continue;
        }
        const int first = flips ? width - 1 - MAX(left, 0) : MAX(left, 0);
        to = write_run(transform, &black, 0, before, to);
        to =
            write_run(transform, image.pixels + y * image.stride + first, flips ? -1 : 1, kept, to);
        to = write_run(transform, &black, 0, width - kept - before, to);
    }
}

struct box transform_filled(const struct transform *transform, int width, int height)
{
    const int across = transform->canvas_side * 4 / 3;
    const double scale = fmin((double)transform->canvas_side / height, (double)across / width);
    return (struct box){0, 0, (int)MAX(lrint(scale * width), 1),
                        (int)MAX(lrint(scale * height), 1)};
}

bool transform_flips(const struct transform *transform, uint64_t key)
{
    return transform->augmentation != AUGMENT_NONE && draw_up_to(key, DRAW_FLIP, 1);
}

static void write_on_canvas(const struct transform *transform, struct image whole, bool flips,
                            struct resizer *resizer, char *result)
{
    const struct box filled = transform_filled(transform, whole.width, whole.height);
    const struct image image = resize(resizer, whole, filled.width, filled.height, filled);
    const size_t row_bytes = transform_bytes(transform) / (size_t)transform->height;
    for (int y = 0; y < transform->height; y++, result += row_bytes) {
        char *end = y >= image.height
                        ? result
                        : write_run(transform,
                                    image.pixels + y * image.stride + (flips ? image.width - 1 : 0),
                                    flips ? -1 : 1, image.width, result);
        memset(end, 0, row_bytes - (size_t)(end - result));
    }
}

void transform_apply(const struct transform *transform, uint64_t key, struct image part,
                     struct resizer *resizer, void *result)
{
    if (transform->canvas_side) {
        write_on_canvas(transform, part, transform_flips(transform, key), resizer, result);
        return;
    }
    const struct box all = {0, 0, transform->width, transform->height};
    const struct image image = transform->augmentation == AUGMENT_RESIZED_CROP
                                   ? resize(resizer, part, all.width, all.height, all)
                                   : fit(transform, part, resizer);
    const int padding = transform->augmentation == AUGMENT_PAD_CROP ? PADDING : 0;
    write_shifted(transform, image, draw_up_to(key, DRAW_LEFT, 2 * padding) - padding,
                  draw_up_to(key, DRAW_TOP, 2 * padding) - padding, transform_flips(transform, key),
                  result);
}
