/* Whole graphs: the store, the planner, fusion, streams and checkpoints working together. */
#include "data/checkpoint.h"
#include "deferred_device.h"
#include "engine/freeze.h"
#include "graph/planner.h"
#include "nn/control.h"
#include "nn/nn.h"
#include "support.h"
#include "workloads/train/trainer.h"

TEST(live_buffers_never_overlap_and_little_is_wasted)
{
    enum { COUNT = 60, STEPS = 50 };
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct lifetime buffers[COUNT];
        size_t live[STEPS + 20] = {0}, most_live = 0;
        for (uint64_t i = 0; i < COUNT; i++) {
            const uint64_t bits = random_bits(seed, i);
            const int first = (int)(bits % STEPS);
            buffers[i] = (struct lifetime){1 + (bits >> 8) % 999, first, first + (int)(bits >> 60)};
            for (int at = first; at <= buffers[i].last; at++) {
                live[at] += buffers[i].bytes;
                most_live = MAX(most_live, live[at]);
            }
        }
        const size_t total = place_lifetimes(buffers, COUNT);
        assert_in_range(total, most_live, most_live * 3 / 2);
        for (const struct lifetime *a = buffers; a < buffers + COUNT; a++) {
            assert_true(a->offset + a->bytes <= total);
            for (const struct lifetime *b = buffers; b < a; b++)
                assert_true(a->last < b->first || b->last < a->first ||
                            a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
        }
    }
}

enum { STEPS = 3 };

static size_t train_losses(struct test_job *test, int threads, bool reuse, double repeats_from,
                           float losses[STEPS])
{
    struct device *device = open_device(&cpu_backend, threads);
    struct backend backend = cpu_backend;
    struct engine engine;
    backend.repeats_from = repeats_from;
    engine_init(&engine, &backend);
    engine.reuses_memory = reuse;
    ASSERT_OK(job_add_plans(&test->job.base, test->job.base.batch, &engine, &error));
    const struct plan *plan = engine.plans[0];
    engine_attach(&engine, device);
    ASSERT_OK(engine_start(&engine, 0, 0, &error));
    /* Without tuning, only a wrong kernel is passed over. */
    for (int i = 0; i < engine.choices.count; i++)
        assert_int_equal(engine.choices.all[i]->rejection_count, 0);

    struct trainer trainer;
    ASSERT_OK(trainer_init(&trainer, &test->job, &engine, test->record, &no_progress, &error));
    for (int step = 0; step < STEPS; step++) {
        ASSERT_OK(trainer_step(&trainer, &error));
        losses[step] = trainer.loss;
    }
    const size_t bytes = plan->arena_bytes;
    trainer_release(&trainer);
    engine_release(&engine);
    cpu_backend.close(device);
    return bytes;
}

TEST(reusing_memory_changes_no_bit)
{
    const char *const models_to_try[] = {"model=resnet20", "model=squeezenet1_1",
                                         "model=mobilenet_v2"};
    for (size_t i = 0; i < COUNT_OF(models_to_try); i++) {
        struct test_job test;
        float with[STEPS], without[STEPS];
        test_job_init(&test, models_to_try[i], "batch=3", "image-size=35", "classes=7", NULL);
        const size_t reused = train_losses(&test, 2, true, 0, with);
        assert_true(reused < train_losses(&test, 2, false, 0, without) * 2 / 3);
        assert_memory_equal(with, without, sizeof with);
        assert_true(with[0] != with[STEPS - 1]);
        test_job_release(&test);
    }
}

TEST(recomputing_saves_memory_and_changes_no_bit)
{
    const char *const jobs[][2] = {{"model=resnet20", "image-size=19"},
                                   {"model=gpt2", "size=tiny"}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        struct test_job test;
        float with[STEPS], without[STEPS];
        test_job_init(&test, jobs[i][0], jobs[i][1], "batch=2", NULL);
        const size_t recomputed = train_losses(&test, 2, true, 1, with);
        assert_true(recomputed < train_losses(&test, 2, true, 0, without) * 9 / 10);
        assert_memory_equal(with, without, sizeof with);
        test_job_release(&test);
    }
}

TEST(one_sample_trains_alike_on_many_threads)
{
    const char *const jobs[][2] = {{"model=resnet20", "image-size=32"},
                                   {"model=gpt2", "size=tiny"}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        struct test_job test;
        float many[STEPS], one[STEPS];
        test_job_init(&test, jobs[i][0], jobs[i][1], "batch=1", "lr=0.0001", NULL);
        train_losses(&test, 67, true, 0, many);
        train_losses(&test, 1, true, 0, one);
        for (int step = 0; step < STEPS; step++)
            assert_near(many[step], one[step], 1e-4);
        assert_true(fabsf(one[0] - one[STEPS - 1]) > 1e-3);
        test_job_release(&test);
    }
}

