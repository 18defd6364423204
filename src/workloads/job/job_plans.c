/* A job's graphs: one of each kind that it needs, for each bucket of its data. */
#include "workloads/job/job.h"

#include "engine/freeze.h"
#include "nn/stepping.h"

int job_bucket_count(const struct job *job)
{
    const struct sequences *sequences = job->feed.dataset->sequences;
    return sequences ? sequences->bucket_count : 1;
}

struct plan *job_plan(const struct job *job, const struct engine *engine, enum plan_kind kind,
                      int bucket)
{
    const int kinds_before = __builtin_popcount(job->plan_kinds & ((1U << kind) - 1));
    return engine->plans[kinds_before * job_bucket_count(job) + bucket];
}

struct plan *job_timed_plan(const struct job *job, const struct engine *engine, int bucket)
{
    return job_plan(job, engine, job->trains ? PLAN_TRAINING : PLAN_SCORING, bucket);
}

struct side_plan job_side_plan(const struct job *job, const struct engine *engine)
{
    if (job->plan_kinds & 1U << PLAN_CLOSING)
        return (struct side_plan){job_plan(job, engine, PLAN_CLOSING, 0), 1};
    if (job->trains && job->model->task == TASK_PLAY)
        return (struct side_plan){job_plan(job, engine, PLAN_SCORING, 0), (double)job->moves + 1};
    return (struct side_plan){0};
}

struct batch_flops job_batch_flops(const struct job *job, const struct engine *engine, int bucket)
{
    const struct graph *timed = &job_timed_plan(job, engine, bucket)->graph;
    const struct side_plan side = job_side_plan(job, engine);
    double flops[] = {[PASS_FORWARD] = 0, [PASS_BACKWARD] = 0};
    for (enum pass pass = PASS_FORWARD; pass <= PASS_BACKWARD; pass++) {
        flops[pass] = graph_flops(timed, pass);
        if (side.plan)
            flops[pass] += side.runs / (double)job->batches * graph_flops(&side.plan->graph, pass);
    }
    return (struct batch_flops){flops[PASS_FORWARD], flops[PASS_FORWARD] + flops[PASS_BACKWARD]};
}

double job_padded_tokens(const struct job *job, int bucket)
{
    const struct sequences *sequences = job->feed.dataset->sequences;
    if (!sequences)
        return 0;
    const struct bucket_shape shape = sequences->buckets[bucket];
    return (double)job->batch *
           (shape.length + (sequences->task == TASK_TRANSLATE ? shape.target_length : 0));
}

double job_runs_in_step(const struct job *job, const struct plan *plan, const struct node *node)
{
    const struct side_plan side = job_side_plan(job, plan->engine);
    if (plan == side.plan)
        return side.runs;
    return (double)job->batches / (double)(node->pass == PASS_UPDATE ? job_summed_batches(job) : 1);
}

int64_t job_step_samples(const struct job *job)
{
    return job->batch * job->moves * job->batches;
}

int64_t job_summed_batches(const struct job *job)
{
    return job->model->task == TASK_GENERATE ? 1 : job->batches;
}

unsigned job_testing_kinds(const struct job *job)
{
    const unsigned decoding = 1U << PLAN_ENCODING | 1U << PLAN_DECODING;
    return 1U << PLAN_SCORING | (job->model->task == TASK_TRANSLATE ? decoding : 0);
}

int64_t job_translation_limit(const struct job *job, int64_t source_length)
{
    enum { SLACK = 10 };
    return MIN(source_length * 3 / 2 + SLACK, job->settings.positions);
}

struct planning {
    const struct job *job;
    struct graph *graph;
    int64_t batch;
    struct bucket_shape shape;
    int class_multiple;
    struct sequence_inputs in;
};

static tensor image_logits(const struct planning *p)
{
    const struct transform *input = &p->job->feed.testing;
    tensor images = graph_input(p->graph, "input",
                                SHAPE(input->to_floats ? DT_F32 : DT_U8, p->batch, input->channels,
                                      input->height, input->width));
    if (!input->to_floats) {
        scope_push(images, "input");
        images = standardize(images, &p->job->feed.dataset->standard);
        scope_pop(images);
    }
    return p->job->model->forward(images, &p->job->settings);
}

static tensor add_forward(struct planning *p, struct stepping *stepping)
{
    const struct model *model = p->job->model;
    if (model->whole)
        return model->whole(p->graph, p->batch, FOR_INFERENCE, &p->job->settings);
    if (model->task == TASK_IMAGES)
        return image_logits(p);
    p->in = add_sequence_inputs(p->graph, model->task, p->batch, p->shape.length,
                                stepping ? 1 : p->shape.target_length);
    p->in.stepping = stepping;
    return model->over_sequences(&p->in, &p->job->settings);
}

