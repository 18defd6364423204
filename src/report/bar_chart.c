#include "base/memory.h"
#include "report/canvas.h"

#include <math.h>
#include <stdlib.h>

/* A bar lies under its label, so that a long name takes nothing from its length. */
enum { ROW_HEIGHT = 41, BAR_HEIGHT = 14, LEFT = 4, RIGHT = 22, BELOW = 40, HATCH_SPACING = 6 };

struct bar *chart_add_bar(struct bar_chart *chart, const char *label)
{
    APPEND(chart->bars, chart->count, (struct bar){.label = format_phrase("%s", label)});
    return &chart->bars[chart->count - 1];
}

static double part_length(const struct bar *bar, int part)
{
    return bar->parts[part] > 0 && bar->parts[part] < 1e100 ? bar->parts[part] : 0;
}

static double bar_length(const struct bar *bar)
{
    double length = 0;
    for (int part = 0; part < CHART_COLOURS; part++)
        length += part_length(bar, part);
    return length;
}

/* Drawn as lines and not as a pattern, whose id would have to be unique within a page. */
static void hatch(struct canvas *canvas, double from, double to, double top)
{
    fputs("<path class=\"hatch\" stroke=\"#fff\" stroke-width=\"2\" d=\"", canvas->stream);
    for (int i = 0; from + (i + 1) * HATCH_SPACING <= to; i++)
        fprintf(canvas->stream, "M%.1f %.1fl%d -%d", from + i * HATCH_SPACING, top + BAR_HEIGHT,
                HATCH_SPACING, BAR_HEIGHT);
    fputs("\"/>", canvas->stream);
}

static void draw_bar(struct canvas *canvas, const struct bar *bar, const struct scale *x,
                     double row)
{
    const double top = row + LINE_HEIGHT;
    canvas_text(canvas, x->from, top - 4, "start", x->to - x->from - text_width(bar->note.text) - 6,
                bar->label.text);
    canvas_text(canvas, x->to, top - 4, "end", CANVAS_WIDTH, bar->note.text);
    double start = 0;
    for (int part = 0; part < CHART_COLOURS; part++) {
        const double from = scale_pixel(x, start),
                     to = scale_pixel(x, start += part_length(bar, part));
        if (to > from)
            fprintf(canvas->stream,
                    "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>", from,
                    top, to - from, BAR_HEIGHT, chart_colours[part]);
    }
    if (bar->is_estimate)
        hatch(canvas, x->from, scale_pixel(x, start), top);
    if (bar->low < bar->high)
        fprintf(canvas->stream,
                "<path d=\"M%.1f %.1fv8m0 -4H%.1fm0 -4v8\" stroke=\"#111\" stroke-width=\"1.3\" "
                "fill=\"none\"/>\n",
                scale_pixel(x, bar->low), top + 3, scale_pixel(x, bar->high));
}

static char *draw(const struct bar_chart *chart, const char *title, double longest)
{
    const char *names[CHART_COLOURS], *colours[CHART_COLOURS];
    int named = 0;
    for (int part = 0; part < CHART_COLOURS && chart->part_names[part]; part++) {
        bool shows = false;
        for (int i = 0; i < chart->count; i++)
            shows |= part_length(&chart->bars[i], part) > longest / 1000;
        names[named] = chart->part_names[part];
        colours[named] = chart_colours[part];
        named += shows;
    }
    struct canvas canvas;
    canvas_init(&canvas);
    const double top = canvas_legend(&canvas, named, names, colours);
    const double bottom = top + chart->count * ROW_HEIGHT;
    const struct scale x = scale_over((struct axis){0}, 0, longest, LEFT, CANVAS_WIDTH - RIGHT);
    for (int i = 0; i < chart->count; i++) {
        const double row = top + i * ROW_HEIGHT, mark = scale_pixel(&x, chart->mark);
        fprintf(canvas.stream,
                "<rect x=\"%d\" y=\"%.1f\" width=\"%.1f\" height=\"%d\" fill=\"#f1f1f1\"/>", LEFT,
                row + LINE_HEIGHT, x.to - x.from, BAR_HEIGHT);
        draw_bar(&canvas, &chart->bars[i], &x, row);
        if (chart->mark > 0)
            canvas_rule(&canvas, mark, row + LINE_HEIGHT - 2, mark,
                        row + LINE_HEIGHT + BAR_HEIGHT + 4, "#d55e00");
    }
    canvas_rule(&canvas, x.from, bottom, x.to, bottom, "#888");
    for (int i = 0; i < x.tick_count; i++) {
        const double at = scale_pixel(&x, x.ticks[i]);
        canvas_rule(&canvas, at, bottom, at, bottom + 4, "#888");
        canvas_text(&canvas, at, bottom + LINE_HEIGHT, "middle", CANVAS_WIDTH,
                    scale_label(&x, x.ticks[i]).text);
    }
    canvas_text(&canvas, CANVAS_WIDTH / 2.0, bottom + 2 * LINE_HEIGHT + 1, "middle", CANVAS_WIDTH,
                chart->unit);
    return canvas_finish(&canvas, title, bottom + BELOW);
}

char *bar_chart_svg(struct bar_chart *chart, const char *title)
{
    double longest = 0;
    if (!chart->bars)
        return NULL;
    /* One very wide interval is cut off, so that it does not squeeze every bar. */
    for (const struct bar *bar = chart->bars; bar < chart->bars + chart->count; bar++)
        longest = fmax(longest, fmax(bar_length(bar), fmin(bar->high, 2 * bar_length(bar))));
    char *svg = longest > 1e-100 ? draw(chart, title, fmax(longest, chart->mark)) : NULL;
    free(chart->bars);
    chart->bars = NULL;
    chart->count = 0;
    return svg;
}
