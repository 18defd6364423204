/* What the charts are drawn with. */
#pragma once

#include "report/chart.h"

#include <stdio.h>

/* Narrow enough for its text to stay readable when it is scaled down to a phone. */
enum { CANVAS_WIDTH = 440, LINE_HEIGHT = 17, MAX_TICKS = 12 };

extern const char *const chart_colours[CHART_COLOURS];

struct canvas {
    FILE *stream;
    char *body;
    size_t size;
};

void canvas_init(struct canvas *);
/* Returns the whole SVG, to be freed. */
char *canvas_finish(struct canvas *, const char *title, double height);

/* `anchor` is "start", "middle" or "end". Text wider than `room` is cut short. */
void canvas_text(struct canvas *, double x, double y, const char *anchor, double room,
                 const char *text);
double text_width(const char *text);
void canvas_rule(struct canvas *, double x1, double y1, double x2, double y2, const char *colour);

/* Lays names out in rows from the top, and returns the height that they take. */
double canvas_legend(struct canvas *, int count, const char *const *names,
                     const char *const *colours);

/* Maps values onto pixels, and picks round ticks. */
struct scale {
    struct axis axis;
    double low, high, from, to;
    double ticks[MAX_TICKS];
    int tick_count;
};

struct scale scale_over(struct axis, double low, double high, double from, double to);
double scale_pixel(const struct scale *, double value);
struct phrase scale_label(const struct scale *, double value);
