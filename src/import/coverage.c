#include "import/coverage.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPEN = 1 << 20 };

static int by_start(const void *a, const void *b)
{
    const struct stretch *first = a, *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

/* Joins those that overlap, and keeps only the latest. */
static void close_all_but(struct coverage *coverage, size_t kept)
{
    struct stretch *open = coverage->open;
    size_t count = 0;
    qsort(open, coverage->count, sizeof *open, by_start);
    for (size_t i = 0; i < coverage->count; i++) {
        if (count && open[i].start <= open[count - 1].end)
            open[count - 1].end = fmax(open[count - 1].end, open[i].end);
        else
            open[count++] = open[i];
    }
    coverage->count = MIN(count, kept);
    for (size_t i = 0; i < count - coverage->count; i++)
        coverage->closed += open[i].end - open[i].start;
    memmove(open, open + count - coverage->count, coverage->count * sizeof *open);
}

void coverage_add(struct coverage *coverage, double start, double seconds)
{
    if (coverage->count == MOST_OPEN)
        close_all_but(coverage, MOST_OPEN / 2);
    APPEND(coverage->open, coverage->count, (struct stretch){start, start + seconds});
}

double coverage_finish(struct coverage *coverage)
{
    if (coverage->open)
        close_all_but(coverage, 0);
    const double seconds = coverage->closed;
    free(coverage->open);
    *coverage = (struct coverage){0};
    return seconds;
}
