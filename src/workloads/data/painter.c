#include "workloads/data/painter.h"

#include "base/random.h"

static const double TURN = 6.283185307179586;
enum { TINT = 110, JITTER = 30, STRIPES = 36 };

static int *stripes_along(int length, uint64_t subject, uint64_t key)
{
    int *levels = xcalloc((size_t)length, sizeof *levels);
    const double cycles = 1 + 5 * random_unit(subject, 0), phase = random_unit(key, 0);
    for (int at = 0; at < length; at++)
        levels[at] = (int)(STRIPES * sin(TURN * (cycles * at / length + phase)));
    return levels;
}

static uint32_t clipped(int level)
{
    return (uint32_t)MIN(MAX(level, 0), 255);
}

void paint(struct image image, uint64_t subject, uint64_t key, int grain)
{
    int tint[3];
    for (uint64_t channel = 0; channel < 3; channel++)
        tint[channel] =
            128 + (int)(TINT * (random_unit(random_key(subject, "tint"), channel) - 0.5) +
                        JITTER * (random_unit(random_key(key, "tint"), channel) - 0.5));
    int *across =
        stripes_along(image.width, random_key(subject, "across"), random_key(key, "across"));
    int *down = stripes_along(image.height, random_key(subject, "down"), random_key(key, "down"));
    for (int64_t y = 0; y < image.height; y++) {
        for (int64_t x = 0; x < image.width; x++) {
            /* Photographs have more energy in coarse detail than in fine. */
            const int fine = (uint8_t)random_bits(key, (uint64_t)(y * image.width + x)) - 128;
            const int coarse =
                (uint8_t)random_bits(~key, (uint64_t)(y / 3 * image.width + x / 3)) - 128;
            const int level = across[x] + down[y] + (fine + 2 * coarse) * grain / 256;
            image.pixels[y * image.stride + x] = pixel_of(
                clipped(tint[0] + level), clipped(tint[1] + level), clipped(tint[2] + level));
        }
    }
    free(across);
    free(down);
}
