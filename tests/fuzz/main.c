/* libFuzzer's entry points. FUZZ_TARGET names the target. */
#include "fuzz.h"

#include "base/memory.h"
#include "base/scratch.h"

#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

/* Formats that one function opens are still fuzzed apart, each from its own seeds. */
static const struct target {
    const char *name;
    void (*run)(struct input);
} targets[] = {
    {"safetensors", fuzz_images}, {"idx", fuzz_images},
    {"cifar", fuzz_images},       {"pickle", fuzz_images},
    {"tar", fuzz_images},         {"tfrecord", fuzz_images},
    {"folders", fuzz_images},     {"annotations", fuzz_detection},
    {"tokens", fuzz_tokens},      {"text", fuzz_text},
    {"speech", fuzz_speech},      {"checkpoints", fuzz_checkpoint},
    {"logs", fuzz_logs},          {"records", fuzz_records},
    {"requests", fuzz_requests},  {"flags", fuzz_flags},
    {"suites", fuzz_suite},       {"settings", fuzz_settings_file},
    {"replies", fuzz_replies},    {"steps", fuzz_steps},
    {"workers", fuzz_worker},     {"adapters", fuzz_adapter},
};
static const struct target *chosen;

bool is_accepted(enum status status, const struct error *error)
{
    EXPECT(status == ST_OK || (error->status != ST_OK && *error->text));
    return status == ST_OK;
}

void expect_sane_figures(const json_t *record)
{
    const char *name;
    const json_t *metric;
    json_object_foreach (json_at(record, "metrics"), name, metric) {
        EXPECT(!(number_at(metric, "value") < 0));
        EXPECT(!ends_with(name, "_share") || !(number_at(metric, "value") > 1));
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier): UBSan chooses these names. */
void __ubsan_get_current_report_data(const char **kind, const char **message, const char **file,
                                     unsigned *line, unsigned *column, char **address);
void __ubsan_on_report(void);

/* NULL + 0, which ends a loop over an empty array, does no harm, and C2y defines it. No flag tells
 * it from a pointer that wraps around. */
void __ubsan_on_report(void)
{
    const char *kind, *message, *file;
    unsigned line, column;
    char *address;
    __ubsan_get_current_report_data(&kind, &message, &file, &line, &column, &address);
    if (strcmp(kind, "pointer-overflow") == 0 || starts_with(kind, "nullptr-after") ||
        starts_with(kind, "nullptr-with-nonzero"))
        bug_at(file, (int)line, "%s", message);
}
/* NOLINTEND(bugprone-reserved-identifier) */

int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < COUNT_OF(targets); i++)
        chosen = strcmp(targets[i].name, name) == 0 ? &targets[i] : chosen;
    if (!chosen)
        BUG("FUZZ_TARGET names no target");
    json_object_seed(1);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const struct input input = {memcpy(xcalloc(size + 1, 1), bytes, size), size};
    EXPECT(mkdir(INPUT_FOLDER, 0700) == 0);
    chosen->run(input);
    remove_tree(INPUT_FOLDER);
    free(input.bytes);
    return 0;
}
