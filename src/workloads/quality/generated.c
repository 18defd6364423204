#include "workloads/quality/generated.h"

#include "base/random.h"
#include "base/statistics.h"

enum { COLUMNS = 8, ROWS = 4, GAP = 2, JPEG_QUALITY = 90 };

enum status send_noise(const struct job *job, const struct plan *plan, int64_t batch,
                       struct error *error)
{
    const int64_t count = job->batch * NOISE_SIZE;
    float *noise = xcalloc((size_t)count, sizeof *noise);
    random_fill_normal(noise, random_key(job->feed.shard.seed, "noise"), batch * count, count, 1);
    const enum status status = device_copy_now(plan->engine->device, plan_address(plan, "noise"),
                                               noise, (size_t)count * sizeof *noise, error);
    free(noise);
    return status;
}

static uint32_t byte_of(float value)
{
    return (uint32_t)lrintf(fminf(fmaxf(127.5F * (value + 1), 0), 255));
}

static void paste(struct image grid, int number, const float *pixels, const struct shape *shape)
{
    const int64_t channels = shape->dim[1], side = shape->dim[2], next = channels >= 3;
    uint32_t *to = grid.pixels + number / COLUMNS * (side + GAP) * grid.stride +
                   number % COLUMNS * (side + GAP);
    for (int64_t y = 0; y < side; y++)
        for (int64_t x = 0; x < side; x++, pixels += channels)
            to[y * grid.stride + x] =
                pixel_of(byte_of(pixels[0]), byte_of(pixels[next]), byte_of(pixels[2 * next]));
}

static enum status draw_grid(const struct job *job, const struct plan *plan, struct image grid,
                             float *images, struct error *error)
{
    const struct shape *shape = plan_shape(plan, "output");
    for (int number = 0; number < COLUMNS * ROWS; number++) {
        if (number % job->batch == 0) {
            TRY(send_noise(job, plan, number / job->batch, error));
            plan_run(plan);
            TRY(device_copy_now(plan->engine->device, images, plan_address(plan, "output"),
                                shape_bytes(shape), error));
            if (!all_finite(images, (size_t)shape_elements(shape)))
                return FAIL(error, ST_WRONG_RESULT, "the generator's images are not finite");
        }
        paste(grid, number, images + number % job->batch * (shape_elements(shape) / job->batch),
              shape);
    }
    return ST_OK;
}

static json_t *encode(struct image image)
{
    char *bytes;
    size_t size;
    FILE *stream = open_memstream(&bytes, &size);
    if (!stream)
        BUG("out of memory");
    jpeg_write(image, JPEG_QUALITY, stream);
    fclose(stream);
    char *text = text_base64(bytes, size);
    json_t *encoded = json_string(text);
    free(text);
    free(bytes);
    return encoded;
}

enum status record_generated(const struct job *job, const struct engine *engine, json_t *record,
                             struct error *error)
{
    const struct plan *plan = job_plan(job, engine, PLAN_SCORING, 0);
    const int pitch = job->settings.image.height + GAP;
    struct buffer pixels = {0};
    const struct image grid = image_in(&pixels, COLUMNS * pitch - GAP, ROWS * pitch - GAP);
    float *images = xcalloc(shape_bytes(plan_shape(plan, "output")), 1);
    memset(grid.pixels, UINT8_MAX, (size_t)(grid.height * grid.stride) * sizeof *grid.pixels);
    const enum status status = draw_grid(job, plan, grid, images, error);
    if (status == ST_OK)
        record_set(record, "generated",
                   json_pack("{s:i, s:o}", "count", COLUMNS * ROWS, "jpeg", encode(grid)));
    free(images);
    buffer_release(&pixels);
    return status;
}
