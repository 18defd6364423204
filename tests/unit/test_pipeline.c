#include "support.h"

#include "data/formats/crc32c.h"
#include "data/formats/pickle.h"
#include "workloads/data/look_alike.h"
#include "workloads/latency.h"

static struct box choose_given(void *box, int width, int height)
{
    (void)width;
    (void)height;
    return *(struct box *)box;
}

static void assert_same_pixels(struct image a, struct image b)
{
    assert_int_equal(a.width, b.width);
    assert_int_equal(a.height, b.height);
    for (int y = 0; y < a.height; y++)
        for (int x = 0; x < a.width; x++)
            assert_int_equal(a.pixels[y * a.stride + x] & 0xffffff,
                             b.pixels[y * b.stride + x] & 0xffffff);
}

static struct stored_image noisy_jpeg(int width, int height)
{
    struct buffer pixels = {0};
    char *bytes;
    size_t size;
    const struct image image = image_in(&pixels, width, height);
    for (int i = 0; i < width * height; i++)
        image.pixels[i] = (uint32_t)random_bits(1, (uint64_t)i);
    FILE *memory = open_memstream(&bytes, &size);
    jpeg_write(image, 90, memory);
    fclose(memory);
    buffer_release(&pixels);
    return (struct stored_image){ENCODING_FILE, (const uint8_t *)bytes, size};
}

TEST(decoding_a_crop_gives_the_pixels_of_the_whole)
{
    enum { WIDTH = 101, HEIGHT = 83 };
    const struct stored_image stored = noisy_jpeg(WIDTH, HEIGHT);
    struct buffer first = {0}, second = {0};
    struct image whole, part;
    ASSERT_OK(image_decode(&stored, &(struct decoding){0}, &first, &whole, &error));
    for (uint64_t round = 0; round < 600; round++) {
        struct box box = {(int)(random_bits(round, 0) % WIDTH),
                          (int)(random_bits(round, 1) % HEIGHT)};
        box.width = 1 + (int)(random_bits(round, 2) % (uint64_t)(WIDTH - box.left));
        box.height = 1 + (int)(random_bits(round, 3) % (uint64_t)(HEIGHT - box.top));
        ASSERT_OK(
            image_decode(&stored, &(struct decoding){choose_given, &box}, &second, &part, &error));
        assert_same_pixels(part, image_part(whole, box));
    }
    buffer_release(&first);
    buffer_release(&second);
    free((void *)stored.bytes);
}

TEST(a_truncated_jpeg_fails_even_for_a_crop_before_the_cut)
{
    struct stored_image stored = noisy_jpeg(64, 256);
    struct buffer pixels = {0};
    struct image image;
    struct error error;
    stored.size -= 100;
    assert_int_equal(image_decode(&stored,
                                  &(struct decoding){choose_given, &(struct box){0, 0, 8, 8}},
                                  &pixels, &image, &error),
                     ST_INVALID);
    assert_contains(error.text, "truncated");
    buffer_release(&pixels);
    free((void *)stored.bytes);
}

/* The means are those of 200,000 draws of torchvision's RandomResizedCrop.get_params at 500x375. */
TEST(random_crops_are_distributed_as_torchvision_s)
{
    enum { DRAWS = 100000 };
    const struct transform transform = {AUGMENT_RESIZED_CROP};
    double left = 0, top = 0, width = 0, height = 0;
    for (uint64_t i = 0; i < DRAWS; i++) {
        const struct box box = transform_source(&transform, random_bits(7, i), 500, 375);
        assert_true(box.left >= 0 && box.left + box.width <= 500 && box.top >= 0 &&
                    box.top + box.height <= 375);
        left += box.left;
        top += box.top;
        width += box.width;
        height += box.height;
    }
    assert_near(left / DRAWS, 109.0, 1);
    assert_near(top / DRAWS, 52.4, 1);
    assert_near(width / DRAWS, 281.7, 1.2);
    assert_near(height / DRAWS, 270.2, 1);
    const struct box sliver = transform_source(&transform, 0, 1000, 3);
    assert_true(sliver.width == 4 && sliver.height == 3 && sliver.left == 498);
}

