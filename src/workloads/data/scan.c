/* `data scan`: decodes every image file, and says what is there and what cannot be read. */
#include "workloads/data/actions.h"

#include <inttypes.h>

/* Few enough for progress to be reported often, and for the findings to be gathered in order. */
enum { BLOCK = 512 };

struct finding {
    size_t bytes;
    int64_t label;
    int width, height;
    const char *kind;
    char *problem;
    const struct object *objects; /* the dataset's */
    int object_count;
};

struct extremes {
    double least, most, sum;
};

struct tally {
    int64_t samples;
    struct extremes bytes, width, height;
    json_t *kinds, *unreadable;
    uint8_t *has_class;
};

static void widen(struct extremes *extremes, double value)
{
    *extremes = (struct extremes){extremes->sum ? fmin(extremes->least, value) : value,
                                  fmax(extremes->most, value), extremes->sum + value};
}

static struct finding examine(const struct dataset *dataset, enum split split, int64_t index,
                              struct reading *reading, struct buffer *pixels)
{
    struct sample sample = {0};
    struct decoding decoding = {0};
    struct image image;
    struct error error;
    if (dataset->format->read(dataset, split, index, reading, &sample, &error) == ST_OK &&
        image_decode(&sample.image, &decoding, pixels, &image, &error) == ST_OK)
        return (struct finding){sample.image.size, sample.label,       decoding.width,
                                decoding.height,   decoding.kind,      NULL,
                                sample.objects,    sample.object_count};
    dataset_blame(dataset, split, index, &error);
    return (struct finding){.problem = xstrdup(error.text)};
}

static void count_finding(const struct dataset *dataset, struct tally *tally,
                          const struct finding *finding)
{
    if (finding->problem) {
        json_array_append_new(tally->unreadable, json_text(finding->problem));
        free(finding->problem);
        return;
    }
    tally->samples++;
    widen(&tally->bytes, (double)finding->bytes);
    widen(&tally->width, finding->width);
    widen(&tally->height, finding->height);
    json_add(tally->kinds, finding->kind, 1);
    if (!tally->has_class)
        return;
    if (!dataset->most_objects)
        tally->has_class[finding->label] = 1;
    for (int i = 0; i < finding->object_count; i++)
        tally->has_class[finding->objects[i].label] = 1;
}

static void scan_files(const struct data_job *job, enum split split, int64_t count,
                       struct tally *tally)
{
    struct finding findings[BLOCK];
#pragma omp parallel
    {
        struct reading reading = {0};
        struct buffer pixels = {0};
        for (int64_t first = 0; first < count; first += BLOCK) {
            const int64_t length = MIN(BLOCK, count - first);
#pragma omp for schedule(dynamic)
            for (int64_t i = 0; i < length; i++)
                findings[i] = examine(job->feed.dataset, split, first + i, &reading, &pixels);
#pragma omp single
            {
                for (int64_t i = 0; i < length; i++)
                    count_finding(job->feed.dataset, tally, &findings[i]);
                job->progress->report(job->progress, "scanning",
                                      (double)(first + length) / (double)count,
                                      format_phrase("%s, %" PRId64 " of %" PRId64,
                                                    split_names[split], first + length, count)
                                          .text);
            }
        }
        buffer_release(&reading.buffer);
        buffer_release(&pixels);
    }
}

/* Any bytes are valid pixels, so there is nothing to read, however large the file. */
static void count_raw(const struct dataset *dataset, int64_t count, struct tally *tally)
{
    const struct image_size size = dataset->size;
    const double bytes = (double)size.channels * size.height * size.width *
                         (dataset->holds_floats ? (double)sizeof(float) : 1);
    const double total = (double)(tally->samples += count);
    tally->bytes = (struct extremes){bytes, bytes, bytes * total};
    tally->width = (struct extremes){size.width, size.width, size.width * total};
    tally->height = (struct extremes){size.height, size.height, size.height * total};
    json_add(tally->kinds, "raw", (double)count);
}

static void record_extremes(json_t *record, const char *name, struct extremes extremes,
                            int64_t samples, const char *unit)
{
    if (samples == 0)
        return;
    record_metric(record, format_phrase("%s_mean", name).text, extremes.sum / (double)samples,
                  unit);
    record_count(record, format_phrase("%s_least", name).text, extremes.least, unit);
    record_count(record, format_phrase("%s_most", name).text, extremes.most, unit);
}

static void record_tally(const struct dataset *dataset, const struct tally *tally, json_t *record)
{
    double present = 0;
    for (int64_t i = 0; tally->has_class && i <= dataset->largest_label; i++)
        present += tally->has_class[i];
    record_count(record, "samples", (double)tally->samples, "1");
    record_classes(dataset, record);
    if (tally->has_class)
        record_count(record, "classes_present", present, "1");
    if (dataset->attributes)
        record_set_config(record, "loss", json_string("multi-label"));
    record_count(record, "unreadable", (double)json_array_size(tally->unreadable), "1");
    record_count(record, "passed_over", (double)dataset->passed_over, "1");
    record_count(record, "image_bytes", tally->bytes.sum, "B");
    if (dataset->container_bytes)
        record_count(record, "file_bytes", (double)dataset->container_bytes, "B");
    record_extremes(record, "image_bytes", tally->bytes, tally->samples, "B");
    record_extremes(record, "width", tally->width, tally->samples, "1");
    record_extremes(record, "height", tally->height, tally->samples, "1");
    record_set(record, "image_formats", tally->kinds);
    record_set(record, "unreadable", tally->unreadable);
}

enum status data_scan(struct data_job *job, struct error *error)
{
    const struct dataset *dataset = job->feed.dataset;
    struct tally tally = {.kinds = json_object(), .unreadable = json_array()};
    if (dataset->holds_files && !dataset->attributes)
        tally.has_class = xcalloc((size_t)dataset->largest_label + 1, 1);
    for (enum split split = 0; split < SPLITS; split++) {
        const int64_t limit = job->config->limit, before = tally.samples;
        const int64_t count =
            limit == UNSET ? dataset->samples[split] : MIN(limit, dataset->samples[split]);
        if (count == 0 || (job->split != SPLITS && job->split != split))
            continue;
        if (dataset->holds_files)
            scan_files(job, split, count, &tally);
        else
            count_raw(dataset, count, &tally);
        record_count(job->record, format_phrase("%s_samples", split_names[split]).text,
                     (double)(tally.samples - before), "1");
    }
    record_tally(dataset, &tally, job->record);
    free(tally.has_class);
    const size_t unreadable = json_array_size(tally.unreadable);
    if (tally.samples == 0 || (unreadable && job->config->feed.strict))
        return FAIL(error, ST_IO, "unreadable images: %zu%s. The first is %s", unreadable,
                    tally.samples ? "" : ", which is all",
                    string_of(json_array_get(tally.unreadable, 0)));
    return ST_OK;
}
