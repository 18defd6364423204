#include "base/memory.h"
#include "report/canvas.h"

#include <math.h>
#include <stdlib.h>

enum { LEFT = 52, RIGHT = 27, PLOT_HEIGHT = 200, BELOW = 40 };

struct line *chart_add_line(struct xy_chart *chart, const char *name, enum line_style style)
{
    if (chart->count == CHART_COLOURS)
        return NULL;
    chart->lines[chart->count] = (struct line){format_phrase("%s", name), style};
    return &chart->lines[chart->count++];
}

static bool is_drawable(double value)
{
    return fabs(value) < 1e100;
}

void line_add(struct line *line, struct point point)
{
    if (line && is_drawable(point.x) && is_drawable(point.y))
        APPEND(line->points, line->count, point);
}

static int by_x(const void *a, const void *b)
{
    const double first = ((const struct point *)a)->x, second = ((const struct point *)b)->x;
    return (first > second) - (first < second);
}

void line_sort(struct line *line)
{
    if (line->count)
        qsort(line->points, (size_t)line->count, sizeof *line->points, by_x);
}

struct extent {
    double low, high;
};

static void extend(struct extent *extent, const struct axis *axis, double value)
{
    if (is_drawable(value) && (!axis->is_log || value > 1e-100))
        *extent = (struct extent){fmin(extent->low, value), fmax(extent->high, value)};
}

static void draw_axes(struct canvas *canvas, const struct scale *x, const struct scale *y)
{
    for (int i = 0; i < y->tick_count; i++) {
        const double at = scale_pixel(y, y->ticks[i]);
        canvas_rule(canvas, x->from, at, x->to, at, "#e3e3e3");
        canvas_text(canvas, x->from - 6, at + 4, "end", CANVAS_WIDTH,
                    scale_label(y, y->ticks[i]).text);
    }
    for (int i = 0; i < x->tick_count; i++) {
        const double at = scale_pixel(x, x->ticks[i]);
        canvas_rule(canvas, at, y->from, at, y->from + 4, "#888");
        canvas_text(canvas, at, y->from + LINE_HEIGHT, "middle", CANVAS_WIDTH,
                    scale_label(x, x->ticks[i]).text);
    }
    canvas_rule(canvas, x->from, y->from, x->to, y->from, "#888");
    canvas_text(canvas, (x->from + x->to) / 2, y->from + 2 * LINE_HEIGHT + 1, "middle",
                CANVAS_WIDTH, x->axis.title);
    canvas_text(canvas, 0, y->to - 12, "start", CANVAS_WIDTH, y->axis.title);
}

static void draw_line(struct canvas *canvas, const struct line *line, const char *colour,
                      const struct scale *x, const struct scale *y)
{
    FILE *svg = canvas->stream;
    if (line->style != LINE_MARKERS_ONLY) {
        fprintf(svg,
                "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"%s\" "
                "stroke-linejoin=\"round\"%s points=\"",
                colour, line->style == LINE_GUIDE ? "1.3" : "1.8",
                line->is_estimate ? " stroke-dasharray=\"5 3\"" : "");
        for (const struct point *p = line->points; p < line->points + line->count; p++)
            fprintf(svg, "%.1f,%.1f ", scale_pixel(x, p->x), scale_pixel(y, p->y));
        fputs("\"/>\n", svg);
    }
    if (line->style == LINE_GUIDE || (line->style == LINE_PLAIN && line->count > 1))
        return;
    for (const struct point *p = line->points; p < line->points + line->count; p++) {
        const double at = scale_pixel(x, p->x);
        if (p->low < p->high)
            fprintf(svg, "<path d=\"M%.1f %.1fh8m-4 0V%.1fm-4 0h8\" stroke=\"%s\" fill=\"none\"/>",
                    at - 4, scale_pixel(y, p->low), scale_pixel(y, p->high), colour);
        fprintf(svg,
                "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.8\" stroke=\"%s\" fill=\"%s\" "
                "fill-opacity=\"0.75\"/>\n",
                at, scale_pixel(y, p->y), colour, line->is_estimate ? "#fff" : colour);
    }
}

static char *draw(const struct xy_chart *chart, const char *title, struct extent across,
                  struct extent up)
{
    const char *names[CHART_COLOURS], *colours[CHART_COLOURS];
    const struct line *drawn[CHART_COLOURS];
    int count = 0, coloured = 0;
    for (const struct line *line = chart->lines; line < chart->lines + chart->count; line++) {
        if (!line->count)
            continue;
        drawn[count] = line;
        names[count] = line->name.text;
        colours[count++] = line->style == LINE_GUIDE ? "#222" : chart_colours[coloured++];
    }
    struct canvas canvas;
    canvas_init(&canvas);
    const double top = canvas_legend(&canvas, count, names, colours) + LINE_HEIGHT + 10;
    const struct scale x =
        scale_over(chart->x, across.low, across.high, LEFT, CANVAS_WIDTH - RIGHT);
    const struct scale y = scale_over(chart->y, up.low, up.high, top + PLOT_HEIGHT, top);
    draw_axes(&canvas, &x, &y);
    for (int i = 0; i < count; i++)
        draw_line(&canvas, drawn[i], colours[i], &x, &y);
    return canvas_finish(&canvas, title, top + PLOT_HEIGHT + BELOW);
}

char *xy_chart_svg(struct xy_chart *chart, const char *title)
{
    struct extent across = {INFINITY, -INFINITY}, up = across;
    for (struct line *line = chart->lines; line < chart->lines + chart->count; line++) {
        line_sort(line);
        for (const struct point *p = line->points; p < line->points + line->count; p++) {
            extend(&across, &chart->x, p->x);
            extend(&up, &chart->y, p->y);
            extend(&up, &chart->y, p->low < p->high ? p->low : NAN);
            extend(&up, &chart->y, p->low < p->high ? fmin(p->high, 2 * p->y) : NAN);
        }
    }
    char *svg =
        across.low <= across.high && up.low <= up.high ? draw(chart, title, across, up) : NULL;
    for (int i = 0; i < chart->count; i++)
        free(chart->lines[i].points);
    chart->count = 0;
    return svg;
}
