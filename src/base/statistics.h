#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A mean and the half-width of its 95% interval, which is NaN for a single sample. */
struct estimate {
    double mean, margin;
};

bool all_finite(const float *values, size_t count);
double mean_of(const double *values, size_t count);
void sort_rising(double *values, size_t count);
/* Of at least one value. It sorts them. */
double median_of(double *values, size_t count);

/* The two-sided 95% point of Student's t. */
double student_t95(double degrees_of_freedom);

/* Few, long batches: each must outlast the correlation for their means to be independent. */
enum { SERIES_BATCHES = 6 };

/* For a series whose neighbours are correlated, as step times are: the method of batch means. */
struct estimate estimate_series(const double *values, size_t count);

/* Turns weights into whole shares, in their lowest terms or else as near as `most` units allow.
 * Each gets at least one. Gives their sum. */
int apportion(int *weights, int count, int most);
