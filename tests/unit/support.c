#include "support.h"

#include "base/file.h"
#include "base/scratch.h"

void fail_test(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vprint_error(format, args);
    va_end(args);
    print_error("\n");
    fail();
    abort();
}

void assert_near(double got, double expected, double tolerance)
{
    if (!(fabs(got - expected) <= tolerance))
        fail_test("%.9g is not within %g of %.9g", got, tolerance, expected);
}

void assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_test("'%s' is not in '%s'", part, text ? text : "(nothing)");
}

struct device *open_device(const struct backend *backend, int threads)
{
    struct device *device;
    ASSERT_OK(backend->open(&(struct device_settings){.threads = threads}, &device, &error));
    return device;
}

char *make_temporary_folder(void)
{
    char *folder = xstrdup("/tmp/trainmark-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    return folder;
}

void remove_folder(char *folder)
{
    remove_tree(folder);
    assert_false(is_folder(folder));
    free(folder);
}

void write_file(const char *folder, const char *name, const char *content)
{
    char *path = xformat("%s/%s", folder, name);
    char *parent = xformat("%.*s", (int)(strrchr(path, '/') - path), path);
    struct atomic_file file;
    ASSERT_OK(make_folders(parent, &error));
    ASSERT_OK(atomic_file_open(&file, path, &error));
    fputs(content, file.stream);
    ASSERT_OK(atomic_file_commit(&file, &error));
    free(parent);
    free(path);
}

void test_job_init(struct test_job *test, ...)
{
    options_set_defaults(train_options, &test->config);
    test->config.job.device.name = "cpu";
    test->config.job.tune_seconds = 0;
    va_list args;
    va_start(args, test);
    for (const char *flag; (flag = va_arg(args, const char *));) {
        const int length = (int)strcspn(flag, "=");
        const struct option_def *option =
            option_find(train_options, format_phrase("%.*s", length, flag).text);
        ASSERT_OK(option_parse(option, flag + length + 1, &test->config, &error));
    }
    va_end(args);
    test->record = record_new("train");
    ASSERT_OK(train_job_init(&test->job, &test->config, NULL, test->record, NULL, &error));
}

static void ignore_progress(struct progress *progress, const char *phase, double fraction,
                            const char *note)
{
    (void)progress;
    (void)phase;
    (void)fraction;
    (void)note;
}

struct progress no_progress = {ignore_progress};

enum status test_job_run(struct test_job *test, struct device *device)
{
    struct error error;
    test->job.base.device.backend = device->backend;
    const enum status status = train_on(&test->job, device, test->record, &no_progress, &error);
    if (status != ST_OK)
        record_fail(test->record, &error);
    return status;
}

void test_job_release(struct test_job *test)
{
    job_release(&test->job.base);
    json_decref(test->record);
}
