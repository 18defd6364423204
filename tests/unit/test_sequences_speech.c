#include "test_sequences.h"

#include <sndfile.h>

struct sound {
    int rate, samples, channels;
    float gain;
};

static const struct sound TENTH_OF_A_SECOND = {16000, 1600, 1, 1},
                          HALF_A_SECOND = {16000, 8000, 1, 1};

/* The mean of the channels is ((7 n^2 + 13 n) % 2001 - 1000) / 1000 times the gain. */
static void write_clip(const char *folder, const char *name, struct sound sound)
{
    const int format = ends_with(name, ".flac") ? SF_FORMAT_FLAC | SF_FORMAT_PCM_16
                                                : SF_FORMAT_WAV | SF_FORMAT_FLOAT;
    float *samples = xcalloc((size_t)sound.samples * 2, sizeof *samples);
    for (int64_t n = 0; n < sound.samples; n++)
        samples[n * sound.channels + n % sound.channels] =
            (float)((7 * n * n + 13 * n) % 2001 - 1000) / 1000 * sound.gain * (float)sound.channels;
    write_file(folder, name, "");
    SNDFILE *file = sf_open(format_phrase("%s/%s", folder, name).text, SFM_WRITE,
                            &(SF_INFO){0, sound.rate, sound.channels, format});
    assert_int_equal(sf_writef_float(file, samples, sound.samples), sound.samples);
    sf_close(file);
    free(samples);
}

static struct dataset *open_list(const char *folder, const char *content)
{
    write_file(folder, "list.txt", content);
    return open_data(folder, "list.txt", request_for(TASK_TRANSCRIBE));
}

/* From torch.stft in float64 with torch.hamming_window, then log1p and standardisation. */
TEST(spectrograms_agree_with_pytorch_at_any_rate_and_in_stereo)
{
    static const int places[] = {0, 3 * SPECTRUM_BINS + 40, 8 * SPECTRUM_BINS + 80,
                                 5 * SPECTRUM_BINS + 160};
    static const struct {
        int rate, channels;
        double values[COUNT_OF(places)];
    } cases[] = {
        {8000, 1, {0.9764, 1.367, 0.79881, -0.94563}},
        {16000, 1, {0.33819, -1.42894, -0.53994, -1.50335}},
        {16000, 2, {0.33819, -1.42894, -0.53994, -1.50335}},
        {22050, 1, {1.72314, -0.57784, -1.7038, -1.15526}},
    };
    char *folder = make_temporary_folder();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_clip(folder, "a.wav",
                   (struct sound){cases[i].rate, cases[i].rate / 10, cases[i].channels, 1});
        struct dataset *dataset = open_list(folder, "a.wav\tab\n");
        struct batch batch = first_batch(dataset, SPLIT_TRAIN, 1);
        ASSERT_ROWS(batch.lengths, 9);
        ASSERT_ROWS(batch.targets, 3, 4);
        for (size_t j = 0; j < COUNT_OF(places); j++)
            assert_near(((float *)batch.input)[places[j]], cases[i].values[j], 1e-4);
        assert_int_equal(json_array_size(dataset->notes), cases[i].rate != 16000);
        batch_release(&batch);
        dataset_close(dataset);
    }
    remove_folder(folder);
}

