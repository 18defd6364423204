#include "base/statistics.h"

#include "base/memory.h"

#include <math.h>

bool all_finite(const float *values, size_t count)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

double mean_of(const double *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum / (double)count;
}

double student_t95(double degrees_of_freedom)
{
    static const double table[] = {12.706, 4.303, 3.182, 2.776, 2.571};
    if (degrees_of_freedom < 6)
        return table[(int)fmax(degrees_of_freedom, 1) - 1];
    /* Fisher's expansion about the normal point; within 0.002 from six degrees on. */
    const double x = 1 / degrees_of_freedom;
    return 1.95996 + x * (2.37227 + x * (2.82250 + x * (2.55585 + x * 1.58953)));
}

struct estimate estimate_series(const double *values, size_t count)
{
    struct estimate estimate = {.mean = mean_of(values, count), .margin = NAN};
    const size_t batches = MIN(count, SERIES_BATCHES);
    if (batches < 2)
        return estimate;

    /* Weighted by length, since the batches differ by one sample. */
    double squares = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        const size_t first = batch * count / batches;
        const size_t length = (batch + 1) * count / batches - first;
        const double deviation = mean_of(values + first, length) - estimate.mean;
        squares += (double)length * deviation * deviation;
    }
    const double degrees = (double)(batches - 1);
    estimate.margin = student_t95(degrees) * sqrt(squares / degrees / (double)count);
    return estimate;
}

static int rising(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_rising(double *values, size_t count)
{
    qsort(values, count, sizeof *values, rising);
}

static int common_divisor(int a, int b)
{
    return b ? common_divisor(b, a % b) : a;
}

int apportion(int *weights, int count, int most)
{
    int divisor = 0, total = 0;
    for (int i = 0; i < count; i++)
        divisor = common_divisor(weights[i], divisor);
    for (int i = 0; i < count; i++)
        total += weights[i] /= MAX(divisor, 1);
    if (total <= most)
        return total;
    /* Sainte-Lague's method, after a first unit for each. */
    int *more = xcalloc((size_t)count, sizeof *more);
    for (total = count; total < most; total++) {
        int next = 0;
        for (int i = 1; i < count; i++)
            if (weights[i] / (more[i] + 1.5) > weights[next] / (more[next] + 1.5))
                next = i;
        more[next]++;
    }
    for (int i = 0; i < count; i++)
        weights[i] = more[i] + 1;
    free(more);
    return total;
}

double median_of(double *values, size_t count)
{
    sort_rising(values, count);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
