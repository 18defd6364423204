/* A stretch of requests: when each is due, and what became of it. docs/serving.md has the method.
 */
#pragma once

#include "base/options.h"
#include "bench/progress.h"

enum arrivals { ARRIVALS_POISSON, ARRIVALS_CONSTANT };
extern const char *const arrival_names[];

struct load_config {
    double rate, limit;
    int arrivals;
};

/* For a config whose member `load` is the above. */
/* clang-format off */
#define DEMAND_OPTIONS(S, about_limit)                                                             \
    {"rate", "PER_S", REAL_AT(S, load.rate), .min = 1e-2, .max = 1e6, .flags = OPTION_SWEEP,       \
     .help = "requests of one sample arrive at this rate, however slowly they are answered"},      \
    {"p99", "TIME", REAL_AT(S, load.limit), .min = 1e-6, .max = 3600,                              \
     .flags = OPTION_SWEEP | OPTION_SECONDS | OPTION_BRIEF, .help = about_limit}

#define ARRIVALS_OPTION(S)                                                                         \
    {"arrivals", "KIND", CHOICE_AT(S, load.arrivals), .choices = arrival_names, .flags = OPTION_SWEEP, \
     .help = "how requests are spaced (default poisson)"}
/* clang-format on */

enum { MOST_REQUESTS = 20000000 };

/* Bad input if there would be too many requests. */
enum status load_describe(const struct load_config *, double duration, json_t *record,
                          struct error *);

struct load {
    double rate; /* NaN for a closed loop, where each answer brings the next request */
    int arrivals;
    uint64_t seed;
    int64_t concurrency; /* requests under way: in a closed loop so many, and else at most */
    int64_t samples;     /* in each request */
    double duration;
    int64_t least, most; /* requests, whatever the duration; 0 for no such bound */
    double limit;        /* a request that takes longer is late; may be NaN */
    bool gives_up;       /* as soon as over 1% of all are sure to be late */
    bool skips_idle;     /* when no request is under way, the next is due at once */
    double start;        /* on clock_seconds; 0 for at once */
};

struct load_trial {
    struct load load;
    struct progress *progress; /* may be NULL */
    const char *phase;

    double started, next_due, last_end;
    struct attempt {
        double due, lag, latency; /* the last is NaN unless it was served */
    } * attempts;
    int64_t offered, served, failed, late;
    bool gave_up;
    struct phrase first_failure;
    double queue_seconds, service_seconds, batches; /* sums, or NaN if the target does not say */
};

/* A model in this process, or a server. */
struct target {
    /* From trial_begin until every request has been served or has failed. */
    enum status (*bear)(struct target *, struct load_trial *, struct error *);
};

/* Fill in the first group of members. */
void trial_begin(struct load_trial *);
void trial_release(struct load_trial *);

/* When the next request is due, which in a closed loop is now. Infinite if there are no more. */
double trial_due(const struct load_trial *, double now);
/* Takes that request, and gives its number. It was sent `lag` after it was due. */
int64_t trial_offer(struct load_trial *, double due, double lag);
void trial_serve(struct load_trial *, int64_t number, double ended);
void trial_fail(struct load_trial *, const char *format, ...) PRINTF_LIKE(2);

/* The time in which the requests arrived, and that until the last answer if that is longer. */
double trial_arrival_seconds(const struct load_trial *);
double trial_seconds(const struct load_trial *);
/* Of the served requests' latencies. NaN if there are none. */
double trial_quantile(const struct load_trial *, double share);
/* Fails if no request was served. */
enum status trial_record(const struct load_trial *, json_t *record, struct error *);
/* Whether requests left so late that their latency is in good part the generator's. */
bool trial_lagged(const struct load_trial *);

/* Seconds from one arrival to the next. */
double arrival_gap(const struct load *, int64_t number);