TEST(silence_gives_zeros_and_a_very_short_clip_one_frame)
{
    char *folder = make_temporary_folder();
    write_clip(folder, "silent.wav", (struct sound){16000, 480, 1, 0});
    write_clip(folder, "short.wav", (struct sound){16000, 5, 1, 1});
    struct dataset *dataset = open_list(folder, "silent.wav a\nshort.wav b\n");
    struct batch batch = first_batch(dataset, SPLIT_TRAIN, 2);
    ASSERT_ROWS(batch.lengths, 2, 1);
    double squares[4] = {0};
    for (int i = 0; i < 4 * SPECTRUM_BINS; i++)
        squares[i / SPECTRUM_BINS] += pow(((float *)batch.input)[i], 2);
    assert_true(squares[0] == 0 && squares[1] == 0 && squares[3] == 0);
    assert_near(squares[2] / SPECTRUM_BINS, 1, 1e-5);
    batch_release(&batch);
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(a_list_is_the_same_however_it_was_saved)
{
    static const char *const lists[] = {
        "a.wav\tIt's one, two.\nmy clips/b.WAV\tsix\n",
        "a.wav It\u2019s  ONE-two!\rmy clips/b.WAV six",
        "\xef\xbb\xbf"
        "a.wav,It's one, two\r\n\r\n,\r\nmy clips\\b.WAV,six\r\n",
        "sep=;\nAudio files, with text\n\n\"a.wav\";\"\"\"It's\"\" one; two\"\nmy "
        "clips/b.WAV;six;\n",
        "# Made by hand\n a.wav | it's one two\nmy clips/b.WAV | six |\n",
        "wav_filename,wav_filesize,transcript\na.wav,32044,it's one, two\nmy "
        "clips/b.WAV,32044,six\n",
        "a.wav;0,5;it's one two\nmy clips/b.WAV;0,5;six\n",
        "Clips\nclient_id\tpath\tsentence\tage\n7\ta.wav\tit's one two\tteens\n8\tmy "
        "clips/b.WAV\tsix\t\n",
        "Text,File\n\"it's one, two\",a.wav\nsix,my clips/b.WAV\n",
    };
    char *folder = make_temporary_folder();
    write_clip(folder, "a.wav", HALF_A_SECOND);
    write_clip(folder, "my clips/b.WAV", HALF_A_SECOND);
    struct dataset *first = open_list(folder, lists[0]);
    assert_reference(first, SPLIT_TRAIN, 0, "it's one two");
    assert_reference(first, SPLIT_TRAIN, 1, "six");
    assert_true(territory_contains(first->territory, format_phrase("%s/a.wav", folder).text));
    assert_false(territory_contains(first->territory, format_phrase("%s/out.json", folder).text));
    for (size_t i = 1; i < COUNT_OF(lists); i++) {
        struct dataset *other = open_list(folder, lists[i]);
        assert_string_equal(other->fingerprint.text, first->fingerprint.text);
        dataset_close(other);
    }
    write_clip(folder, "a.wav", (struct sound){16000, 8000, 1, 0.5F});
    struct dataset *quieter = open_list(folder, lists[0]);
    assert_string_not_equal(quieter->fingerprint.text, first->fingerprint.text);
    dataset_close(quieter);
    dataset_close(first);
    remove_folder(folder);
}

TEST(bad_rows_are_left_out_or_refused_by_list_and_line)
{
    static const char *const cases[][2] = {
        {"a.wav\tab\ngone.wav\tab\n", "list.txt:2: "},
        {"gone.wav\tab\n", "gone.wav: No such file"},
        {"text.wav\tab\n", "text.wav: not audio"},
        {"a.wav\tab\na.wav\tb 2\n", "list.txt:2: the transcript has '2'"},
        {"a.wav\tcaf\u00e9\n", "list.txt:1: the transcript has '\u00e9'"},
        {"a.wav\tab\nTotal\t1\n", "list.txt:2: the row names no audio file"},
        {"a.wav\tab\tanna\n", "list.txt:1: more columns"},
        {"a.wav 3 a\na.wav b\n", "list.txt:2: no number follows"},
        {"a.wav\tabcdef\n", "holds no usable sample. Clips too short for their transcript"},
    };
    char *folder = make_temporary_folder();
    write_clip(folder, "a.wav", TENTH_OF_A_SECOND);
    write_clip(folder, "long.wav", (struct sound){16000, 16320, 1, 1});
    write_file(folder, "text.wav", "These are words, and not a sound.");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_file(folder, "list.txt", cases[i][0]);
        assert_refused(folder, "list.txt", request_for(TASK_TRANSCRIBE), cases[i][1]);
    }
    /* Nine frames give five outputs. */
    struct dataset *dataset =
        open_list(folder, "a.wav,abcde\na.wav,abbcd\na.wav,?\na.wav\nlong.wav,a\n");
    assert_int_equal(dataset->samples[SPLIT_TRAIN], 1);
    assert_note(dataset, 0, "an empty transcript were left out: 2,", "list.txt:3.");
    assert_note(dataset, 1, "too short for their transcript were left out: 1,", "list.txt:2.");
    assert_note(dataset, 2, "the 100 frames that toy takes were left out: 1,", "list.txt:5.");
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(folders_give_their_splits_at_any_level)
{
    static const struct {
        const char *name;
        int64_t samples[SPLITS];
    } cases[] = {
        {"above", {2, 0, 1}},
        {"above/LibriSpeech/", {2, 0, 1}},
        {"above/LibriSpeech/train-clean-100", {2, 0, 0}},
        {"above/LibriSpeech/dev-other/3/4", {0, 0, 1}},
        {"above/LibriSpeech/dev-other/3/4/3-4.trans.txt", {0, 0, 1}},
        {"lists", {1, 2, 0}},
    };
    char *folder = make_temporary_folder();
    write_file(folder, "above/LibriSpeech/CHAPTERS.TXT", "2 | 1 | 0.1 | train-clean-100\n");
    write_file(folder, "above/LibriSpeech/train-clean-100/1/2/1-2.trans.txt",
               "1-2-0 I'M\n1-2-1 A B\n");
    write_clip(folder, "above/LibriSpeech/train-clean-100/1/2/1-2-0.flac", TENTH_OF_A_SECOND);
    write_clip(folder, "above/LibriSpeech/train-clean-100/1/2/1-2-1.flac", TENTH_OF_A_SECOND);
    write_file(folder, "above/LibriSpeech/dev-other/3/4/3-4.trans.txt", "3-4-0 NO\r\n\r\n");
    write_clip(folder, "above/LibriSpeech/dev-other/3/4/3-4-0.wav", HALF_A_SECOND);
    write_clip(folder, "lists/a.wav", TENTH_OF_A_SECOND);
    write_file(folder, "lists/train.tsv", "a.wav\ta\n");
    write_file(folder, "lists/test.csv", "a.wav,a\na.wav,b\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct dataset *dataset = open_data(folder, cases[i].name, request_for(TASK_TRANSCRIBE));
        assert_memory_equal(dataset->samples, cases[i].samples, sizeof dataset->samples);
        assert_true(dataset->names_splits && dataset->holds_files);
        dataset_close(dataset);
    }
    struct dataset *dataset = open_data(folder, "above", request_for(TASK_TRANSCRIBE));
    assert_reference(dataset, SPLIT_TRAIN, 1, "a b");
    assert_int_equal(dataset->sequences->bucket_count, 2);
    assert_memory_equal(dataset->sequences->buckets, ((struct bucket_shape[]){{9, 3}, {49, 3}}),
                        2 * sizeof(struct bucket_shape));
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(a_clip_that_fails_later_leaves_a_hole_or_gets_a_stand_in_that_fits)
{
    enum { STEPS = 8 };
    char *folder = make_temporary_folder();
    write_clip(folder, "good.wav", TENTH_OF_A_SECOND);
    write_clip(folder, "nan.wav", (struct sound){16000, 1600, 1, NAN});
    write_clip(folder, "huge.wav", (struct sound){16000, 1600, 1, 1e37F});
    write_clip(folder, "grows.wav", TENTH_OF_A_SECOND);
    write_clip(folder, "long.wav", HALF_A_SECOND);
    struct dataset *dataset = open_list(
        folder, "good.wav a\nnan.wav b\nhuge.wav c\ngrows.wav d\nlong.wav e\nlong.wav f\n");
    write_clip(folder, "grows.wav", HALF_A_SECOND);

    struct batch batches[STEPS];
    struct loading loading = pass_over(dataset, SPLIT_TRAIN, 4);
    assert_int_equal(take_batches(loading, batches, 1), 3);
    ASSERT_ROWS(batches->lengths, 9, 1, 1, 1);
    ASSERT_ROWS(batches->targets, 3, IGNORED, IGNORED, IGNORED);
    ASSERT_ROWS(batches->target_lengths, 1, 0, 0, 0);
    for (int i = 9 * SPECTRUM_BINS; i < 4 * 9 * SPECTRUM_BINS; i++)
        assert_true(((float *)batches->input)[i] == 0);
    batch_release(batches);

    loading =
        (struct loading){dataset, SPLIT_TRAIN, 6, .batch = 2, .shard = {.ranks = 1}, .workers = 2};
    assert_int_equal(take_batches(loading, batches, STEPS), 3);
    for (int step = 0; step < STEPS; step++) {
        for (int slot = 0; slot < 2; slot++) {
            assert_true(batches[step].is_real[slot]);
            assert_int_equal(batches[step].lengths[slot], batches[step].bucket ? 49 : 9);
            assert_int_equal(batches[step].targets[slot], 3 + batches[step].indices[slot]);
        }
        batch_release(&batches[step]);
    }
    dataset_close(dataset);
    remove_folder(folder);
}

RUN_TESTS(CASE(spectrograms_agree_with_pytorch_at_any_rate_and_in_stereo),
          CASE(silence_gives_zeros_and_a_very_short_clip_one_frame),
          CASE(a_list_is_the_same_however_it_was_saved),
          CASE(bad_rows_are_left_out_or_refused_by_list_and_line),
          CASE(folders_give_their_splits_at_any_level),
          CASE(a_clip_that_fails_later_leaves_a_hole_or_gets_a_stand_in_that_fits))
