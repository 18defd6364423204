/* Rule 1, with kernels that are broken on purpose. */
#include "backend/reference/plain_runner.h"
#include "support.h"

static int runs;

static void scale_output(const struct kernel *kernel, const struct operands *operands, float factor)
{
    plain_runner.run(kernel, operands);
    for (int64_t i = 0; i < shape_elements(&kernel->call->out[0]); i++)
        ((float *)operands->out[0])[i] *= factor;
}

/* About the error of TF32. */
static void slightly_off(const struct kernel *kernel, const struct operands *operands)
{
    scale_output(kernel, operands, 1.0005F);
}

static void misses_the_last_element(const struct kernel *kernel, const struct operands *operands)
{
    float *last = (float *)operands->out[0] + shape_elements(&kernel->call->out[0]) - 1;
    const float before = *last;
    plain_runner.run(kernel, operands);
    *last = before;
}

static void does_nothing(const struct kernel *kernel, const struct operands *operands)
{
    (void)kernel;
    (void)operands;
}

static void differently_wrong(const struct kernel *kernel, const struct operands *operands)
{
    scale_output(kernel, operands, (float)(2 + runs++));
}

static void wrong_only_once(const struct kernel *kernel, const struct operands *operands)
{
    scale_output(kernel, operands, runs++ ? 1 : 2);
}

/* Its check takes two runs at most, and the steps take four more. */
static void wears_out(const struct kernel *kernel, const struct operands *operands)
{
    scale_output(kernel, operands, runs++ < 3 ? 1 : 1.01F);
}

static void right_but_slow(const struct kernel *kernel, const struct operands *operands)
{
    for (int i = 0; i < 2000; i++)
        plain_runner.run(kernel, operands);
}

enum place { FIRST, LAST, ALONE };

/* Trains a small model on the CPU, with one more candidate. */
static enum status train_with(struct test_job *test, const struct op_def *op, enum place place,
                              void (*run)(const struct kernel *, const struct operands *))
{
    const struct kernel_def planted = {op, "planted", .run = run};
    const struct kernel_def **candidates = NULL;
    struct device *device = open_device(&cpu_backend, 1);
    const struct kernel_def *const *real = device->candidates;
    int count = 0;
    if (place != LAST)
        APPEND(candidates, count, &planted);
    for (int i = 0; real[i]; i++)
        if (place != ALONE || real[i]->op != op)
            APPEND(candidates, count, real[i]);
    if (place == LAST)
        APPEND(candidates, count, &planted);
    APPEND(candidates, count, NULL);

    runs = 0;
    device->candidates = candidates;
    const enum status status = test_job_run(test, device);
    device->candidates = real;
    free(candidates);
    cpu_backend.close(device);
    return status;
}

static void small_job(struct test_job *test, const char *tune)
{
    test_job_init(test, "model=convnet", "batch=4", "image-size=16", "steps=4", tune, NULL);
}

static const json_t *kernel_entry(const struct test_job *test, const char *op)
{
    FOR_EACH (entry, json_at(test->record, "kernels"))
        if (strcmp(text_at(entry, "op"), op) == 0)
            return entry;
    fail_test("the record has no %s", op);
}

static const json_t *first_rejection(const struct test_job *test, const char *op)
{
    return json_array_get(json_at(kernel_entry(test, op), "rejected"), 0);
}

static void assert_warns(const struct test_job *test, const char *part)
{
    char *warnings = json_line(json_at(test->record, "warnings"));
    assert_contains(warnings, part);
    free(warnings);
}

TEST(a_kernel_that_is_wrong_the_same_way_twice_is_passed_over)
{
    const struct {
        const struct op_def *op;
        void (*run)(const struct kernel *, const struct operands *);
    } faults[] = {{&op_conv, slightly_off},
                  {&op_conv_grad_weight, slightly_off},
                  {&op_max_pool, misses_the_last_element},
                  {&op_batch_stats, does_nothing},
                  {&op_sgd, does_nothing}};
    struct test_job healthy;
    small_job(&healthy, "tune=0");
    assert_int_equal(train_with(&healthy, &op_conv, LAST, does_nothing), ST_OK);

    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct test_job test;
        const char *op = faults[i].op->name;
        small_job(&test, "tune=0");
        assert_int_equal(train_with(&test, faults[i].op, FIRST, faults[i].run), ST_OK);
        assert_string_not_equal(text_at(kernel_entry(&test, op), "kernel"), "planted");
        assert_string_equal(text_at(first_rejection(&test, op), "kernel"), "planted");
        assert_string_equal(text_at(first_rejection(&test, op), "reason"), "wrong");
        assert_warns(&test, "planted kernel");
        /* Further trials also leave weights, statistics and optimiser state as they were. */
        assert_true(json_equal(json_at(test.record, "series.loss"),
                               json_at(healthy.record, "series.loss")));
        test_job_release(&test);
    }
    test_job_release(&healthy);
}

