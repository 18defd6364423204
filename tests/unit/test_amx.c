/* No loop of ours reaches AMX, so work that may use it gets no ceiling. The linker has the
 * processor seem to have it. */
#include "support.h"
#include "workloads/frameworks/trip.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
bool __wrap_cpu_has_tiles(void);
bool __wrap_cpu_has_tiles(void)
{
    return true;
}

bool __wrap_onednn_has_tiles(void);
bool __wrap_onednn_has_tiles(void)
{
    return true;
}

enum status __wrap_cpu_narrow_kernels(const char *, const struct vector_kernels **, struct error *);
enum status __wrap_cpu_narrow_kernels(const char *isa, const struct vector_kernels **narrow,
                                      struct error *error)
{
    (void)isa, (void)narrow, (void)error;
    return ST_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static struct ceiling ceiling_of_framework(enum precision precision)
{
    const struct job job = {.device = {&cpu_backend, {.threads = 1, .precision = precision}, true}};
    struct trip trip = {.job = &job, .record = json_pack("{s:{}}", "config")};
    ASSERT_OK(trip_measure_ceiling(&trip, &error));
    json_decref(trip.record);
    return trip.ceiling;
}

TEST(a_framework_has_a_ceiling_in_fp32_alone)
{
    const struct ceiling narrow = ceiling_of_framework(PRECISION_BF16);
    assert_true(isnan(narrow.flop_rate));
    assert_contains(narrow.obstacle.text, "AMX");
    assert_true(ceiling_of_framework(PRECISION_FP32).flop_rate > 0);
}

TEST(the_engine_has_one_only_while_it_emulates)
{
    const struct device_settings settings = {1, "baseline", PRECISION_BF16};
    struct device *device;
    struct ceiling emulated = {0}, real = {0};
    ASSERT_OK(cpu_backend.open(&settings, &device, &error));
    ASSERT_OK(raise_peak_flop_rate(device, &emulated, &error));
    assert_true(emulated.flop_rate > 0);
    device->isa = "avx512";
    ASSERT_OK(raise_peak_flop_rate(device, &real, &error));
    assert_true(isnan(real.flop_rate));
    assert_contains(real.obstacle.text, "AMX");
    cpu_backend.close(device);
}

RUN_TESTS(CASE(a_framework_has_a_ceiling_in_fp32_alone),
          CASE(the_engine_has_one_only_while_it_emulates))
