#include "analysis/compare.h"

#include "base/statistics.h"

#include <math.h>

enum { RUNS_THAT_SHOW_SPREAD = 3 };

/* The variance of a side's mean, and the degrees of freedom of that estimate. */
struct uncertainty {
    double variance, degrees;
    bool assumed;
};

static struct uncertainty uncertainty_of(const struct pooled *side)
{
    const double measured = pow(fmax(side->spread, side->within), 2);
    const double assumed =
        pow(ASSUMED_SPREAD, 2) + pow(isnan(side->within) ? ASSUMED_SPREAD : side->within, 2);
    if (side->runs < RUNS_THAT_SHOW_SPREAD)
        return (struct uncertainty){fmax(measured, assumed) / side->runs, INFINITY, true};
    /* Whatever disturbed one run may have slowed them all, and repeating does not average it out.
     */
    if (side->disturbed && assumed > measured / side->runs)
        return (struct uncertainty){assumed, INFINITY, true};
    return (struct uncertainty){measured / side->runs, side->runs - 1, false};
}

struct log_ratio ratio_of(const struct pooled *a, const struct pooled *b)
{
    const struct uncertainty first = uncertainty_of(a), second = uncertainty_of(b);
    const double variance = first.variance + second.variance;
    /* Welch and Satterthwaite's degrees of freedom. */
    const double degrees = pow(variance, 2) / (pow(first.variance, 2) / first.degrees +
                                               pow(second.variance, 2) / second.degrees);
    return (struct log_ratio){b->mean - a->mean,
                              variance > 0 ? student_t95(degrees) * sqrt(variance) : 0,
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
