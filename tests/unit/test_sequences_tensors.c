#include "test_sequences.h"

#include "data/safetensors.h"

struct given {
    struct shape shape;
    const void *values; /* NULL for a tensor that is left out */
};

#define INTEGERS(rows, columns, ...)                                                               \
    ((struct given){SHAPE(DT_I64, rows, columns), (int64_t[]){__VA_ARGS__}})
#define LABELS(rows, ...) ((struct given){SHAPE(DT_I64, rows), (int64_t[]){__VA_ARGS__}})
#define MASK(rows, columns, ...)                                                                   \
    ((struct given){SHAPE(DT_U8, rows, columns), (uint8_t[]){__VA_ARGS__}})
#define NONE ((struct given){.values = NULL})

static const char NAME[] = "data.safetensors";

static void write_tensors(const char *folder, struct given input, struct given target,
                          struct given mask)
{
    static const char *const names[] = {"input", "target", "attention_mask"};
    const struct given tensors[] = {input, target, mask};
    FILE *stream = fopen(format_phrase("%s/%s", folder, NAME).text, "w");
    json_t *header = json_object();
    size_t offset = 0;
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        if (tensors[i].values)
            safetensors_describe(header, names[i], &tensors[i].shape, &offset);
    if (mask.shape.dtype == DT_U8)
        json_object_set_new(json_object_get(header, "attention_mask"), "dtype",
                            json_string("BOOL"));
    safetensors_write_header(header, 0, stream);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        if (tensors[i].values)
            fwrite(tensors[i].values, 1, shape_bytes(&tensors[i].shape), stream);
    fclose(stream);
    json_decref(header);
}

