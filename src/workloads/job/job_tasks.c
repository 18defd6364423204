/* What detection, generation and play add to a job. */
#include "workloads/job/job.h"

#include "data/game.h"

bool job_reads_no_data(const struct job *job)
{
    return job->model->task == TASK_PLAY || (job->model->task == TASK_GENERATE && !job->trains);
}

enum status job_request_own_task(struct job *job, struct dataset_request *request,
                                 const struct feed_config **feed, json_t *record,
                                 struct error *error)
{
    static const struct feed_config no_data = NO_DATA_CONFIG;
    const struct model *model = job->model;
    const int stored_channels = job_stored_size(job, model->sized_by.channels);
    if (job_reads_no_data(job)) {
        warn_unused(record, strcmp((*feed)->name, no_data.name) != 0, "data",
                    model->task == TASK_PLAY ? "the agent plays a built-in game"
                                             : "a generator starts from noise");
        *feed = &no_data;
    }
    if (model->task == TASK_DETECT && feed_scratch_folder(*feed))
        return FAIL(error, ST_INVALID, "--%s keeps no boxes, which %s needs",
                    (*feed)->shards > 0 ? "shards" : "look-alike", model->name);
    if (model->task == TASK_DETECT)
        request->size = (struct image_size){model->channels, canvas_height(request->size.height),
                                            canvas_width(request->size.height)};
    if (stored_channels == 1)
        request->size.channels = 1;
    if (model->task != TASK_GENERATE)
        request->sequences.task = model->task;
    return ST_OK;
}

static void settle_play(struct job *job, json_t *record)
{
    warn_unused(record, job->config->image_size != UNSET, "image-size", "the game has one size");
    record_set_config(record, "data", json_string("the built-in game"));
    record_set_config(record, "image_size", json_integer(GAME_SIDE));
    if (!job->trains)
        return;
    job->moves = job->settings.rollout;
    record_set_config(record, "updates", json_string("batched"));
    record_set_config(record, "rollout", json_integer(job->settings.rollout));
    record_set_config(record, "entropy_weight", json_real(job->settings.entropy_weight));
}

enum status job_settle_own_task(struct job *job, json_t *record, struct error *error)
{
    static const char *const samples[] = {[TASK_DETECT] = "an image, with all its objects",
                                          [TASK_GENERATE] = "a real image that the critic sees",
                                          [TASK_PLAY] = "one move in one game"};
    const struct model *model = job->model;
    const bool only_draws = model->task == TASK_GENERATE && !job->trains;
    record_set(record, "sample",
               json_string(only_draws ? "a generated image" : samples[model->task]));
    if (model->task == TASK_PLAY) {
        settle_play(job, record);
        return ST_OK;
    }
    if (job->trains && model->task == TASK_GENERATE)
        record_set_config(record, "critic_steps", json_integer(CRITIC_STEPS));
    const struct feed_shape shape = {job->config->image_size,
                                     model->image_size,
                                     model->any_channels ? 0 : model->channels,
                                     job->device.settings.threads,
                                     job->trains,
                                     model->task == TASK_DETECT ? FIT_ON_CANVAS : FIT_TO_IMITATE};
    TRY(feed_settle(&job->feed, shape, record, error));
    const struct transform *input = &job->feed.testing;
    job->settings.image = (struct model_image){input->channels, input->height, input->width};
    job->settings.most_objects = job->feed.dataset->most_objects;
    return ST_OK;
}
