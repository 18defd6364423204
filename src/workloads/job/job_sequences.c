/* What a job settles for text and speech: the sizes of its tables, and what its data must fit. */
#include "workloads/job/job.h"

#include <inttypes.h>

int job_stored_size(const struct job *job, const char *weight)
{
    const struct stored_tensor *stored =
        job->config->weights && weight ? checkpoint_find(&job->checkpoint, weight) : NULL;
    return stored && stored->shape.rank > 0 && stored->shape.dim[0] <= INT32_MAX
               ? (int)stored->shape.dim[0]
               : 0;
}

static void take_stored_size(const struct job *job, const char *weight, int least, int *size)
{
    const int stored = job_stored_size(job, weight);
    *size = stored >= least ? stored : *size;
}

enum status job_request_sequences(struct job *job, struct sequence_request *request,
                                  struct error *error)
{
    const struct job_config *config = job->config;
    const struct model *model = job->model;
    struct model_settings *settings = &job->settings;
    take_stored_size(job, model->sized_by.vocabulary, FIRST_WORD + 1, &settings->vocabulary);
    take_stored_size(job, model->sized_by.positions, model->unused_positions + 1,
                     &settings->positions);
    if (settings->token_types)
        take_stored_size(job, model->sized_by.token_types, 1, &settings->token_types);

    const int longest = settings->positions - model->unused_positions;
    if (config->sequence > longest)
        return FAIL(error, ST_INVALID, "--seq %" PRId64 ": %s takes at most %d %s",
                    config->sequence, model->name, longest,
                    model->task == TASK_TRANSCRIBE ? "frames" : "tokens");
    const char *words = text_at(job->checkpoint.file.metadata, "words");
    *request = (struct sequence_request){
        model->task,      model->name,          (int)config->sequence, MIN(model->length, longest),
        longest,          settings->vocabulary, settings->padding,     *words ? words : NULL,
        config->languages};
    return ST_OK;
}

static enum status settle_vocabulary(struct job *job, json_t *record, struct error *error)
{
    const struct sequences *data = job->feed.dataset->sequences;
    const char *weights = job->config->weights,
               *languages = text_at(job->checkpoint.file.metadata, "languages");
    if (weights && data->words && data->vocabulary != job->settings.vocabulary)
        return FAIL(error, ST_INVALID, "%s has %d tokens, but the vocabulary of %s has %d", weights,
                    job->settings.vocabulary, job->config->feed.name, data->vocabulary);
    if (weights && data->words && !*text_at(job->checkpoint.file.metadata, "words"))
        record_warn(
            record,
            "%s lists no words, so its tokens are taken to be those of this training split.",
            weights);
    if (data->languages && *languages && strcmp(data->languages, languages) != 0)
        record_warn(record, "%s was trained on %s, and this is %s. See --translate.", weights,
                    languages, data->languages);
    if (weights && data->is_bytes && job->settings.vocabulary > UINT8_MAX + 1)
        record_warn(record, "Text is fed as bytes. If the weights were trained behind a tokeniser, "
                            "give its tokens in a safetensors file.");
    job->settings.vocabulary = data->vocabulary;
    return ST_OK;
}

enum status job_settle_sequences(struct job *job, json_t *record, struct error *error)
{
    const struct sequences *data = job->feed.dataset->sequences;
    const struct bucket_shape longest = data->buckets[data->bucket_count - 1];
    TRY(settle_vocabulary(job, record, error));
    feed_settle_sequences(&job->feed, job->device.settings.threads, record);
    record_set_config(record, "seq", json_integer(longest.length));
    if (data->task != TASK_TRANSCRIBE)
        record_set_config(record, "vocabulary", json_integer(data->vocabulary));
    if (data->languages)
        record_set_config(record, "translate", json_text(data->languages));
    warn_unused(record, job->config->languages && !data->languages, "translate",
                "the data names no languages");
    if (data->is_bytes)
        record_set(record, "token", json_string("byte"));
    json_t *lengths = json_array();
    for (int i = 0; i < data->bucket_count; i++)
        json_array_append_new(lengths, json_integer(data->buckets[i].length));
    record_set(record, "length_buckets", lengths);
    return ST_OK;
}

json_t *job_checkpoint_notes(const struct job *job)
{
    const struct sequences *data = job->feed.dataset->sequences;
    const json_t *loaded = job->checkpoint.file.metadata;
    json_t *notes = json_object();
    if (job->model->task != TASK_TRANSLATE)
        return notes;
    const char *words = data->words ? data->words : text_at(loaded, "words");
    const char *languages = data->languages ? data->languages : text_at(loaded, "languages");
    if (*words)
        record_set(notes, "words", json_string(words));
    if (*languages)
        record_set(notes, "languages", json_text(languages));
    return notes;
}
