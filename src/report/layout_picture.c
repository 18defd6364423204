/* A card's memory as a row of units, with its slices on them. */
#include "base/memory.h"
#include "report/canvas.h"
#include "report/mig_tables.h"

#include <math.h>
#include <string.h>

enum { MOST_UNITS = 16, TOP = 4, BOX_HEIGHT = 58, LETTERS_PER_UNIT = 3 };

struct box {
    int start, span;
};

static int whole_within(double value, int least, int most)
{
    return (int)fmin(fmax(value, least), most);
}

/* A slice whose place is not known follows the one before it. */
static struct box box_of(const json_t *slice, struct box before)
{
    const double start = number_at(slice, "start");
    const int first =
        whole_within(isnan(start) ? before.start + before.span : start, 0, MOST_UNITS - 1);
    return (struct box){first, whole_within(number_at(slice, "span"), 1, MOST_UNITS - first)};
}

static int units_of(const json_t *layout)
{
    int units = whole_within(number_at(layout, "memory_units"), 1, MOST_UNITS);
    struct box box = {0};
    FOR_EACH (slice, json_at(layout, "slices")) {
        box = box_of(slice, box);
        units = MAX(units, box.start + box.span);
    }
    return units;
}

struct phrase layout_strip(const json_t *layout)
{
    struct phrase strip = {""};
    struct box box = {0};
    for (int unit = units_of(layout); unit > 0; unit--)
        text_append(strip.text, sizeof strip.text, "|..");
    FOR_EACH (slice, json_at(layout, "slices")) {
        box = box_of(slice, box);
        const int letters = LETTERS_PER_UNIT * box.span;
        memcpy(strip.text + (ptrdiff_t)LETTERS_PER_UNIT * box.start,
               format_phrase("|%-*.2s", letters, text_at(slice, "profile")).text, (size_t)letters);
    }
    text_append(strip.text, sizeof strip.text, "|");
    return strip;
}

static void draw_box(struct canvas *canvas, struct box box, double unit, const char *style)
{
    fprintf(canvas->stream, "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"4\" %s/>",
            box.start * unit + 2, TOP, box.span * unit - 4, BOX_HEIGHT, style);
}

/* The index of its tenant among `names`, which it is added to. -1 if it has none. */
static int colour_of(const json_t *slice, const char **names, int *count)
{
    const char *name = text_at(slice, "tenant");
    for (int i = 0; i < *count; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    if (!*name || *count == CHART_COLOURS)
        return -1;
    names[*count] = name;
    return (*count)++;
}

char *layout_svg(const json_t *layout, const char *title, bool is_estimate)
{
    const int units = units_of(layout);
    const double unit = (double)CANVAS_WIDTH / units;
    const char *names[CHART_COLOURS];
    int count = 0;
    unsigned taken = 0;
    struct box box = {0};
    struct canvas canvas;
    if (!json_array_size(json_at(layout, "slices")))
        return NULL;
    canvas_init(&canvas);
    FOR_EACH (slice, json_at(layout, "slices")) {
        box = box_of(slice, box);
        taken |= ((1U << box.span) - 1) << box.start;
        const int index = colour_of(slice, names, &count);
        const char *colour = chart_colours[index < 0 ? CHART_COLOURS - 1 : index],
                   *profile = text_at(slice, "profile");
        const double middle = (box.start + box.span / 2.0) * unit, room = box.span * unit - 4;
        draw_box(
            &canvas, box, unit,
            format_phrase("fill=\"%s\" fill-opacity=\"0.25\" stroke=\"%s\" stroke-width=\"2\"%s",
                          colour, colour, is_estimate ? " stroke-dasharray=\"6 3\"" : "")
                .text);
        const int size = (int)strcspn(profile, ".");
        canvas_text(&canvas, middle, TOP + 17, "middle", room,
                    format_phrase("%.*s", size, profile).text);
        canvas_text(&canvas, middle, TOP + 33, "middle", room,
                    profile + size + (profile[size] != '\0'));
        canvas_text(&canvas, middle, TOP + 49, "middle", room,
                    format_phrase("%.0f SMs", number_at(slice, "multiprocessors")).text);
    }
    for (int i = 0; i < units; i++) {
        if (taken >> i & 1)
            continue;
        draw_box(&canvas, (struct box){i, 1}, unit, "fill=\"none\" stroke=\"#ccc\"");
        canvas_text(&canvas, (i + 0.5) * unit, TOP + 33, "middle", unit, "unused");
    }
    fprintf(canvas.stream, "<g transform=\"translate(2 %d)\">", TOP + BOX_HEIGHT + 8);
    const double legend = count ? canvas_legend(&canvas, count, names, chart_colours) : 0;
    fputs("</g>", canvas.stream);
    return canvas_finish(&canvas, title, TOP + BOX_HEIGHT + 10 + legend);
}
