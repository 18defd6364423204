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
};
static const struct target *chosen;

bool is_accepted(enum status status, const struct error *error)
{
    EXPECT(status == ST_OK || (error->status != ST_OK && *error->text));
    return status == ST_OK;
}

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
