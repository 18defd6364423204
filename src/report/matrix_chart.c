#include "report/canvas.h"

#include <math.h>

enum { NAME_WIDTH = 110, LARGEST_CELL = 56, LEAST_FOR_VALUES = 38 };

static void draw_cell(struct canvas *canvas, double x, double y, double cell, double value,
                      double most)
{
    /* Never so dark that the figure on it cannot be read. */
    fprintf(canvas->stream,
            "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\" "
            "fill-opacity=\"%.2f\"/>",
            x, y, cell - 1, cell - 1, chart_colours[0], 0.05 + 0.55 * value / most);
    if (cell >= LEAST_FOR_VALUES)
        canvas_text(canvas, x + cell / 2, y + cell / 2 + 4, "middle", cell,
                    format_number(value).text);
}

char *matrix_chart_svg(const struct matrix_chart *chart, const char *title)
{
    double least = INFINITY, most = 0;
    for (int i = 0; i < chart->side * chart->side; i++) {
        const double value = chart->values[i / chart->side][i % chart->side];
        least = value > 0 ? fmin(least, value) : least;
        most = fmax(most, value);
    }
    if (!(most > 0) || isinf(most))
        return NULL;
    const double cell = fmin((double)(CANVAS_WIDTH - NAME_WIDTH) / chart->side, LARGEST_CELL);
    const int named_every = (int)ceil((LINE_HEIGHT + 2) / cell);
    struct canvas canvas;
    canvas_init(&canvas);
    for (int row = 0; row < chart->side; row++) {
        const double y = LINE_HEIGHT + row * cell;
        if (row % named_every == 0) {
            canvas_text(&canvas, NAME_WIDTH - 6, y + cell / 2 + 4, "end", NAME_WIDTH - 8,
                        format_phrase("%s (%d)", chart->names[row].text, row + 1).text);
            canvas_text(&canvas, NAME_WIDTH + (row + 0.5) * cell, LINE_HEIGHT - 5, "middle",
                        CANVAS_WIDTH, format_phrase("%d", row + 1).text);
        }
        for (int column = 0; column < chart->side; column++)
            if (chart->values[row][column] > 0)
                draw_cell(&canvas, NAME_WIDTH + column * cell, y, cell, chart->values[row][column],
                          most);
    }
    const double bottom = 2 * LINE_HEIGHT + chart->side * cell;
    canvas_text(&canvas, NAME_WIDTH, bottom, "start", CANVAS_WIDTH,
                format_phrase("%s to %s %s", format_number(least).text, format_number(most).text,
                              chart->unit)
                    .text);
    return canvas_finish(&canvas, title, bottom + 6);
}