/* Wrong in one element of each thousand. */
static void forgets_the_labels(const struct kernel *kernel, const struct operands *operands)
{
    const struct shape *shape = &kernel->call->out[0];
    const int64_t *targets = operands->in[CE_TARGET];
    plain_runner.run(kernel, operands);
    for (int64_t row = 0; row < shape->dim[0]; row++)
        ((float *)operands->out[0])[row * shape->dim[1] + targets[row]] = 0;
}

TEST(a_loss_gradient_that_forgets_the_labels_is_caught)
{
    for (int batch = 4; batch <= 128; batch *= 2) {
        struct test_job test;
        test_job_init(&test, "model=convnet", format_phrase("batch=%d", batch).text, "image-size=8",
                      "classes=1000", "steps=1", NULL);
        assert_int_equal(train_with(&test, &op_cross_entropy_grad, FIRST, forgets_the_labels),
                         ST_OK);
        assert_string_equal(text_at(first_rejection(&test, "cross_entropy_grad"), "reason"),
                            "wrong");
        test_job_release(&test);
    }
}

TEST(a_wrong_challenger_does_not_win_by_being_fast)
{
    struct test_job test;
    small_job(&test, "tune=600");
    assert_int_equal(train_with(&test, &op_max_pool, LAST, does_nothing), ST_OK);
    assert_string_not_equal(text_at(kernel_entry(&test, "max_pool"), "kernel"), "planted");
    assert_string_equal(text_at(first_rejection(&test, "max_pool"), "reason"), "wrong");
    test_job_release(&test);
}

TEST(a_faster_challenger_is_kept)
{
    struct test_job test;
    small_job(&test, "tune=600");
    assert_int_equal(train_with(&test, &op_cross_entropy, FIRST, right_but_slow), ST_OK);
    assert_string_equal(text_at(first_rejection(&test, "cross_entropy"), "kernel"), "planted");
    assert_string_equal(text_at(first_rejection(&test, "cross_entropy"), "reason"), "slower");
    test_job_release(&test);
}

TEST(the_plain_kernel_runs_when_none_is_left_and_the_record_warns)
{
    struct test_job test;
    test_job_init(&test, "model=convnet", "batch=16", "steps=1", NULL);
    assert_int_equal(train_with(&test, &op_conv, ALONE, does_nothing), ST_OK);
    assert_string_equal(text_at(kernel_entry(&test, "conv"), "kernel"), "plain");
    assert_warns(&test, "Plain kernels take");
    test_job_release(&test);
}

static void assert_fails(void (*run)(const struct kernel *, const struct operands *),
                         const char *message)
{
    struct test_job test;
    small_job(&test, "tune=0");
    assert_int_equal(train_with(&test, &op_cross_entropy_grad, FIRST, run), ST_WRONG_RESULT);
    assert_string_equal(text_at(test.record, "status"), "failed");
    assert_contains(text_at(test.record, "message"), message);
    assert_contains(text_at(test.record, "message"), "cross_entropy_grad");
    assert_true(json_is_null(json_at(test.record, "metrics.throughput.value")));
    test_job_release(&test);
}

TEST(a_wrong_result_that_varies_fails_the_record)
{
    assert_fails(differently_wrong, "varies");
    assert_fails(wrong_only_once, "varies");
}

TEST(a_kernel_that_goes_wrong_during_timing_fails_the_record)
{
    assert_fails(wears_out, "wrong after");
}

RUN_TESTS(CASE(a_kernel_that_is_wrong_the_same_way_twice_is_passed_over),
          CASE(a_loss_gradient_that_forgets_the_labels_is_caught),
          CASE(a_wrong_challenger_does_not_win_by_being_fast), CASE(a_faster_challenger_is_kept),
          CASE(the_plain_kernel_runs_when_none_is_left_and_the_record_warns),
          CASE(a_wrong_result_that_varies_fails_the_record),
          CASE(a_kernel_that_goes_wrong_during_timing_fails_the_record))
