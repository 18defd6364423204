#include "workloads/trainer.h"

enum status trainer_init(struct trainer *trainer, struct train_job *job, struct engine *engine,
                         json_t *record, struct progress *progress, struct error *error)
{
    *trainer = (struct trainer){engine->device, engine->plans[PLAN_TRAINING]};
    return supply_start(&trainer->supply, &job->base, trainer->plan,
                        feed_epochs(&job->base.feed, job->base.batch), job->counts_epochs, record,
                        progress, error);
}

void trainer_release(struct trainer *trainer)
{
    supply_release(&trainer->supply);
    *trainer = (struct trainer){0};
}

enum status trainer_step(struct trainer *trainer, struct error *error)
{
    TRY(supply_next(&trainer->supply, error));
    plan_run(trainer->plan);
    trainer->steps++;
    return device_copy_now(trainer->device, &trainer->loss, plan_address(trainer->plan, "loss"),
                           sizeof trainer->loss, error);
}