enum { SIDE = 12, PAD = 4, SHIFTS = 2 * PAD + 1 };

static bool is_variant(const uint8_t *got, const uint32_t *pixels, int variant)
{
    const int left = variant % SHIFTS - PAD, top = variant / SHIFTS % SHIFTS - PAD;
    for (int at = 0; at < SIDE * SIDE; at++) {
        const int x = at % SIDE + left, y = at / SIDE + top;
        const bool inside = x >= 0 && x < SIDE && y >= 0 && y < SIDE;
        if (got[at] !=
            (inside ? pixels[y * SIDE + (variant >= SHIFTS * SHIFTS ? SIDE - 1 - x : x)] : 0))
            return false;
    }
    return true;
}

TEST(pad_and_crop_gives_every_shift_and_flip_and_nothing_else)
{
    const struct transform transform = {AUGMENT_PAD_CROP, 1, SIDE, SIDE, SIDE};
    uint32_t pixels[SIDE * SIDE];
    int seen[2 * SHIFTS * SHIFTS] = {0};
    for (uint32_t i = 0; i < SIDE * SIDE; i++)
        pixels[i] = i + 1;
    for (uint64_t i = 0; i < 3000; i++) {
        uint8_t got[SIDE * SIDE];
        int variant = 0;
        transform_apply(&transform, random_bits(3, i), (struct image){pixels, SIDE, SIDE, SIDE},
                        NULL, got);
        while (variant < (int)COUNT_OF(seen) && !is_variant(got, pixels, variant))
            variant++;
        assert_true(variant < (int)COUNT_OF(seen));
        seen[variant]++;
    }
    for (size_t variant = 0; variant < COUNT_OF(seen); variant++)
        assert_true(seen[variant] > 0);
}

static uint64_t digest_of(struct loading loading, int steps, int64_t *unreadable_count)
{
    struct loader loader;
    struct unreadable unreadable = {0};
    uint64_t digest = 0;
    ASSERT_OK(loader_start(&loader, &loading, &unreadable, &error));
    for (int step = 0; step < steps; step++) {
        const struct batch *batch;
        ASSERT_OK(loader_next(&loader, &batch, &error));
        digest = random_bits(digest, crc32c(batch->input, (size_t)loading.batch *
                                                              transform_bytes(&loading.transform)));
        digest = random_bits(digest, crc32c((const uint8_t *)batch->targets,
                                            (size_t)loading.batch * sizeof(int64_t)));
    }
    *unreadable_count = unreadable.count;
    loader_release(&loader);
    unreadable_release(&unreadable);
    return digest;
}

TEST(batches_depend_on_the_seed_and_not_on_the_workers)
{
    char *folder = make_temporary_folder();
    struct dataset *dataset;
    ASSERT_OK(look_alike_write(look_alike_find("imagenet"), folder, 21, 0, &no_progress, &error));
    write_file(folder, "train/n00000001/empty.jpg", "");
    ASSERT_OK(dataset_open(&(struct dataset_request){folder}, &dataset, &error));
    struct loading loading = {dataset,    SPLIT_TRAIN,
                              22,         .transform = {AUGMENT_RESIZED_CROP, 3, 72, 72, 82},
                              .batch = 5, .shard = {.ranks = 1}};
    int64_t unreadable;
    const uint64_t expected = digest_of(loading, 16, &unreadable);
    for (const int *workers = (const int[]){1, 2, 3, 17, 0}; *workers; workers++) {
        loading.workers = *workers;
        assert_true(digest_of(loading, 16, &unreadable) == expected);
        assert_int_equal(unreadable, 1);
    }
    loading.shard.seed = 1;
    assert_true(digest_of(loading, 16, &unreadable) != expected);
    dataset_close(dataset);
    remove_folder(folder);
}

