#pragma once

#include "data/images/image.h"

/* Fills the image with the tint and stripes of `subject`, shifted and speckled by `key`. `grain`
 * is the speckles' strength, from 0 to 128, and decides how well the image compresses. */
void paint(struct image, uint64_t subject, uint64_t key, int grain);