enum { SAMPLES = 5, SIDE = 64, CLASSES = 7 };

static struct memory_use infer_logits(const char *name, size_t cache_bytes, int *nodes,
                                      float logits[SAMPLES * CLASSES])
{
    const struct model *model;
    ASSERT_OK(model_find(name, &model, &error));
    struct model_settings settings = model->defaults;
    settings.classes = CLASSES;
    struct device *device = open_device(&cpu_backend, 2);
    struct engine engine;
    engine_init(&engine, &cpu_backend);
    engine.cache_bytes = cache_bytes;
    struct plan *plan = engine_begin_plan(&engine, false);
    const struct shape images = SHAPE(DT_F32, SAMPLES, 3, SIDE, SIDE);
    graph_output(model->forward(graph_input(&plan->graph, "input", images), &settings), "output");
    plan_freeze(plan);
    ASSERT_OK(engine_finish_plan(plan, &error));
    engine_attach(&engine, device);
    ASSERT_OK(engine_start(&engine, 0, 0, &error));
    ASSERT_OK(plan_freeze_weights(plan, &error));
    random_fill_uniform(plan_address(plan, "input"), 1, 0, shape_elements(&images), -2, 2);
    plan_run(plan);
    memcpy(logits, plan_address(plan, "output"), sizeof *logits * SAMPLES * CLASSES);
    *nodes = plan->graph.node_count;
    const struct memory_use use = engine_memory(&engine);
    engine_release(&engine);
    cpu_backend.close(device);
    return use;
}

/* A group may get other kernels than the whole batch, which round differently. */
TEST(grouping_samples_saves_memory_and_keeps_the_logits)
{
    const char *const names[] = {"resnet20", "squeezenet1_1"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        float whole[SAMPLES * CLASSES], grouped[SAMPLES * CLASSES];
        int few, many;
        const struct memory_use before = infer_logits(names[i], 0, &few, whole),
                                after = infer_logits(names[i], 1700 << 10 >> i, &many, grouped);
        assert_true(many > few);
        assert_true(after.by_role[ROLE_ACTIVATIONS] < before.by_role[ROLE_ACTIVATIONS]);
        float between_samples = 0;
        for (int at = 0; at < CLASSES; at++)
            between_samples = fmaxf(between_samples, fabsf(whole[at] - whole[CLASSES + at]));
        assert_true(between_samples > 0);
        for (int at = 0; at < SAMPLES * CLASSES; at++)
            assert_near(grouped[at], whole[at], 1e-2 * between_samples);
    }
}

static size_t workspace_on(int threads, const char *const flags[2])
{
    struct device *device = open_device(&cpu_backend, threads);
    struct test_job test;
    struct engine engine;
    test_job_init(&test, flags[0], flags[1], NULL);
    engine_init(&engine, &cpu_backend);
    ASSERT_OK(job_add_plans(&test.job.base, test.job.base.batch, &engine, &error));
    engine_attach(&engine, device);
    const size_t bytes = choices_workspace_needed(&engine.choices);
    engine_release(&engine);
    test_job_release(&test);
    cpu_backend.close(device);
    return bytes;
}

