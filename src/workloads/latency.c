#include "workloads/latency.h"

#include "base/memory.h"
#include "base/statistics.h"
#include "base/text.h"

#include <math.h>

enum { SAMPLES_BEYOND = 5 };

double quantile_of(const double *sorted, size_t count, double share)
{
    /* 0.95 * 100 must not round up to the next rank. */
    return sorted[(size_t)fmax(ceil((double)count * share - 1e-9), 1) - 1];
}

/* The count of samples below a value is binomial if they are independent. In a queue slow ones come
 * in runs, which the counts of a few long stretches show. */
static double margin_of_rank(const double *seconds, size_t count, double value, double share)
{
    double *is_below = xcalloc(count, sizeof *is_below);
    for (size_t i = 0; i < count; i++)
        is_below[i] = seconds[i] <= value;
    const double seen = estimate_series(is_below, count).margin * (double)count;
    free(is_below);
    return fmax(student_t95(INFINITY) * sqrt((double)count * share * (1 - share)), seen);
}

static void record_percentile(json_t *record, int percent, size_t needed, const double *seconds,
                              const double *sorted, size_t count, const char *what)
{
    const struct phrase name = format_phrase("latency_p%d", percent);
    if (count < needed) {
        record_unknown(
            record, name.text, "s",
            format_phrase("it needs %zu %s, and there were %zu", needed, what, count).text);
        return;
    }
    const double share = percent / 100.0, rank = (double)count * share;
    const double value = quantile_of(sorted, count, share);
    const double margin = margin_of_rank(seconds, count, value, share);
    if (rank - margin < 1 || rank + margin > (double)count)
        record_metric(record, name.text, value, "s");
    else
        record_interval(record, name.text, value, sorted[(size_t)floor(rank - margin) - 1],
                        sorted[(size_t)ceil(rank + margin) - 1], "s");
}

static double *sorted_copy(const double *values, size_t count)
{
    double *sorted = xcalloc(count, sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = values[i];
    sort_rising(sorted, count);
    return sorted;
}

void record_latencies(json_t *record, const double *seconds, size_t count, const char *what)
{
    double *sorted = sorted_copy(seconds, count);
    record_percentile(record, 50, 1, seconds, sorted, count, what);
    record_percentile(record, 95, SAMPLES_FOR_P95, seconds, sorted, count, what);
    record_percentile(record, 99, SAMPLES_FOR_P99, seconds, sorted, count, what);
    free(sorted);
}

void record_distribution(json_t *record, const double *seconds, size_t count)
{
    static const double shares[] = {0.01, 0.05, 0.1,  0.2,  0.3,  0.4,   0.5,   0.6,   0.7,   0.8,
                                    0.85, 0.9,  0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999};
    double *sorted = sorted_copy(seconds, count);
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        if (rint((double)count * (1 - shares[i]) * 1e6) < SAMPLES_BEYOND * 1e6)
            break;
        record_append(record, "quantile_share", shares[i]);
        record_append(record, "quantile_seconds", quantile_of(sorted, count, shares[i]));
    }
    free(sorted);
}
