#include "workloads/latency.h"

#include "base/statistics.h"
#include "base/text.h"

#include <math.h>

/* By nearest rank. The count of samples below the true value is binomial, which gives the ranks
 * that bound it. */
static void record_percentile(json_t *record, int percent, size_t needed, const double *sorted,
                              size_t count)
{
    const struct phrase name = format_phrase("latency_p%d", percent);
    const double rank = (double)count * percent / 100;
    const double margin = student_t95(INFINITY) * sqrt(rank * (100 - percent) / 100);
    const double value = sorted[(size_t)ceil(rank) - 1];
    if (count < needed)
        record_unknown(
            record, name.text, "s",
            format_phrase("it needs %zu timed batches, and there were %zu", needed, count).text);
    else if (rank - margin < 1 || rank + margin > (double)count)
        record_metric(record, name.text, value, "s");
    else
        record_interval(record, name.text, value, sorted[(size_t)floor(rank - margin) - 1],
                        sorted[(size_t)ceil(rank + margin) - 1], "s");
}

void record_latencies(json_t *record, double *seconds, size_t count)
{
    sort_rising(seconds, count);
    record_percentile(record, 50, 1, seconds, count);
    record_percentile(record, 95, SAMPLES_FOR_P95, seconds, count);
    record_percentile(record, 99, SAMPLES_FOR_P99, seconds, count);
}
