#include "test_sequences.h"

#include "data/sequences/scores.h"

TEST(plain_text_is_cut_into_blocks_and_its_last_tenth_is_held_out)
{
    char *folder = make_temporary_folder();
    write_file(folder, "README.md", "Not data.");
    write_file(folder, "input.txt", "abcdefgh{jklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUV\n\xc3\xa9");
    struct dataset *dataset = open_data(folder, "", request_for(TASK_CONTINUE));
    ASSERT_ROWS(dataset->samples, 11, 1, 0);
    struct batch train = first_batch(dataset, SPLIT_TRAIN, 2),
                 test = first_batch(dataset, SPLIT_TEST, 1);
    ASSERT_ROWS(train.input, 'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h');
    ASSERT_ROWS(train.targets, 'b', 'c', 'd', 'e', 'f', 'g', 'h', '{');
    ASSERT_ROWS(test.input, 'U', 'V', '\n', 0xc3);
    ASSERT_ROWS(test.targets, 'V', '\n', 0xc3, 0xa9);
    batch_release(&train);
    batch_release(&test);
    dataset_close(dataset);

    struct sequence_request request = request_for(TASK_CONTINUE);
    request.asked_length = 5;
    dataset = open_data(folder, "input.txt", request);
    ASSERT_ROWS(dataset->samples, 10, 0, 0);
    assert_note(dataset, 0, "has no test split", "input.txt");
    dataset_close(dataset);
    request.asked_length = 51;
    assert_refused(folder, "input.txt", request, "has 51 bytes");
    request.vocabulary = 128;
    assert_refused(folder, "input.txt", request, "input.txt:2: the byte 195 is outside");
    remove_folder(folder);
}