TEST(an_epoch_has_no_sample_twice_and_the_next_has_another_order)
{
    enum { SAMPLES = 103, USED = 96 };
    const struct dataset dataset = {.samples = {SAMPLES}, .shuffles = true};
    const struct loading loading = {&dataset, .samples = SAMPLES, .batch = 4,
                                    .shard = {.ranks = 3}};
    int same = 0;
    for (int64_t epoch = 0; epoch < 3; epoch++) {
        bool seen[SAMPLES] = {0};
        for (int64_t at = epoch * USED; at < (epoch + 1) * USED; at++) {
            const int64_t index = loading_sample(&loading, at);
            assert_false(seen[index]);
            seen[index] = true;
            same += index == loading_sample(&loading, at + USED);
        }
    }
    assert_true(same < 20);
}

/* RFC 3720, B.4, and the usual check value. */
TEST(crc32c_matches_its_specification)
{
    uint8_t rising[32];
    for (size_t i = 0; i < sizeof rising; i++)
        rising[i] = (uint8_t)i;
    assert_int_equal(crc32c(rising, sizeof rising), 0x46dd794e);
    assert_int_equal(crc32c((const uint8_t *)"123456789", 9), 0xe3069283);
}

TEST(random_opcodes_give_a_value_or_a_sentence)
{
    static const char opcodes[] = "()]}KKKNRRabbehqqstu\x85\x86\x87\x8a\x93\x94\x01\x02";
    int accepted = 0;
    for (uint64_t round = 0; round < 300; round++) {
        uint8_t bytes[12] = {'(', ']', '}'};
        const size_t size = 4 + round % (sizeof bytes - 3);
        for (size_t i = 3; i < size; i++)
            bytes[i] =
                i + 1 == size ? '.' : (uint8_t)opcodes[random_bits(round, i) % strlen(opcodes)];
        struct pickle pickle;
        struct error error;
        if (pickle_parse(&pickle, bytes, size, &error) == ST_OK)
            accepted += pickle.root != NULL && !pickled_get(pickle.root, "data");
        else
            assert_contains(error.text, "the pickle");
        pickle_release(&pickle);
    }
    assert_in_range(accepted, 20, 280);
}

/* numpy.percentile(range(1, 501), p, method="inverted_cdf") */
TEST(percentiles_go_by_nearest_rank_and_need_enough_samples)
{
    double seconds[SAMPLES_FOR_P99];
    json_t *record = record_new("infer");
    for (int64_t i = 0; i < SAMPLES_FOR_P99; i++)
        seconds[i] = (double)random_permute(5, i, SAMPLES_FOR_P99) + 1;
    record_latencies(record, seconds, SAMPLES_FOR_P99, "batches");
    assert_near(record_value(record, "latency_p50"), 250, 0);
    assert_near(record_value(record, "latency_p95"), 475, 0);
    assert_near(record_value(record, "latency_p99"), 495, 0);
    record_latencies(record, seconds, SAMPLES_FOR_P99 - 1, "batches");
    assert_true(isnan(record_value(record, "latency_p99")));
    json_decref(record);
}

RUN_TESTS(CASE(decoding_a_crop_gives_the_pixels_of_the_whole),
          CASE(a_truncated_jpeg_fails_even_for_a_crop_before_the_cut),
          CASE(random_crops_are_distributed_as_torchvision_s),
          CASE(pad_and_crop_gives_every_shift_and_flip_and_nothing_else),
          CASE(batches_depend_on_the_seed_and_not_on_the_workers),
          CASE(an_epoch_has_no_sample_twice_and_the_next_has_another_order),
          CASE(crc32c_matches_its_specification), CASE(random_opcodes_give_a_value_or_a_sentence),
          CASE(percentiles_go_by_nearest_rank_and_need_enough_samples))
