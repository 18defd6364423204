/* The linker sends our own calls of each allocator, and no library's, through these counters. */
#include "support.h"
#include "workloads/train/trainer.h"

#include <stdatomic.h>

static atomic_int allocations;

// NOLINTBEGIN(bugprone-reserved-identifier)
#define COUNTED(type, name, parameters, arguments)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        allocations++;                                                                             \
        return __real_##name arguments;                                                            \
    }
COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t size), (old, size))
COUNTED(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size))
COUNTED(char *, strdup, (const char *text), (text))
COUNTED(int, vasprintf, (char **text, const char *format, va_list args), (text, format, args))
COUNTED(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
        (at, size, access, flags, file, offset))
// NOLINTEND(bugprone-reserved-identifier)

static void assert_steps_allocate_nothing(const char *model, const char *data,
                                          const char *optimizer)
{
    struct test_job test;
    struct engine engine;
    struct trainer trainer;
    test_job_init(&test, model, data, optimizer, "batch=2", NULL);
    struct device *device = open_device(&cpu_backend, 2);
    allocations = 0;
    ASSERT_OK(job_fit(&test.job.base, device, &engine, &error));
    ASSERT_OK(engine_start(&engine, 0, 0, &error));
    ASSERT_OK(trainer_init(&trainer, &test.job, &engine, test.record, &no_progress, &error));
    assert_true(allocations > 0);

    allocations = 0;
    for (int step = 0; step < 2; step++)
        ASSERT_OK(trainer_step(&trainer, &error));
    assert_int_equal(allocations, 0);
    trainer_release(&trainer);
    engine_release(&engine);
    cpu_backend.close(device);
    test_job_release(&test);
}

TEST(a_step_on_synthetic_data_allocates_nothing)
{
    assert_steps_allocate_nothing("model=resnet18", "image-size=33", "optimizer=sgd");
    assert_steps_allocate_nothing("model=mobilenet_v2", "image-size=33", "optimizer=rmsprop");
    assert_steps_allocate_nothing("model=squeezenet1_1", "image-size=33", "optimizer=adamw");
    assert_steps_allocate_nothing("model=gpt2", "size=tiny", "seq=5");
    assert_steps_allocate_nothing("model=deepspeech2", "size=tiny", "seq=5");
}

TEST(a_step_on_real_data_allocates_nothing)
{
    char *folder = known_dataset_path(&known_datasets[0], NULL);
    if (!folder)
        skip();
    free(folder);
    assert_steps_allocate_nothing("model=convnet", "data=fashion-mnist", "optimizer=adam");
}

RUN_TESTS(CASE(a_step_on_synthetic_data_allocates_nothing),
          CASE(a_step_on_real_data_allocates_nothing))
