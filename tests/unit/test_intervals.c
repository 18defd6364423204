/* Simulated machines whose steps are correlated and whose processes differ. */
#include "analysis/compare.h"
#include "support.h"

enum { STEPS = 60, TRIALS = 1500 };

static double normal(uint64_t *draws)
{
    float pair[2];
    random_fill_normal(pair, 99, (int64_t)(2 * (*draws)++), 2, 1);
    return pair[0];
}

/* Records of fresh processes, each `spread` away from a true speed of `speed`. */
static json_t *simulate_runs(int runs, double speed, double spread, uint64_t *draws)
{
    json_t *records = json_array();
    for (int run = 0; run < runs; run++) {
        const double mean = exp(spread * normal(draws)) / speed;
        double seconds[STEPS], memory = normal(draws);
        for (int step = 0; step < STEPS; step++) {
            memory = 0.6 * memory + 0.8 * normal(draws);
            seconds[step] = mean * (1 + 0.03 * memory);
        }
        const struct timing timing = {seconds, .steps = STEPS,
                                      .step = estimate_series(seconds, STEPS)};
        json_t *record = record_new("train");
        timing_record_rate(&timing, record, "throughput", 1, "samples/s");
        json_array_append_new(records, record);
    }
    return records;
}

static struct run_group pooled_runs(int runs, double speed, double spread, uint64_t *draws)
{
    struct run_groups groups;
    json_t *records = simulate_runs(runs, speed, spread, draws);
    groups_init(&groups, records, true);
    assert_int_equal(groups.count, 1);
    const struct run_group group = {.pooled = groups.all[0].pooled, .figure = groups.all[0].figure};
    groups_release(&groups);
    json_decref(records);
    return group;
}

static double coverage_of_mean(int runs, double spread)
{
    uint64_t draws = 0;
    int covered = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        const struct figure figure = pooled_runs(runs, 100, spread, &draws).figure;
        covered += figure.low <= 100 && 100 <= figure.high;
    }
    return (double)covered / TRIALS;
}

TEST(the_interval_across_processes_covers_95_percent)
{
    assert_near(coverage_of_mean(3, 0.08), 0.95, 0.015);
    assert_near(coverage_of_mean(8, 0.08), 0.95, 0.015);
    assert_near(coverage_of_mean(5, 0), 0.965, 0.025);
    /* Which is why one process's own interval is never used for a verdict. */
    assert_true(coverage_of_mean(1, 0.08) < 0.3);
}

struct outcome {
    double coverage, called_different;
};

/* Each side's sitting is `drift` away from its machine's true speed. */
static struct outcome compare_many(int runs, double true_ratio, double spread, double drift)
{
    uint64_t draws = 0;
    struct outcome outcome = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        const double first = 100 * exp(drift * normal(&draws));
        const double second = 100 * true_ratio * exp(drift * normal(&draws));
        const struct run_group a = pooled_runs(runs, first, spread, &draws);
        const struct run_group b = pooled_runs(runs, second, spread, &draws);
        const struct log_ratio ratio = ratio_of(&a.pooled, &b.pooled);
        const char *verdict = verdict_of(ratio, 0.05);
        outcome.coverage += (fabs(ratio.value - log(true_ratio)) <= ratio.margin) / (double)TRIALS;
        outcome.called_different +=
            (strcmp(verdict, "faster") == 0 || strcmp(verdict, "slower") == 0) / (double)TRIALS;
    }
    return outcome;
}

TEST(the_interval_of_a_ratio_covers_95_percent)
{
    assert_near(compare_many(1, 1.5, ASSUMED_SPREAD, 0).coverage, 0.95, 0.015);
    assert_near(compare_many(3, 1.5, 0.08, 0.05).coverage, 0.96, 0.02);
    assert_near(compare_many(8, 1.5, 0.08, 0.05).coverage, 0.95, 0.015);
    assert_near(compare_many(8, 1.5, 0.02, 0.02).coverage, 0.95, 0.015);
}

TEST(a_machine_does_not_differ_from_itself_but_from_one_twice_as_fast)
{
    for (int runs = 1; runs <= 5; runs += 2) {
        assert_true(compare_many(runs, 1, 0.05, 0.03).called_different < 0.01);
        assert_true(compare_many(runs, 2, 0.05, 0.03).called_different > 0.99);
    }
}

RUN_TESTS(CASE(the_interval_across_processes_covers_95_percent),
          CASE(the_interval_of_a_ratio_covers_95_percent),
          CASE(a_machine_does_not_differ_from_itself_but_from_one_twice_as_fast))
