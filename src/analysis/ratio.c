#include "analysis/compare.h"

#include "base/statistics.h"

#include <math.h>

enum { RUNS_THAT_SHOW_SPREAD = 3 };

/* A side's runs share their minutes, and a machine wanders between one sitting and the next about
 * as much as its runs scatter. Repeating does not average that out. */
static const double MOST_DRIFT = 0.05;

struct uncertainty {
    double variance, degrees; /* of a side's mean, and of that estimate */
    double drift;             /* a further variance, which is assumed */
    bool assumed;
};

static struct uncertainty uncertainty_of(const struct pooled *side)
{
    const double measured = pow(fmax(side->spread, side->within), 2);
    const double assumed =
        pow(ASSUMED_SPREAD, 2) + pow(isnan(side->within) ? ASSUMED_SPREAD : side->within, 2);
    if (side->runs < RUNS_THAT_SHOW_SPREAD)
        return (struct uncertainty){fmax(measured, assumed) / side->runs, INFINITY, 0, true};
    const double drift =
        side->disturbed ? pow(ASSUMED_SPREAD, 2) : fmin(measured, pow(MOST_DRIFT, 2));
    return (struct uncertainty){measured / side->runs, side->runs - 1, drift, side->disturbed};
}

struct log_ratio ratio_of(const struct pooled *a, const struct pooled *b)
{
    const struct uncertainty first = uncertainty_of(a), second = uncertainty_of(b);
    const double variance = first.variance + second.variance;
    /* Welch and Satterthwaite's degrees of freedom. */
    const double degrees = pow(variance, 2) / (pow(first.variance, 2) / first.degrees +
                                               pow(second.variance, 2) / second.degrees);
    const double measured = variance > 0 ? student_t95(degrees) * sqrt(variance) : 0;
    const double drift = student_t95(INFINITY) * sqrt(first.drift + second.drift);
    return (struct log_ratio){b->mean - a->mean, hypot(measured, drift),
                              first.assumed || second.assumed};
}

const char *verdict_of(struct log_ratio ratio, double tolerance)
{
    const double band = log1p(tolerance);
    if (ratio.value - ratio.margin > band)
        return "faster";
    if (ratio.value + ratio.margin < -band)
        return "slower";
    return fabs(ratio.value) + ratio.margin <= band ? "same" : "inconclusive";
}
