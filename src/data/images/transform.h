/* From a stored image to a model's input. docs/data.md names each transform's twin in torchvision.
 */
#pragma once

#include "data/images/resize.h"
#include "ops/plain/pointwise.h"

enum augmentation { AUGMENT_NONE, AUGMENT_FLIP, AUGMENT_PAD_CROP, AUGMENT_RESIZED_CROP };
extern const char *const augmentation_names[];

struct transform {
    enum augmentation augmentation;
    int channels, height, width; /* of the result. Grey data is repeated into three channels */
    /* What the shorter side is scaled to before the centre is cut out. With 0 the image is left
     * as it is, and must have the result's size. */
    int shorter_side;
    /* In place of that: the whole image is scaled to fit this height and a third more across, and
     * lies at the top left of a result that is otherwise zeros. */
    int canvas_side;
    bool to_floats;
    float means[4], scales[4]; /* for each channel where it lies in a pixel, without a shift */
};

/* Has the result be floats, in place of bytes. */
void transform_standardize(struct transform *, const struct standardize_attrs *);
size_t transform_bytes(const struct transform *);

/* The part of an image that the result is made from. All that is random follows from `key`. */
struct box transform_source(const struct transform *, uint64_t key, int width, int height);

/* Decodes only that part. */
enum status transform_decode(const struct transform *, uint64_t key, const struct stored_image *,
                             struct buffer *, struct image *part, struct error *);

/* Writes height x width x channels. */
void transform_apply(const struct transform *, uint64_t key, struct image part, struct resizer *,
                     void *result);

/* The part of the canvas that an image of that size fills. */
struct box transform_filled(const struct transform *, int width, int height);
bool transform_flips(const struct transform *, uint64_t key);
