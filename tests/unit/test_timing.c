/* The timing loop against a simulated clock, so that nothing here depends on the machine. */
#include "support.h"

#include "bench/rate.h"

static double now;

static double simulated_clock(void)
{
    return now;
}

struct simulation {
    double (*seconds_at)(struct simulation *, int64_t step);
    uint64_t seed;
    int64_t steps;
    double memory; /* of the noise */
};

static enum status simulated_step(void *context, struct error *error)
{
    (void)error;
    struct simulation *simulation = context;
    now += simulation->seconds_at(simulation, simulation->steps);
    simulation->steps++;
    return ST_OK;
}

static struct timing simulate(struct simulation simulation, struct timing_policy policy)
{
    struct timing timing;
    const struct timed_work work = {&simulation, simulated_step, .clock = simulated_clock};
    ASSERT_OK(timing_run(&timing, &policy, &work, &error));
    assert_int_equal(timing.steps, simulation.steps);
    return timing;
}

static const struct timing_policy until_tight = {
    .warmup = -1, .duration = 20, .stops_when_tight = true};

static double slow_start(struct simulation *simulation, int64_t step)
{
    (void)simulation;
    return step < 4 ? 0.2 * (double)(5 - step) : 0.2;
}

static double slowing_down(struct simulation *simulation, int64_t step)
{
    (void)simulation;
    return 0.1 + 0.001 * (double)step;
}

static double throttled(struct simulation *simulation, int64_t step)
{
    (void)simulation;
    return 3 + (double)step;
}

/* 20 ms, with noise of 10% in which each step remembers 60% of the one before. */
static double correlated(struct simulation *simulation, int64_t step)
{
    float noise[2];
    random_fill_normal(noise, simulation->seed, 2 * step, 2, 0.8);
    simulation->memory = 0.6 * simulation->memory + noise[0];
    return 0.02 * (1 + 0.1 * simulation->memory);
}

TEST(counted_runs_take_exactly_their_steps)
{
    const int64_t cases[][3] = {{1, -1, 0}, {2, -1, 1}, {3, -1, 2},
                                {9, -1, 2}, {9, 0, 0},  {9, 5, 5}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct timing timing = simulate((struct simulation){slow_start},
                                        (struct timing_policy){cases[i][0], cases[i][1], INFINITY});
        assert_int_equal(timing.steps, cases[i][0]);
        assert_int_equal(timing.warmup, cases[i][2]);
        timing_release(&timing);
    }
}

TEST(warm_up_lasts_until_times_are_steady_and_a_tight_run_stops_early)
{
    struct timing timing = simulate((struct simulation){slow_start}, until_tight);
    assert_int_equal(timing.warmup, 6);
    assert_near(timing.step.mean, 0.2, 1e-9);
    assert_in_range(timing.steps - timing.warmup, 10, 11);
    assert_int_equal(timing.steadiness, STEADY);
    timing_release(&timing);
}

TEST(a_run_that_never_settles_is_labelled_and_ends_with_its_duration)
{
    const double start = now;
    struct timing timing = simulate((struct simulation){slowing_down}, until_tight);
    json_t *record = record_new("train");
    timing_record_samples(&timing, record);
    assert_true(json_is_false(json_at(record, "steady")));
    assert_contains(json_string_value(json_array_get(json_at(record, "warnings"), 0)), "settled");
    assert_near(now - start, 20.15, 0.15);
    json_decref(record);
    timing_release(&timing);
}

TEST(a_slowdown_shows_in_as_few_as_four_steps)
{
    for (int64_t steps = 4; steps <= 8; steps++) {
        struct timing timing =
            simulate((struct simulation){throttled}, (struct timing_policy){steps, 0, INFINITY});
        assert_int_equal(timing.steadiness, DRIFTING);
        timing_release(&timing);
    }
}

TEST(the_interval_covers_the_truth_although_steps_are_correlated)
{
    enum { RUNS = 2000 };
    int covered = 0;
    for (uint64_t run = 0; run < RUNS; run++) {
        struct timing timing = simulate((struct simulation){correlated, random_bits(1, run)},
                                        (struct timing_policy){300, -1, INFINITY});
        covered += fabs(timing.step.mean - 0.02) <= timing.step.margin;
        timing_release(&timing);
    }
    assert_near((double)covered / RUNS, 0.95, 0.015);
}

TEST(a_median_rate_heeds_neither_the_warm_up_nor_a_stall)
{
    double seconds[] = {0.1, 2, 100, 1, 4};
    struct rate rate = {{seconds, .steps = 5, .warmup = 1}, .amount = 12};
    assert_near(rate_median(&rate), 4, 0);
    assert_near(seconds[2], 100, 0);
    rate.timing.steps = 4;
    assert_near(rate_median(&rate), 6, 0);
    rate.timing.steps = 1;
    assert_true(isnan(rate_median(&rate)));
}

TEST(student_t_matches_the_published_table)
{
    const double table[][2] = {{1, 12.706}, {5, 2.571}, {6, 2.447}, {10, 2.228}, {120, 1.980}};
    for (size_t i = 0; i < COUNT_OF(table); i++)
        assert_near(student_t95(table[i][0]), table[i][1], 0.001);
}

RUN_TESTS(CASE(counted_runs_take_exactly_their_steps),
          CASE(warm_up_lasts_until_times_are_steady_and_a_tight_run_stops_early),
          CASE(a_run_that_never_settles_is_labelled_and_ends_with_its_duration),
          CASE(the_interval_covers_the_truth_although_steps_are_correlated),
          CASE(a_slowdown_shows_in_as_few_as_four_steps),
          CASE(a_median_rate_heeds_neither_the_warm_up_nor_a_stall),
          CASE(student_t_matches_the_published_table))