TEST(plain_text_takes_its_splits_from_names)
{
    char *folder = make_temporary_folder();
    write_file(folder, "wiki.train.tokens", "0123456789abc");
    write_file(folder, "wiki.valid.tokens", "012345678");
    write_file(folder, "wiki.test.tokens", "01234567");
    struct dataset *dataset = open_data(folder, "", request_for(TASK_CONTINUE));
    ASSERT_ROWS(dataset->samples, 3, 1, 2);
    assert_true(dataset->names_splits && dataset->shuffles && dataset->sequences->is_bytes);
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(data_of_the_wrong_kind_is_told_what_the_model_takes)
{
    char *folder = make_temporary_folder();
    write_file(folder, "text/input.txt", "Only some words.\n");
    write_file(folder, "images/classes.txt", "cat\nand many more\n");
    write_file(folder, "images/cat/1.png", "");
    write_file(folder, "nothing.txt", "");
    for (enum task task = TASK_CLASSIFY; task <= TASK_TRANSCRIBE; task++) {
        assert_refused(NULL, "cifar10", request_for(task), "a dataset of images. toy takes");
        assert_refused(folder, "images", request_for(task), "toy takes");
        assert_refused(NULL, "/proc/self/exe", request_for(task), "not UTF-8 text");
        assert_refused(folder, "nothing.txt", request_for(task), "the file is empty");
        if (task != TASK_CONTINUE)
            assert_refused(folder, "text/input.txt", request_for(task), "toy takes");
    }
    remove_folder(folder);
}

static char *make_parallel_text(void)
{
    char *folder = make_temporary_folder();
    write_file(folder, "train.en", "a cat, a dog.\nA cat\n");
    write_file(folder, "train.de", "ein Tier.\nein Kater\n");
    write_file(folder, "tst2013.en", "a bird\n");
    write_file(folder, "tst2013.de", "ein Vogel\n");
    return folder;
}

TEST(words_are_numbered_by_count_and_padded_with_a_shifted_prefix)
{
    char *folder = make_parallel_text();
    struct dataset *dataset = open_data(folder, "", request_for(TASK_TRANSLATE));
    assert_string_equal(dataset->sequences->words, ".\na\ncat\nein\n,\nA\nKater\nTier\ndog\n");
    assert_string_equal(dataset->sequences->languages, "en-de");
    assert_int_equal(dataset->sequences->vocabulary, 13);
    struct batch batch = first_batch(dataset, SPLIT_TRAIN, 3);
    ASSERT_ROWS(batch.input, 5, 6, 8, 5, 12, 4, 2, 9, 6, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    ASSERT_ROWS(batch.targets, 7, 11, 4, 2, 7, 10, 2, IGNORED, IGNORED, IGNORED, IGNORED, IGNORED);
    ASSERT_ROWS(batch.prefix, 1, 7, 11, 4, 1, 7, 10, 0, 0, 0, 0, 0);
    ASSERT_ROWS(batch.lengths, 7, 3, 1);
    ASSERT_ROWS(batch.target_lengths, 4, 3, 0);
    assert_true(batch.is_real[1] && !batch.is_real[2]);
    batch_release(&batch);

    batch = first_batch(dataset, SPLIT_TEST, 1);
    assert_int_equal(batch.bucket, 0);
    ASSERT_ROWS(batch.input, 5, TOKEN_UNKNOWN, TOKEN_END);
    ASSERT_ROWS(batch.targets, 7, TOKEN_UNKNOWN, TOKEN_END);
    assert_reference(dataset, SPLIT_TEST, 0, "ein Vogel");
    batch_release(&batch);
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(the_request_sets_the_vocabulary_and_the_direction)
{
    char *folder = make_parallel_text();
    struct sequence_request request = request_for(TASK_TRANSLATE);
    request.vocabulary = 6;
    struct dataset *capped = open_data(folder, "", request);
    assert_string_equal(capped->sequences->words, ".\na\n");
    request.words = "never\ncat\n";
    struct dataset *given = open_data(folder, "", request);
    struct batch batch = first_batch(given, SPLIT_TRAIN, 1);
    ASSERT_ROWS(batch.input, 3, 5, 3, 3, 3, 3, 2);
    assert_string_equal(given->sequences->words, request.words);
    assert_string_equal(given->fingerprint.text, capped->fingerprint.text);
    batch_release(&batch);
    dataset_close(capped);
    dataset_close(given);
    request.words = "a\nb\nc\n";
    assert_refused(folder, "", request, "a vocabulary of 7");

    request = request_for(TASK_TRANSLATE);
    struct dataset *named = open_data(folder, "train.de", request);
    ASSERT_ROWS(named->samples, 2, 0, 0);
    assert_reference(named, SPLIT_TRAIN, 0, "a cat , a dog .");
    assert_true(territory_contains(named->territory, format_phrase("%s/train.en", folder).text));
    dataset_close(named);
    request.languages = "en-de";
    named = open_data(folder, "train.de", request);
    assert_reference(named, SPLIT_TRAIN, 0, "ein Tier .");
    dataset_close(named);
    request.languages = "en-fr";
    assert_refused(folder, "", request, "train.en has no partner that ends in .fr");
    request.languages = "en";
    assert_refused(folder, "", request, "name two languages");
    remove_folder(folder);
}

TEST(parallel_text_is_the_same_however_it_was_saved)
{
    static const char *const names[] = {"windows", "mac", "plain.tsv", "sheet.tsv"};
    char *folder = make_parallel_text();
    write_file(folder, "windows/x.EN",
               "\xef\xbb\xbf"
               "a cat,\r a dog.\r\nA\xc2\xa0"
               "cat\r\n\r\n \r\n");
    write_file(folder, "windows/x.DE", "ein  Tier.\r\nein Kater");
    write_file(folder, "mac/x.en", "a cat, a dog.\rA cat\r");
    write_file(folder, "mac/x.de", "ein Tier.\rein Kater\r");
    write_file(folder, "plain.tsv", "a cat, a dog.\tein Tier.\nA cat\tein Kater\n");
    write_file(folder, "sheet.tsv",
               "en\tde\t\n\t\t\n\"a cat, a dog.\"\tein Tier.\t\nA cat\tein Kater\n");
    struct dataset *clean = open_data(folder, "train.en", request_for(TASK_TRANSLATE));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct dataset *other = open_data(folder, names[i], request_for(TASK_TRANSLATE));
        assert_string_equal(other->fingerprint.text, clean->fingerprint.text);
        assert_null(other->notes);
        dataset_close(other);
    }
    struct sequence_request request = request_for(TASK_TRANSLATE);
    request.languages = "de-en";
    struct dataset *reversed = open_data(folder, "sheet.tsv", request);
    assert_reference(reversed, SPLIT_TRAIN, 1, "A cat");
    assert_string_not_equal(reversed->fingerprint.text, clean->fingerprint.text);
    dataset_close(reversed);
    write_file(folder, "titled.tsv",
               "Pets\t\nde\ten\nein Tier.\ta cat, a dog.\nein Kater\tA cat\n");
    struct dataset *titled = open_data(folder, "titled.tsv", request_for(TASK_TRANSLATE));
    assert_string_equal(titled->fingerprint.text, clean->fingerprint.text);
    dataset_close(titled);
    dataset_close(clean);
    remove_folder(folder);
}

TEST(bad_pairs_are_left_out_or_refused_by_file_and_line)
{
    char *folder = make_temporary_folder();
    struct sequence_request request = request_for(TASK_TRANSLATE);
    request.asked_length = 3;
    write_file(folder, "x.en", "a b\nc\n\nd e f\ng\n");
    write_file(folder, "x.de", "a\n \nc\nd\ne\n");
    struct dataset *dataset = open_data(folder, "", request);
    assert_int_equal(dataset->samples[SPLIT_TRAIN], 2);
    assert_note(dataset, 0, "an empty side were left out: 2,", "x.de:2.");
    assert_note(dataset, 1, "the 3 tokens of --seq were left out: 1,", "x.en:4.");
    dataset_close(dataset);
    request.asked_length = 1;
    assert_refused(folder, "", request, "holds no usable sample. Pairs with an empty side");
    request.asked_length = UNSET;
    write_file(folder, "x.de", "a\nb\nc\n\xe4\ne\n");
    assert_refused(folder, "", request, "x.de:4: not UTF-8");
    write_file(folder, "x.de", "a\nb\n");
    assert_refused(folder, "", request, "x.en has 5 lines, but");
    assert_refused(folder, "", request, "x.de has 2.");
    write_file(folder, "three.tsv", "a\tb\n1\ta\tb\n");
    assert_refused(folder, "three.tsv", request, "three.tsv:2: more than two columns");
    remove_folder(folder);
}

static struct dataset *open_lengths(const int *lengths, int count)
{
    char *folder = make_temporary_folder();
    FILE *table = fopen(format_phrase("%s/x.tsv", folder).text, "w");
    for (int i = 0; i < count; i++) {
        for (int word = 1; word < lengths[i]; word++)
            fprintf(table, "w%d ", i);
        fputs("\tx\n", table);
    }
    fclose(table);
    struct dataset *dataset = open_data(folder, "x.tsv", request_for(TASK_TRANSLATE));
    remove_folder(folder);
    return dataset;
}

static int64_t padded_positions(const int *lengths, int count, uint32_t bucket_ends)
{
    int64_t total = 0;
    for (int i = 0; i < count; i++)
        total += lengths[i] + __builtin_ctz(bucket_ends >> lengths[i]);
    return total;
}

TEST(buckets_pad_as_little_as_an_exhaustive_search)
{
    enum { SAMPLES = 60, LONGEST = 14 };
    for (uint64_t round = 0; round < 10; round++) {
        int lengths[SAMPLES] = {LONGEST};
        for (int i = 1; i < SAMPLES; i++)
            lengths[i] = 2 + (int)(pow(random_unit(round, (uint64_t)i), 2) * (LONGEST - 1));
        struct dataset *dataset = open_lengths(lengths, SAMPLES);
        const int count = dataset->sequences->bucket_count;
        uint32_t chosen = 0;
        for (int i = 0; i < count; i++)
            chosen |= 1U << dataset->sequences->buckets[i].length;
        int64_t best[LONGEST + 2];
        for (size_t i = 0; i < COUNT_OF(best); i++)
            best[i] = INT32_MAX;
        for (uint32_t ends = 1 << LONGEST; ends < 2 << LONGEST; ends += 4) {
            int64_t *least = &best[__builtin_popcount(ends)];
            *least = MIN(*least, padded_positions(lengths, SAMPLES, ends));
        }
        assert_int_equal(padded_positions(lengths, SAMPLES, chosen), best[count]);
        assert_true(100 * best[count] <= 99 * best[count - 1]);
        assert_true(count == MAX_BUCKETS || 100 * best[count + 1] > 99 * best[count]);
        dataset_close(dataset);
    }
}

enum { VARIED = 103, BATCH = 3, RANKS = 2, ACCUMULATED = 2, GLOBAL = BATCH * RANKS * ACCUMULATED };
enum { STEPS = VARIED / GLOBAL, EPOCHS = 12, BATCHES = EPOCHS * STEPS * ACCUMULATED };

static struct dataset *open_varied(int lengths[VARIED])
{
    for (int i = 0; i < VARIED; i++)
        lengths[i] = 2 + (int)(random_bits(7, (uint64_t)i) % 40);
    return open_lengths(lengths, VARIED);
}

TEST(a_step_has_one_bucket_on_all_ranks_and_an_epoch_no_sample_twice)
{
    static struct batch batches[RANKS][BATCHES], threaded[BATCHES];
    int lengths[VARIED], last_epoch[VARIED] = {0}, falls = 0;
    struct dataset *dataset = open_varied(lengths);
    struct loading loading = {dataset, SPLIT_TRAIN, VARIED, .batch = BATCH,
                              .shard = {5, 0, RANKS, ACCUMULATED}};
    take_batches(loading, batches[0], BATCHES);
    loading.shard.rank = 1;
    take_batches(loading, batches[1], BATCHES);
    loading.workers = 3;
    take_batches(loading, threaded, BATCHES);
    for (int i = 0; i < BATCHES; i++) {
        const int epoch = 1 + i / ACCUMULATED / STEPS,
                  bucket = batches[0][i - i % ACCUMULATED].bucket;
        falls += i % (STEPS * ACCUMULATED) && bucket < batches[0][i - 1].bucket;
        assert_memory_equal(threaded[i].input, batches[1][i].input,
                            batch_sizes(&loading, bucket).input);
        for (int slot = 0; slot < RANKS * BATCH; slot++) {
            const struct batch *batch = &batches[slot / BATCH][i];
            const int64_t index = batch->indices[slot % BATCH];
            assert_int_equal(batch->bucket, bucket);
            assert_int_equal(batch->lengths[slot % BATCH], lengths[index]);
            assert_in_range(dataset->sequences->buckets[bucket].length - lengths[index], 0, 15);
            assert_true(last_epoch[index] < epoch);
            last_epoch[index] = epoch;
        }
    }
    assert_true(falls > EPOCHS);
    for (int i = 0; i < VARIED; i++)
        assert_true(last_epoch[i] > 0);
    for (int i = 0; i < BATCHES; i++) {
        batch_release(&batches[0][i]);
        batch_release(&batches[1][i]);
        batch_release(&threaded[i]);
    }
    dataset_close(dataset);
}

TEST(a_pass_goes_in_order_with_the_smallest_bucket_that_fits)
{
    enum { PASS_STEPS = VARIED / (BATCH * RANKS) + 1 };
    struct batch batches[PASS_STEPS];
    int lengths[VARIED];
    struct dataset *dataset = open_varied(lengths);
    const struct bucket_shape *buckets = dataset->sequences->buckets;
    struct loading loading = pass_over(dataset, SPLIT_TRAIN, BATCH);
    loading.shard = (struct shard){.rank = 1, .ranks = RANKS};
    take_batches(loading, batches, PASS_STEPS);
    for (int step = 0; step < PASS_STEPS; step++) {
        struct batch *batch = &batches[step];
        int longest = 1;
        for (int slot = 0, index = (step * RANKS + 1) * BATCH; slot < BATCH; slot++, index++) {
            assert_int_equal(batch->is_real[slot], index < VARIED);
            assert_int_equal(batch->indices[slot], index < VARIED ? index : 0);
            longest = MAX(longest, index < VARIED ? lengths[index] : 1);
        }
        assert_in_range(longest, batch->bucket ? buckets[batch->bucket - 1].length + 1 : 1,
                        buckets[batch->bucket].length);
        batch_release(batch);
    }
    dataset_close(dataset);
}

TEST(a_subset_smaller_than_a_step_wraps_around)
{
    int lengths[VARIED];
    struct batch batch;
    struct dataset *dataset = open_varied(lengths);
    take_batches((struct loading){dataset, SPLIT_TRAIN, 3, .batch = 6, .shard = {.ranks = 1}},
                 &batch, 1);
    assert_memory_equal(batch.indices, batch.indices + 3, 3 * sizeof(int64_t));
    assert_int_not_equal(batch.indices[0], batch.indices[1]);
    for (int slot = 0; slot < 6; slot++)
        assert_in_range(batch.lengths[slot], 2, dataset->sequences->buckets[batch.bucket].length);
    batch_release(&batch);
    dataset_close(dataset);
}

static void check_synthetic(enum task task, int length, double mean_share)
{
    enum { SAMPLES = 200, PADDING = 5 };
    struct sequence_request request = request_for(task);
    request.asked_length = length;
    request.vocabulary = 7;
    request.padding = PADDING;
    struct dataset *dataset = open_data(NULL, "synthetic", request);
    struct batch batch = first_batch(dataset, SPLIT_TRAIN, SAMPLES);
    double total = 0;
    assert_int_equal(batch.lengths[0], length);
    for (int64_t slot = 0; slot < SAMPLES; slot++) {
        const int64_t used = batch.lengths[slot];
        assert_in_range(used, 1, length);
        total += (double)used;
        if (task == TASK_CLASSIFY)
            assert_in_range(batch.targets[slot], 0, 2);
        if (task == TASK_TRANSCRIBE)
            assert_in_range(2 * batch.target_lengths[slot] - 1, 1, (used + 1) / 2);
        for (int i = 0; task != TASK_TRANSCRIBE && i < length; i++) {
            const int64_t token = ((const int64_t *)batch.input)[slot * length + i];
            const bool ends = task == TASK_TRANSLATE && i == used - 1;
            assert_true(i >= used ? token == PADDING
                        : ends    ? token == TOKEN_END
                                  : token == 4 || token == 6);
        }
    }
    assert_near(total / SAMPLES / length, mean_share, 0.05);
    batch_release(&batch);
    dataset_close(dataset);
}

TEST(synthetic_data_has_realistic_lengths_and_ordinary_tokens)
{
    /* A log-normal with a median of 0.6 and a sigma of 0.5, clipped at 1, has a mean of 0.63. */
    check_synthetic(TASK_CLASSIFY, 50, 0.63);
    check_synthetic(TASK_CONTINUE, 50, 1);
    check_synthetic(TASK_TRANSLATE, 50, 0.8);
    check_synthetic(TASK_TRANSCRIBE, 50, 0.8);
    for (enum task task = TASK_CLASSIFY; task <= TASK_TRANSCRIBE; task++)
        check_synthetic(task, 1, 1);
}

/* Each digit is a token. */
static int tokens_of(const char *digits, int64_t *tokens)
{
    int count = 0;
    for (; digits[count]; count++)
        tokens[count] = digits[count] - '0';
    return count;
}

/* sacrebleu.corpus_bleu(guesses, [references], tokenize="none").score, in version 2.5.1 */
TEST(bleu_agrees_with_sacrebleu)
{
    static const struct {
        const char *guesses[2], *references[2];
        double score;
    } cases[] = {
        {{"1234567", "8912"}, {"12349678", "89123"}, 52.86382260445098},
        {{"111111", ""}, {"1213", ""}, 9.652434877402245},
        {{"1212123", ""}, {"12123", "44"}, 61.47881529512643},
        {{"123", ""}, {"123", ""}, 0},
        {{"5678", ""}, {"1234", ""}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bleu_tally tally = {0};
        int64_t guess[8], reference[8];
        for (int j = 0; j < 2; j++)
            bleu_add(&tally, guess, tokens_of(cases[i].guesses[j], guess), reference,
                     tokens_of(cases[i].references[j], reference));
        assert_near(bleu_score(&tally), cases[i].score, 1e-9);
    }
}

TEST(edit_distance_is_levenshtein_s)
{
    const int64_t kitten[] = {'k', 'i', 't', 't', 'e', 'n'},
                  sitting[] = {'s', 'i', 't', 't', 'i', 'n', 'g'};
    assert_int_equal(edit_distance(kitten, 6, sitting, 7), 3);
    assert_int_equal(edit_distance(sitting, 7, kitten, 6), 3);
    assert_int_equal(edit_distance(kitten, 6, kitten + 1, 5), 1);
    assert_int_equal(edit_distance(kitten, 0, sitting, 7), 7);
    assert_int_equal(edit_distance(kitten, 6, sitting, 0), 6);
}

RUN_TESTS(CASE(plain_text_is_cut_into_blocks_and_its_last_tenth_is_held_out),
          CASE(plain_text_takes_its_splits_from_names),
          CASE(data_of_the_wrong_kind_is_told_what_the_model_takes),
          CASE(words_are_numbered_by_count_and_padded_with_a_shifted_prefix),
          CASE(the_request_sets_the_vocabulary_and_the_direction),
          CASE(parallel_text_is_the_same_however_it_was_saved),
          CASE(bad_pairs_are_left_out_or_refused_by_file_and_line),
          CASE(buckets_pad_as_little_as_an_exhaustive_search),
          CASE(a_step_has_one_bucket_on_all_ranks_and_an_epoch_no_sample_twice),
          CASE(a_pass_goes_in_order_with_the_smallest_bucket_that_fits),
          CASE(a_subset_smaller_than_a_step_wraps_around),
          CASE(synthetic_data_has_realistic_lengths_and_ordinary_tokens),
          CASE(bleu_agrees_with_sacrebleu), CASE(edit_distance_is_levenshtein_s))