/* Large filters have 9 MiB, and large activations far more. GPT-2's positions have 3 MiB. */
TEST(no_thread_has_a_copy_of_a_large_tensor)
{
    const char *const jobs[][2] = {{"model=vgg16", "batch=8"},
                                   {"model=resnet50", "batch=8"},
                                   {"model=bert-base", "batch=8"},
                                   {"model=gpt2", "seq=1024"}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_in_range(workspace_on(64, jobs[i]), 0, workspace_on(2, jobs[i]) + 64 * (4UL << 20));
}

static json_t *losses_on(struct device *device, const char *model, const char *size)
{
    struct test_job test;
    test_job_init(&test, model, size, "batch=2", "classes=5", "steps=3", "lr=0.002", NULL);
    assert_int_equal(test_job_run(&test, device), ST_OK);
    json_t *losses = json_incref(json_at(test.record, "series.loss"));
    test_job_release(&test);
    return losses;
}

/* SqueezeNet has dropout, whose masks must be the same everywhere. */
TEST(every_back_end_takes_the_same_steps)
{
    const char *const jobs[][2] = {{"model=convnet", "image-size=12"},
                                   {"model=squeezenet1_1", "image-size=17"}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const struct backend *backends[] = {&reference_backend, &deferred_backend, &cpu_backend};
        json_t *losses[COUNT_OF(backends)];
        for (size_t b = 0; b < COUNT_OF(backends); b++) {
            struct device *device = open_device(backends[b], 2);
            losses[b] = losses_on(device, jobs[i][0], jobs[i][1]);
            if (backends[b] == &deferred_backend)
                assert_int_equal(deferred_replays(device), STEPS);
            backends[b]->close(device);
        }
        assert_true(json_equal(losses[0], losses[1]));
        for (size_t step = 0; step < STEPS; step++)
            assert_near(json_real_value(json_array_get(losses[2], step)),
                        json_real_value(json_array_get(losses[0], step)), 1e-5);
        for (size_t b = 0; b < COUNT_OF(backends); b++)
            json_decref(losses[b]);
    }
}

struct rig {
    struct device *device;
    struct engine engine;
    struct plan *plan;
    struct graph *graph;
};

static void rig_init(struct rig *rig)
{
    rig->device = open_device(&cpu_backend, 2);
    engine_init(&rig->engine, &cpu_backend);
    rig->plan = engine_begin_plan(&rig->engine, true);
    rig->graph = &rig->plan->graph;
}

static void rig_start(struct rig *rig)
{
    ASSERT_OK(engine_finish_plan(rig->plan, &error));
    engine_attach(&rig->engine, rig->device);
    ASSERT_OK(engine_start(&rig->engine, 0, 0, &error));
}

static void rig_release(struct rig *rig)
{
    engine_release(&rig->engine);
    cpu_backend.close(rig->device);
}

static float *values_of(const struct rig *rig, const char *name)
{
    const struct store *store = &rig->engine.store;
    return store_address(store, (struct store_place){REGION_WEIGHTS, store_find(store, name), 0});
}

TEST(tied_parameters_add_their_gradients_and_frozen_or_unused_ones_stay)
{
    struct rig rig;
    rig_init(&rig);
    const struct shape shape = SHAPE(DT_F32, 3);
    parameter(rig.graph, "unused", shape, CONSTANT(1));
    tensor sum = parameter(rig.graph, "tied", shape, CONSTANT(1));
    scope_push(sum, "elsewhere");
    sum = add(sum, parameter(rig.graph, "/tied", shape, CONSTANT(1)));
    sum = add(sum, parameter(rig.graph, "own", shape, CONSTANT(1)));
    rig.graph->frozen = true;
    sum = add(sum, parameter(rig.graph, "frozen", shape, CONSTANT(1)));
    scope_pop(sum);
    add_training_step(sum, &(struct recipe){.rate = 0.125, .weight_decay = 1}, 1);
    rig_start(&rig);
    plan_run(rig.plan);

    assert_int_equal(store_parameter_count(&rig.engine.store), 12);
    assert_near(values_of(&rig, "tied")[2], 1 - 0.125 * (2 + 1), 0);
    assert_near(values_of(&rig, "elsewhere.own")[2], 1 - 0.125 * (1 + 1), 0);
    assert_near(values_of(&rig, "elsewhere.frozen")[2], 1, 0);
    assert_near(values_of(&rig, "unused")[2], 1, 0);
    rig_release(&rig);
}

TEST(gradients_lie_in_the_order_that_backward_makes_them)
{
    struct test_job test;
    struct engine engine;
    test_job_init(&test, "model=resnet50", NULL);
    ASSERT_OK(job_build(&test.job.base, 2, &engine, &error));
    const struct graph *graph = &engine.plans[PLAN_TRAINING]->graph;
    size_t end = 0;
    for (int i = 0; i < graph->node_count; i++) {
        /* Every sum and activation of a ResNet finds a node to be fused into. */
        assert_true(graph->nodes[i]->op != &op_pointwise);
        for (int slot = 0; slot < graph->nodes[i]->call.outputs; slot++) {
            const struct value *value = &graph->values[graph->nodes[i]->out[slot]];
            if (value->home != HOME_STORE || value->place.region != REGION_GRADIENTS)
                continue;
            assert_int_equal(engine.store.variables[value->place.variable].offset, end);
            end += align_bytes(shape_bytes(&value->shape));
        }
    }
    assert_int_equal(end, engine.store.bytes[REGION_GRADIENTS]);
    engine_release(&engine);
    test_job_release(&test);
}

TEST(dropout_keeps_its_share_and_draws_anew_at_each_step)
{
    enum { COUNT = 100000 };
    struct rig rig;
    rig_init(&rig);
    graph_output(dropout(constant(rig.graph, SHAPE(DT_F32, COUNT), 1), 0.2), "y");
    increment(step_counter(rig.graph));
    rig_start(&rig);
    const float *y = plan_address(rig.plan, "y");
    bool *kept_first = xcalloc(COUNT, sizeof *kept_first);
    double kept = 0, kept_twice = 0;
    plan_run(rig.plan);
    for (int i = 0; i < COUNT; i++) {
        assert_true(y[i] == 0 || y[i] == 1.25F);
        kept += kept_first[i] = y[i] != 0;
    }
    plan_run(rig.plan);
    for (int i = 0; i < COUNT; i++)
        kept_twice += kept_first[i] && y[i] != 0;
    assert_near(kept / COUNT, 0.8, 0.005);
    assert_near(kept_twice / COUNT, 0.64, 0.006);
    free(kept_first);
    rig_release(&rig);
}

TEST(a_large_mean_does_not_cancel_the_variance)
{
    enum { ROWS = 50000 };
    struct rig rig;
    rig_init(&rig);
    graph_output(batch_norm(graph_input(rig.graph, "x", SHAPE(DT_F32, ROWS, 1)), "bn"), "y");
    rig_start(&rig);
    float *x = plan_address(rig.plan, "x");
    for (int i = 0; i < ROWS; i++)
        x[i] = i % 2 ? 10001 : 9999;
    plan_run(rig.plan);
    assert_near(((float *)plan_address(rig.plan, "y"))[1], 1, 1e-4);
    rig_release(&rig);
}

TEST(the_graph_keeps_its_first_error)
{
    struct rig rig;
    struct error error;
    rig_init(&rig);
    tensor x = graph_input(rig.graph, "x", SHAPE(DT_F32, 1, 3, 2, 2));
    scope_push(x, "block");
    x = relu(batch_norm(conv2d(x, "first", .out = 4, .kernel = {3}), "bn"));
    x = linear(flatten(max_pool(x, "pool", .kernel = 2)), "fc", .out = 2);
    add_training_step(x, &(struct recipe){0}, 1);
    assert_int_equal(engine_finish_plan(rig.plan, &error), ST_INVALID);
    assert_contains(error.text, "block.first: the image has shrunk to 2x2");
    rig_release(&rig);
}

TEST(reading_a_value_after_its_update_is_refused)
{
    struct rig rig;
    struct error error;
    rig_init(&rig);
    const tensor step = step_counter(rig.graph);
    increment(step);
    graph_output(scheduled_rate(step, (struct schedule_attrs){1, 1}), "rate");
    assert_int_equal(engine_finish_plan(rig.plan, &error), ST_INVALID);
    assert_contains(error.text, "already updated");
    rig_release(&rig);
}

TEST(checkpoints_map_by_slice_and_transpose)
{
    struct rig rig;
    rig_init(&rig);
    graph_output(copy_of(parameter(rig.graph, "packed", SHAPE(DT_F32, 5, 2), CONSTANT(0))), "y");
    store_add_saved_part(&rig.engine.store, 0, "query", 0, 2, false);
    store_add_saved_part(&rig.engine.store, 0, "key", 2, 3, true);
    rig_start(&rig);
    float *packed = values_of(&rig, "packed");
    for (int i = 0; i < 10; i++)
        packed[i] = (float)i;

    char *folder = make_temporary_folder(), *path = xformat("%s/weights", folder);
    struct safetensors file;
    ASSERT_OK(checkpoint_save(path, &rig.engine.store, json_object(), rig.device, &error));
    ASSERT_OK(safetensors_open(&file, path, &error));
    assert_int_equal(file.count, 2);
    assert_memory_equal(safetensors_find(&file, "query")->bytes, ((float[]){0, 1, 2, 3}), 16);
    assert_memory_equal(safetensors_find(&file, "key")->bytes, ((float[]){4, 6, 8, 5, 7, 9}), 24);
    assert_string_equal(shape_phrase(&safetensors_find(&file, "key")->shape).text, "2x3");

    memset(packed, 0, 10 * sizeof *packed);
    const struct checkpoint checkpoint = {file, &(struct checkpoint_dialect){0}};
    ASSERT_OK(checkpoint_match(&checkpoint, &rig.engine.store, &(struct phrase){""}, &error));
    ASSERT_OK(checkpoint_load(&checkpoint, &rig.engine.store, rig.device, &error));
    for (int i = 0; i < 10; i++)
        assert_near(packed[i], i, 0);
    safetensors_release(&file);
    free(path);
    remove_folder(folder);
    rig_release(&rig);
}

RUN_TESTS(CASE(live_buffers_never_overlap_and_little_is_wasted),
          CASE(reusing_memory_changes_no_bit), CASE(recomputing_saves_memory_and_changes_no_bit),
          CASE(one_sample_trains_alike_on_many_threads),
          CASE(grouping_samples_saves_memory_and_keeps_the_logits),
          CASE(no_thread_has_a_copy_of_a_large_tensor), CASE(every_back_end_takes_the_same_steps),
          CASE(tied_parameters_add_their_gradients_and_frozen_or_unused_ones_stay),
          CASE(gradients_lie_in_the_order_that_backward_makes_them),
          CASE(dropout_keeps_its_share_and_draws_anew_at_each_step),
          CASE(a_large_mean_does_not_cancel_the_variance), CASE(the_graph_keeps_its_first_error),
          CASE(reading_a_value_after_its_update_is_refused),
          CASE(checkpoints_map_by_slice_and_transpose))
