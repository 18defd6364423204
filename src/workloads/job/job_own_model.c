/* A job for a model of the user's own, of which trainmark knows only the file and the function. */
#include "workloads/job/job.h"

#include <zlib.h>

static const struct recipe own_recipe = {OPTIMIZER_SGD, 1e-3, 0.9};
static const struct model own_model = {"the model", .version = 1, .batch = 16,
                                       .recipe = &own_recipe};

enum status job_find_model(struct job *job, struct error *error)
{
    const char *name = job->config->model;
    job->is_users_own = strstr(name, ".py:") || ends_with(name, ".py");
    job->model = &own_model;
    return job->is_users_own ? ST_OK : model_find(name, &job->model, error);
}

/* Runs of a file that was edited between them are not repeats of one case. */
static enum status record_file(const char *model, const char *colon, json_t *record,
                               struct error *error)
{
    char *path = xformat("%.*s", (int)(colon - model), model);
    struct mapped_file file;
    const enum status status = mapped_file_open(&file, path, error);
    if (status == ST_OK) {
        record_set_config(record, "model", json_text(model + (basename(path) - path)));
        record_set_config(record, "model_fingerprint",
                          json_sprintf("%08lx", crc32_z(0, file.bytes, file.size)));
        mapped_file_release(&file);
    }
    free(path);
    return status == ST_OK ? ST_OK : (error->status = ST_INVALID);
}

enum status job_open_own_model(struct job *job, json_t *record, struct error *error)
{
    static const struct feed_config no_data = NO_DATA_CONFIG;
    const struct job_config *config = job->config;
    const char *colon = strrchr(config->model, ':');
    if (ends_with(config->model, ".py") || !colon[1])
        return FAIL(error, ST_INVALID, "%s names no function. Write it as in model.py:build",
                    config->model);
    TRY(record_file(config->model, colon, record, error));
    if (config->framework != FRAMEWORK_PYTORCH && config->framework != FRAMEWORK_HOROVOD)
        return FAIL(error, ST_INVALID, "%s needs --framework pytorch or horovod", config->model);
    if (config->weights || strcmp(config->feed.name, no_data.name) != 0)
        return FAIL(error, ST_INVALID, "--%s: %s supplies its own weights and batch",
                    config->weights ? "weights" : "data", config->model);
    const struct {
        const char *name;
        int64_t value;
    } passed_on[] = {{"image_size", config->image_size},
                     {"seq", config->sequence},
                     {"classes", config->classes}};
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        if (passed_on[i].value != UNSET)
            record_set_config(record, passed_on[i].name, json_integer(passed_on[i].value));
    const struct feed_request request = {{.size = {1, 1, 1}}, UNSET, SPLIT_TRAIN};
    return feed_open(&job->feed, &no_data, request, record, NULL, error);
}
