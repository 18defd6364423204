#include "report/canvas.h"

#include "base/memory.h"
#include "report/markup.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Okabe and Ito's colours, which stay apart for colour-blind readers, with greys at the end. */
const char *const chart_colours[CHART_COLOURS] = {"#0072b2", "#e69f00", "#009e73", "#d55e00",
                                                  "#cc79a7", "#56b4e9", "#555555", "#b8b8b8"};

static const double LETTER_WIDTH = 6.5;

void canvas_init(struct canvas *canvas)
{
    canvas->stream = open_memstream(&canvas->body, &canvas->size);
    if (!canvas->stream)
        BUG("out of memory");
}

char *canvas_finish(struct canvas *canvas, const char *title, double height)
{
    struct canvas whole;
    fclose(canvas->stream);
    canvas_init(&whole);
    fprintf(
        whole.stream,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"%d\" height=\"%.0f\" "
        "viewBox=\"0 0 %d %.0f\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12.5\" "
        "fill=\"#222\">",
        CANVAS_WIDTH, height, CANVAS_WIDTH, height);
    write_element(whole.stream, "title", title);
    fprintf(whole.stream, "%s</svg>\n", canvas->body);
    fclose(whole.stream);
    free(canvas->body);
    return whole.body;
}

double text_width(const char *text)
{
    return LETTER_WIDTH * (double)strlen(text);
}

void canvas_text(struct canvas *canvas, double x, double y, const char *anchor, double room,
                 const char *text)
{
    /* The middle goes, since names that share a start tend to differ at the end. */
    const int length = (int)strlen(text), fits = (int)(room / LETTER_WIDTH),
              half = MAX(fits / 2 - 1, 0);
    const struct phrase shown = length <= fits
                                    ? format_phrase("%s", text)
                                    : format_phrase("%.*s…%s", half, text, text + length - half);
    write_element(canvas->stream,
                  format_phrase("text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\"", x, y, anchor).text,
                  shown.text);
}

void canvas_rule(struct canvas *canvas, double x1, double y1, double x2, double y2,
                 const char *colour)
{
    fprintf(canvas->stream, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\"/>", x1, y1, x2, y2,
            colour);
}

double canvas_legend(struct canvas *canvas, int count, const char *const *names,
                     const char *const *colours)
{
    enum { SWATCH = 15, GAP = 10 };
    double x = 0, y = 0;
    for (int i = 0; i < count; i++) {
        const double width = SWATCH + text_width(names[i]);
        if (x > 0 && x + width > CANVAS_WIDTH) {
            x = 0;
            y += LINE_HEIGHT;
        }
        fprintf(canvas->stream,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"10\" height=\"10\" rx=\"2\" fill=\"%s\"/>", x,
                y + 3, colours[i]);
        canvas_text(canvas, x + SWATCH, y + 12.5, "start", CANVAS_WIDTH - SWATCH, names[i]);
        x += width + GAP;
    }
    return count ? y + LINE_HEIGHT + 6 : 0;
}

static void pick_linear_ticks(struct scale *scale)
{
    scale->low = fmin(scale->low, 0);
    if (scale->high - scale->low <= 1e-9 * fabs(scale->high))
        scale->high = scale->low + fmax(fabs(scale->low), 1);
    const double rough = (scale->high - scale->low) / 5, power = pow(10, floor(log10(rough)));
    double step = power * (rough <= power       ? 1
                           : rough <= 2 * power ? 2
                           : rough <= 5 * power ? 5
                                                : 10);
    step = scale->axis.is_whole ? fmax(step, 1) : step;
    scale->low = floor(scale->low / step + 1e-9) * step;
    scale->high = ceil(scale->high / step - 1e-6) * step;
    for (int i = 0; i < MAX_TICKS && scale->low + i * step < scale->high + step / 2; i++)
        scale->ticks[scale->tick_count++] = scale->low + i * step;
}

/* Tick i of 1, 2, 5, 10, 20 and so on. */
static double one_two_five(int i)
{
    const int decade = (int)floor(i / 3.0);
    return (const double[]){1, 2, 5}[i - 3 * decade] * pow(10, decade);
}

static void pick_fine_log_ticks(struct scale *scale)
{
    int first = 3 * (int)floor(log10(scale->low));
    while (one_two_five(first + 1) <= scale->low)
        first++;
    for (int i = first; scale->tick_count < 2 || one_two_five(i - 1) < scale->high; i++)
        scale->ticks[scale->tick_count++] = one_two_five(i);
    scale->low = scale->ticks[0];
    scale->high = scale->ticks[scale->tick_count - 1];
}

static void pick_log_ticks(struct scale *scale)
{
    /* Sizes and batches come in powers of two. */
    const double base = scale->axis.is_bytes || scale->axis.is_whole ? 2 : 10;
    const double first = floor(log(scale->low) / log(base) + 1e-9);
    const double last = fmax(ceil(log(scale->high) / log(base) - 1e-9), first + 1);
    const double stride = ceil((last - first) / (scale->axis.is_bytes ? 5 : 7));
    for (int i = 0; first + i * stride <= last; i++)
        scale->ticks[scale->tick_count++] = pow(base, first + i * stride);
    scale->low = pow(base, first);
    scale->high = pow(base, last);
}

struct scale scale_over(struct axis axis, double low, double high, double from, double to)
{
    struct scale scale = {axis, low, high, from, to};
    if (axis.is_log && !axis.is_bytes && !axis.is_whole && high <= 100 * low)
        pick_fine_log_ticks(&scale);
    else if (axis.is_log)
        pick_log_ticks(&scale);
    else
        pick_linear_ticks(&scale);
    return scale;
}

double scale_pixel(const struct scale *scale, double value)
{
    const double fraction = scale->axis.is_log
                                ? log(value / scale->low) / log(scale->high / scale->low)
                                : (value - scale->low) / (scale->high - scale->low);
    return scale->from + fmin(fmax(fraction, 0), 1) * (scale->to - scale->from);
}

struct phrase scale_label(const struct scale *scale, double value)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; scale->axis.is_bytes && value >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1024;
    return scale->axis.is_bytes ? format_phrase("%g %s", value, units[unit])
                                : format_phrase("%g", value);
}
