/* The search for a rate against a simulated server, so that nothing here depends on the machine. */
#include "support.h"

#include "workloads/serving/search.h"

static const double SERVICE = 0.05;

/* One worker that takes requests in order. */
struct queue {
    struct target target;
    int64_t slow_requests; /* the first so many take two seconds */
    double seconds;        /* of all its trials */
};

static enum status bear(struct target *target, struct load_trial *trial, struct error *error)
{
    (void)error;
    struct queue *queue = (struct queue *)target;
    trial_begin(trial);
    for (double free_at = trial->started, due; isfinite(due = trial_due(trial, free_at));) {
        const int64_t number = trial_offer(trial, due, 0);
        free_at = fmax(free_at, due) + (queue->slow_requests-- > 0 ? 2 : SERVICE);
        trial_serve(trial, number, free_at);
    }
    queue->seconds += trial->last_end - trial->started;
    return ST_OK;
}

static enum status search(struct queue *queue, double limit, double *rate, struct error *error)
{
    json_t *record = record_new("infer");
    const struct load load = {.samples = 1, .duration = 10, .limit = limit};
    const enum status status = search_rate(&queue->target, load, record, NULL, error);
    *rate = record_value(record, "max_rate");
    json_decref(record);
    return status;
}

TEST(a_limit_just_above_a_lone_request_is_given_up_within_a_trial_s_work)
{
    struct queue queue = {{bear}};
    struct error error;
    double rate;
    assert_int_equal(search(&queue, 1.1 * SERVICE, &rate, &error), ST_MISSED_TARGET);
    assert_contains(error.text, "down to 0.625 a second: one request alone takes 50.0 ms");
    assert_true(queue.seconds < 600 * SERVICE);
}

/* By Erlang's formula for M/D/1, 1% wait for over one service at a utilisation of 0.135. The 510
 * requests of a trial tell that only roughly. */
TEST(a_limit_that_only_a_low_rate_meets_is_found)
{
    double rate;
    ASSERT_OK(search(&(struct queue){{bear}}, 2 * SERVICE, &rate, &error));
    assert_near(rate * SERVICE, 0.135, 0.05);
}

TEST(a_server_s_slow_first_answers_do_not_decide_the_search)
{
    double usual, rate;
    ASSERT_OK(search(&(struct queue){{bear}}, 10 * SERVICE, &usual, &error));
    ASSERT_OK(search(&(struct queue){{bear}, 2}, 10 * SERVICE, &rate, &error));
    assert_near(rate, usual, 1e-3 * usual);
}

RUN_TESTS(CASE(a_limit_just_above_a_lone_request_is_given_up_within_a_trial_s_work),
          CASE(a_limit_that_only_a_low_rate_meets_is_found),
          CASE(a_server_s_slow_first_answers_do_not_decide_the_search))