static tensor add_loss(const struct planning *p, tensor logits)
{
    const enum task task = p->job->model->task;
    const int attributes = p->job->feed.dataset->attributes;
    const int64_t columns = task > TASK_CLASSIFY ? p->shape.target_length : attributes;
    const tensor target = graph_input(
        p->graph, "target", columns ? SHAPE(DT_I64, p->batch, columns) : SHAPE(DT_I64, p->batch));
    if (task == TASK_TRANSCRIBE)
        return ctc_loss(logits, p->in.output_lengths, target,
                        graph_input(p->graph, "target_lengths", SHAPE(DT_I64, p->batch)));
    if (attributes)
        return binary_cross_entropy(logits, target);
    /* Only logits for every token outweigh the copy of the weights that padding takes. */
    const double smoothing = p->job->settings.label_smoothing;
    return task > TASK_CLASSIFY && p->class_multiple
               ? padded_cross_entropy(logits, target, smoothing, p->class_multiple)
               : cross_entropy(logits, target, smoothing);
}

static tensor add_forward_and_loss(struct planning *p, enum purpose purpose)
{
    if (p->job->model->whole)
        return p->job->model->whole(p->graph, p->batch, purpose, &p->job->settings);
    const tensor logits = add_forward(p, NULL);
    scope_push(logits, "loss");
    const tensor loss = add_loss(p, logits);
    scope_pop(logits);
    return loss;
}

static void add_training(struct planning *p, struct plan *plan)
{
    const tensor loss = add_forward_and_loss(p, plan->closes_step ? FOR_CLOSING : FOR_TRAINING);
    graph_output(loss, "loss");
    plan_fuse(plan);
    struct recipe recipe = p->job->recipe;
    recipe.scales_loss = plan->engine->activations == DT_F16;
    if (p->job->model->task == TASK_GENERATE) {
        recipe.only = plan->closes_step ? "generator." : "critic.";
        recipe.is_inner = !plan->closes_step;
    }
    add_training_step(loss, &recipe, p->job->schedule_steps);
    for (int i = 0; p->job->model->task == TASK_PLAY && i < REMEMBERED_LAYERS; i++)
        graph_make_input(p->graph, remembered_names[i]);
}

static void add_decoding(struct planning *p, struct plan *plan, bool is_start)
{
    struct stepping stepping = {is_start, job_translation_limit(p->job, p->shape.length)};
    stepping.step = graph_input(p->graph, "step", SHAPE(DT_I64, p->batch, 1));
    stepping.seen = graph_input(p->graph, "seen", SHAPE(DT_I64, p->batch));
    const tensor logits = add_forward(p, &stepping);
    plan->borrows_inputs = !is_start;
    if (!is_start)
        graph_output(logits, "output");
}

static enum status add_plan(const struct job *job, int64_t batch, enum plan_kind kind, int bucket,
                            struct engine *engine, struct error *error)
{
    const struct sequences *sequences = job->feed.dataset->sequences;
    struct plan *plan = engine_begin_plan(engine, kind == PLAN_TRAINING || kind == PLAN_CLOSING);
    plan->closes_step = kind == PLAN_CLOSING;
    struct planning planning = {job, &plan->graph, batch,
                                sequences ? sequences->buckets[bucket] : (struct bucket_shape){0},
                                engine->backend->class_multiple};
    if (plan->graph.training)
        add_training(&planning, plan);
    else if (kind == PLAN_SCORING)
        graph_output(add_forward(&planning, NULL), "output");
    else
        add_decoding(&planning, plan, kind == PLAN_ENCODING);
    if (!job->trains && kind == PLAN_SCORING)
        plan_freeze(plan);
    return engine_finish_plan(plan, error);
}

enum status job_add_plans(const struct job *job, int64_t batch, struct engine *engine,
                          struct error *error)
{
    for (enum plan_kind kind = 0; kind < PLAN_KINDS; kind++)
        for (int bucket = 0; job->plan_kinds & 1U << kind && bucket < job_bucket_count(job);
             bucket++)
            TRY(add_plan(job, batch, kind, bucket, engine, error));
    for (int64_t smaller = 1; job->varies_batch && smaller < batch; smaller *= 2)
        TRY(add_plan(job, smaller, PLAN_SCORING, 0, engine, error));
    return ST_OK;
}
