/* `data dump`: a split as a safetensors file of bytes, in order and with no augmentation. */
#include "data/row_writer.h"
#include "workloads/data/actions.h"

/* That of the first image that can be read. */
static enum status find_size(const struct loading *loading, struct transform *transform,
                             struct error *error)
{
    const struct dataset *dataset = loading->dataset;
    struct reading reading = {0};
    struct buffer pixels = {0};
    for (int64_t i = 0; i < loading->samples && !transform->height; i++) {
        struct sample sample;
        struct image image;
        if (dataset->format->read(dataset, loading->split, i, &reading, &sample, error) == ST_OK &&
            image_decode(&sample.image, &(struct decoding){0}, &pixels, &image, error) == ST_OK) {
            transform->height = image.height;
            transform->width = image.width;
        }
    }
    buffer_release(&reading.buffer);
    buffer_release(&pixels);
    if (transform->height)
        return ST_OK;
    error->status = ST_INVALID;
    dataset_blame(dataset, loading->split, loading->samples - 1, error);
    return error_prefix(error, "no image can be read");
}

static enum status write_batch(const struct loading *loading, const struct batch *batch,
                               uint8_t *planes, struct row_writer *writer, struct error *error)
{
    const size_t bytes = transform_bytes(&loading->transform);
    const size_t channels = (size_t)loading->transform.channels, area = bytes / channels;
    for (int64_t slot = 0; slot < loading->batch; slot++) {
        const uint8_t *pixels = (const uint8_t *)batch->input + (size_t)slot * bytes;
        if (!batch->is_real[slot])
            continue;
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t at = 0; at < area; at++)
                planes[channel * area + at] = pixels[at * channels + channel];
        TRY(row_writer_add(writer, planes,
                           batch->targets + slot * MAX(loading->dataset->attributes, 1), error));
    }
    return ST_OK;
}

static enum status write_rows(struct data_job *job, const struct loading *loading,
                              struct row_writer *writer, struct error *error)
{
    struct loader loader;
    uint8_t *planes = xcalloc(transform_bytes(&loading->transform), 1);
    enum status status = loader_start(&loader, loading, &job->feed.unreadable, error);
    for (int64_t first = 0; first < loading->samples && status == ST_OK; first += loading->batch) {
        const struct batch *batch;
        job->progress->report(job->progress, "writing", (double)first / (double)loading->samples,
                              "");
        status = loader_next(&loader, &batch, error);
        if (status == ST_OK)
            status = write_batch(loading, batch, planes, writer, error);
    }
    loader_release(&loader);
    free(planes);
    if (status == ST_OK && writer->count == 0)
        return FAIL(error, ST_INVALID, "no image can be read: %s",
                    string_of(json_array_get(job->feed.unreadable.first, 0)));
    return status;
}

/* What the tensors alone would lose. */
static json_t *describe_dump(const struct dataset *dataset, enum split split)
{
    json_t *metadata = json_object();
    if (dataset->names_splits)
        record_set(metadata, "split", json_string(split_names[split]));
    if (dataset->is_unlabelled)
        record_set(metadata, "labels", json_string("none"));
    if (dataset->size.channels == 1) {
        record_set(metadata, "mean", json_sprintf("%.17g", dataset->standard.mean[0]));
        record_set(metadata, "deviation", json_sprintf("%.17g", dataset->standard.deviation[0]));
    }
    return metadata;
}

enum status data_dump(struct data_job *job, struct error *error)
{
    enum { BATCH_BYTES = 1 << 20 };
    const struct data_config *config = job->config;
    const struct dataset *dataset = job->feed.dataset;
    const int side = (int)MAX(config->image_size, 0);
    struct loading loading = feed_pass(&job->feed, job->split, 1);
    struct transform *transform = &loading.transform;
    loading.samples =
        config->limit == UNSET ? loading.samples : MIN(loading.samples, config->limit);
    *transform = (struct transform){AUGMENT_NONE, dataset->size.channels, side, side, side};
    TRY(find_size(&loading, transform, error));
    loading.batch = divide_up(BATCH_BYTES, (int64_t)transform_bytes(transform));

    struct row_writer writer = {
        "input",
        SHAPE(DT_U8, loading.samples, transform->channels, transform->height, transform->width),
        dataset->attributes ? SHAPE(DT_I64, loading.samples, dataset->attributes)
                            : SHAPE(DT_I64, loading.samples)};
    TRY(row_writer_open(&writer, config->to, error));
    writer.metadata = describe_dump(dataset, job->split);
    const enum status status =
        row_writer_finish(&writer, write_rows(job, &loading, &writer, error), error);
    json_decref(writer.metadata);
    feed_record_unreadable(&job->feed, job->record);
    TRY(status);
    record_count(job->record, "samples", (double)writer.count, "1");
    record_count(job->record, "file_bytes",
                 (double)writer.rows_at + (double)writer.count * (double)transform_bytes(transform),
                 "B");
    record_classes(dataset, job->record);
    return ST_OK;
}
