/* The chart types, as SVG that stands alone. Solid is measured; hatched or dashed is not. */
#pragma once

#include "base/text.h"

enum { CHART_COLOURS = 8 };

struct axis {
    const char *title;
    bool is_log, is_whole;
    bool is_bytes; /* only with is_log, whose ticks are then powers of two */
};

/* `low` and `high` draw an interval, unless they are NaN or equal. */
struct point {
    double x, y, low, high;
};

enum line_style { LINE_WITH_MARKERS, LINE_PLAIN, LINE_MARKERS_ONLY, LINE_GUIDE };

struct line {
    struct phrase name;
    enum line_style style;
    bool is_estimate;
    struct point *points;
    int count;
};

struct xy_chart {
    struct axis x, y;
    struct line lines[CHART_COLOURS];
    int count;
};

/* NULL once the chart is full. */
struct line *chart_add_line(struct xy_chart *, const char *name, enum line_style);
/* Does nothing for a NULL line, or for a point that the axes cannot show. */
void line_add(struct line *, struct point);
/* From left to right. */
void line_sort(struct line *);

struct bar {
    struct phrase label, note;
    double parts[CHART_COLOURS], low, high;
    bool is_estimate;
};

struct bar_chart {
    const char *unit;
    const char *part_names[CHART_COLOURS]; /* none for bars of one part */
    double mark;                           /* a value to draw a line at, or 0 */
    struct bar *bars;
    int count;
};

struct bar *chart_add_bar(struct bar_chart *, const char *label);

enum { MATRIX_MOST_SIDE = 64 };

/* Rows and columns have the same names. A value of 0 is left blank. */
struct matrix_chart {
    const char *unit;
    int side;
    struct phrase names[MATRIX_MOST_SIDE];
    double values[MATRIX_MOST_SIDE][MATRIX_MOST_SIDE];
};

/* Each releases its chart and returns text to be freed, or NULL if there is nothing to draw. */
char *xy_chart_svg(struct xy_chart *, const char *title);
char *bar_chart_svg(struct bar_chart *, const char *title);
char *matrix_chart_svg(const struct matrix_chart *, const char *title);
