#include "base/memory.h"
#include "report/canvas.h"
#include "report/fleet.h"
#include "report/markup.h"

#include <math.h>

enum { WIDEST_CELL = 110, LEAST_FOR_NAMES = 55, NAMED_HEIGHT = 36 };
enum shade { FASTER, USUAL, SLOWER, FAR_SLOWER, UNKNOWN, SHADES };
static const char *const shade_colours[SHADES] = {"#7fb8d8", "#dcebf4", "#f2cf7f", "#ea8f4d",
                                                  "#d9d9d9"};

static enum shade shade_of(const json_t *ratio, double tolerance)
{
    const double value = json_number_value(ratio);
    return !json_is_number(ratio)       ? UNKNOWN
           : value > 1 + tolerance      ? FASTER
           : value >= 1 - tolerance     ? USUAL
           : value >= 1 - 3 * tolerance ? SLOWER
                                        : FAR_SLOWER;
}

static double draw_legend(struct canvas *canvas, double tolerance)
{
    const struct phrase within = format_phrase("within %g%%", 100 * tolerance),
                        far = format_phrase("over %g%% slower", 300 * tolerance);
    const char *const names[SHADES] = {"faster", within.text, "slower", far.text, "no result"};
    return canvas_legend(canvas, SHADES, names, shade_colours);
}

char *heat_map_svg(const json_t *hosts, const json_t *ratios, const json_t *marked,
                   double tolerance, const char *title)
{
    const double count = (double)json_array_size(hosts),
                 columns = count <= 64 ? fmin(fmax(ceil(sqrt(count)), 4), 8)
                                       : 10 * ceil(sqrt(count * 1.6) / 10),
                 width = fmin((CANVAS_WIDTH - 2) / columns, WIDEST_CELL),
                 height = width >= LEAST_FOR_NAMES - 1 ? NAMED_HEIGHT : width;
    struct canvas canvas;
    if (count == 0)
        return NULL;
    canvas_init(&canvas);
    const double top = draw_legend(&canvas, tolerance) + 4;
    FOR_EACH (host, hosts) {
        const json_t *ratio = json_array_get(ratios, host_index);
        const double x = 1 + fmod((double)host_index, columns) * width,
                     y = top + floor((double)host_index / columns) * height;
        const struct phrase share = json_is_number(ratio)
                                        ? format_phrase("%.0f%%", 100 * json_number_value(ratio))
                                        : (struct phrase){"-"};
        fprintf(canvas.stream,
                "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"%s><title>",
                x, y, 0.9 * width, height - 0.1 * width * (height == width) - 4 * (height != width),
                shade_colours[shade_of(ratio, tolerance)],
                json_object_get(marked, string_of(host)) ? " stroke=\"#000\" stroke-width=\"1.5\""
                                                         : "");
        write_escaped(canvas.stream, format_phrase("%.200s: %s", string_of(host), share.text).text);
        fputs("</title></rect>", canvas.stream);
        if (height != width) {
            canvas_text(&canvas, x + 0.45 * width, y + 13, "middle", 0.9 * width, string_of(host));
            canvas_text(&canvas, x + 0.45 * width, y + 27, "middle", 0.9 * width, share.text);
        }
    }
    return canvas_finish(&canvas, title, top + ceil(count / columns) * height + 2);
}
