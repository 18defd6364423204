/* What the unit tests share. */
#pragma once

#include "base/memory.h"
#include "base/random.h"
#include "workloads/train/train.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))
#define RUN_TESTS(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(tests, NULL, NULL);                                          \
    }
#define CASE(name) cmocka_unit_test(name)

/* cmocka's own does not tell the compiler that it never returns. */
_Noreturn void fail_test(const char *format, ...) PRINTF_LIKE(1);

/* `call` must report into a variable named `error`. */
#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        struct error error = {0};                                                                  \
        if ((call) != ST_OK)                                                                       \
            fail_test("%s:%d: %s", __FILE__, __LINE__, error.text);                                \
    } while (0)

void assert_near(double got, double expected, double tolerance);
void assert_contains(const char *text, const char *part);

struct device *open_device(const struct backend *, int threads);

/* A folder that is removed, with all in it, by remove_folder. */
char *make_temporary_folder(void);
void remove_folder(char *folder);
/* Creates the folders on the way. */
void write_file(const char *folder, const char *name, const char *content);

extern struct progress no_progress;

/* A training job from flags such as "model=convnet", ending with NULL. */
struct test_job {
    struct train_config config;
    struct train_job job;
    json_t *record;
};
void test_job_init(struct test_job *, ...) __attribute__((sentinel));
/* Leaves the record as the worker and its parent would. */
enum status test_job_run(struct test_job *, struct device *);
void test_job_release(struct test_job *);