TEST(labelled_tokens_are_fed_as_they_are_and_wrap_around)
{
    char *folder = make_temporary_folder();
    write_tensors(folder, INTEGERS(2, 3, 5, 6, 7, 8, 9, 9), LABELS(2, 4, IGNORED),
                  MASK(2, 3, 1, 1, 1, 1, 0, 0));
    struct dataset *dataset = open_data(folder, NAME, request_for(TASK_CLASSIFY));
    struct batch batch;
    take_batches((struct loading){dataset, SPLIT_TRAIN, 2, .batch = 3, .shard = {9, 1, 2}}, &batch,
                 1);
    ASSERT_ROWS(batch.input, 8, 9, 9, 5, 6, 7, 8, 9, 9);
    ASSERT_ROWS(batch.targets, IGNORED, 4, IGNORED);
    ASSERT_ROWS(batch.lengths, 1, 3, 1);
    ASSERT_ROWS(batch.indices, 1, 0, 1);
    assert_true(dataset->largest_label == 4 && !batch.prefix && !batch.target_lengths);
    batch_release(&batch);
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(targets_of_tokens_are_kept_or_zero_when_missing)
{
    char *folder = make_temporary_folder();
    for (int has_target = 0; has_target < 2; has_target++) {
        write_tensors(folder, INTEGERS(1, 2, 5, 6), has_target ? INTEGERS(1, 2, IGNORED, 7) : NONE,
                      NONE);
        struct dataset *dataset = open_data(folder, NAME, request_for(TASK_CONTINUE));
        struct batch batch = first_batch(dataset, SPLIT_TRAIN, 1);
        ASSERT_ROWS(batch.targets, has_target ? IGNORED : 0, has_target ? 7 : 0);
        assert_int_equal(dataset->is_unlabelled, !has_target);
        batch_release(&batch);
        dataset_close(dataset);
    }
    remove_folder(folder);
}

TEST(a_translation_gets_a_prefix_and_nothing_appended)
{
    char *folder = make_temporary_folder();
    write_tensors(folder, INTEGERS(2, 1, 5, 6), INTEGERS(2, 3, 7, 8, 2, 9, IGNORED, IGNORED), NONE);
    struct dataset *dataset = open_data(folder, NAME, request_for(TASK_TRANSLATE));
    struct batch batch = first_batch(dataset, SPLIT_TRAIN, 2);
    ASSERT_ROWS(batch.targets, 7, 8, 2, 9, IGNORED, IGNORED);
    ASSERT_ROWS(batch.prefix, 1, 7, 8, 1, 9, 0);
    ASSERT_ROWS(batch.target_lengths, 3, 1);
    assert_reference(dataset, SPLIT_TRAIN, 0, "7 8");
    assert_reference(dataset, SPLIT_TRAIN, 1, "9");
    batch_release(&batch);
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(bad_tokens_and_masks_are_refused_by_tensor_and_row)
{
    const struct given input = INTEGERS(2, 2, 1, 2, 3, 4);
    const struct {
        enum task task;
        struct given input, target, mask;
        const char *reason;
    } cases[] = {
        {TASK_CLASSIFY, INTEGERS(2, 1, 1, 256), NONE, NONE,
         "safetensors: tensor 'input', row 1 holds the token 256"},
        {TASK_CLASSIFY, INTEGERS(1, 2, 1, -1), NONE, MASK(1, 2, 1, 0), "row 0 holds the token -1"},
        {TASK_CLASSIFY, INTEGERS(1, 4, 1, 1, 1, 1), NONE, NONE, "toy takes 3 positions"},
        {TASK_CLASSIFY, input, LABELS(2, 0, -1), NONE, "'target', row 1 holds the label -1"},
        {TASK_CLASSIFY, input, LABELS(1, 0), NONE, "one label for each row"},
        {TASK_CLASSIFY, input, LABELS(2, IGNORED, IGNORED), NONE, "no loss"},
        {TASK_CLASSIFY, input, NONE, MASK(2, 2, 1, 1, 0, 1),
         "row 1 has a 1 after a 0, in column 1. Pad on the right"},
        {TASK_CLASSIFY, input, NONE, INTEGERS(2, 2, 1, 1, 0, 0), "row 1 has only zeros"},
        {TASK_CLASSIFY, input, NONE, INTEGERS(2, 2, 1, 2, 1, 1), "row 0 holds 2"},
        {TASK_CLASSIFY, input, NONE, MASK(2, 1, 1, 1), "'input' needs 2x2"},
        {TASK_CONTINUE, NONE, input, NONE, "'input' is missing"},
        {TASK_CONTINUE, input, INTEGERS(2, 2, 1, 1, 1, 300), NONE,
         "'target', row 1 holds the token 300"},
        {TASK_CONTINUE, input, LABELS(2, 0, 0), NONE, "one target for each token"},
        {TASK_TRANSLATE, input, NONE, NONE, "'target' is missing"},
        {TASK_TRANSLATE, input, INTEGERS(2, 2, 1, 1, IGNORED, 1), NONE,
         "row 1 has a target after -100"},
        {TASK_TRANSLATE, INTEGERS(1, 1, 1), INTEGERS(1, 4, 1, 1, 1, 1), NONE,
         "'target' has rows of 4"},
        {TASK_TRANSCRIBE, input, input, NONE, "toy takes samples x frames x 161"},
    };
    char *folder = make_temporary_folder();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sequence_request request = request_for(cases[i].task);
        request.positions = 3;
        write_tensors(folder, cases[i].input, cases[i].target, cases[i].mask);
        assert_refused(folder, NAME, request, cases[i].reason);
    }
    struct sequence_request request = request_for(TASK_CONTINUE);
    request.asked_length = 3;
    assert_refused(folder, NAME, request, "--seq 3, but the rows of tensor 'input' have 2");
    remove_folder(folder);
}

TEST(frames_must_be_finite_and_enough_for_their_letters)
{
    enum { USED = 3 * SPECTRUM_BINS };
    float frames[4 * SPECTRUM_BINS] = {[USED - 1] = 2, [USED] = NAN};
    const struct given input = {SHAPE(DT_F32, 1, 4, SPECTRUM_BINS), frames},
                       mask = MASK(1, 4, 1, 1, 1, 0);
    const struct sequence_request request = request_for(TASK_TRANSCRIBE);
    char *folder = make_temporary_folder();
    write_tensors(folder, input, INTEGERS(1, 3, 3, 28, IGNORED), mask);
    struct dataset *dataset = open_data(folder, NAME, request);
    struct batch batch = first_batch(dataset, SPLIT_TRAIN, 1);
    assert_true(((float *)batch.input)[USED - 1] == 2 && ((float *)batch.input)[USED] == 0);
    assert_reference(dataset, SPLIT_TRAIN, 0, "az");
    batch_release(&batch);
    dataset_close(dataset);

    write_tensors(folder, input, INTEGERS(1, 2, 3, 3), mask);
    assert_refused(folder, NAME, request,
                   "row 0 is too long for its clip: it needs 3 outputs, and 3 frames give 2");
    write_tensors(folder, input, INTEGERS(1, 2, 3, 0), mask);
    assert_refused(folder, NAME, request, "row 0 holds 0, but letters are 1 to 28");
    write_tensors(folder, input, INTEGERS(1, 1, 3), NONE);
    assert_refused(folder, NAME, request, "row 0 is not finite in frame 3");
    remove_folder(folder);
}

RUN_TESTS(CASE(labelled_tokens_are_fed_as_they_are_and_wrap_around),
          CASE(targets_of_tokens_are_kept_or_zero_when_missing),
          CASE(a_translation_gets_a_prefix_and_nothing_appended),
          CASE(bad_tokens_and_masks_are_refused_by_tensor_and_row),
          CASE(frames_must_be_finite_and_enough_for_their_letters))
