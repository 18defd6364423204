/* The targets, and what they share. README.md says what each takes. */
#pragma once

#include "base/file.h"
#include "record/record.h"

/* In the working folder, and emptied for each input. */
#define INPUT_FOLDER "fuzz-input"

#define EXPECT(condition) ((condition) ? (void)0 : BUG("expected %s", #condition))

/* A copy that may be changed, with a zero after its last byte. */
struct input {
    char *bytes;
    size_t size;
};

void fuzz_images(struct input), fuzz_detection(struct input), fuzz_tokens(struct input),
    fuzz_text(struct input), fuzz_speech(struct input), fuzz_checkpoint(struct input),
    fuzz_logs(struct input), fuzz_records(struct input), fuzz_requests(struct input),
    fuzz_flags(struct input), fuzz_suite(struct input), fuzz_settings_file(struct input),
    fuzz_replies(struct input), fuzz_steps(struct input), fuzz_worker(struct input),
    fuzz_adapter(struct input);

/* Writes the input as one file, and returns its path. */
const char *write_input(const char *name, struct input);
/* Writes the files that follow each line "==> NAME". Returns the path that the first line names. */
struct phrase write_files(struct input);

/* A reader succeeds, or else says why not. Returns whether it succeeded. */
bool is_accepted(enum status, const struct error *);
/* No figure of the record is below 0, and none of its shares is above 1. */
void expect_sane_figures(const json_t *record);
