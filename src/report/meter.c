#include "report/meter.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_CELLS = 16, DEFAULT_COLUMNS = 80 };
static const double SECONDS_BETWEEN_LINES = 10;

static struct phrase time_left(const struct meter *meter, double now)
{
    if (meter->fraction < 0.02 || meter->fraction >= 1)
        return (struct phrase){""};
    const double seconds = (now - meter->paced_from) * (1 - meter->fraction) / meter->fraction;
    if (seconds < 100)
        return format_phrase("%.0f s left, ", ceil(seconds));
    return format_phrase("%.0f min left, ", seconds / 60);
}

static void draw_bar(struct meter *meter, const char *state)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    char cells[BAR_CELLS + 1] = "";
    for (int i = 0; i < BAR_CELLS; i++)
        cells[i] = i + 0.5 < meter->fraction * BAR_CELLS ? '#' : '-';
    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%.*s\033[K", (size.ws_col ? size.ws_col : DEFAULT_COLUMNS) - 1,
            format_phrase("[%s] %s", cells, state).text);
    meter->bar_showing = true;
}

static void show(struct progress *progress, const char *phase, double fraction, const char *note)
{
    struct meter *meter = (struct meter *)progress;
    const double now = clock_seconds();
    if (fraction == 0)
        meter->paced_from = now;
    if (!isnan(fraction))
        meter->fraction = fraction;
    const struct phrase state = format_phrase("%s: %s%s", meter->title.text,
                                              time_left(meter, now).text, *note ? note : phase);
    if (meter->draws_bar) {
        draw_bar(meter, state.text);
    } else if (now - meter->last_line >= SECONDS_BETWEEN_LINES) {
        fprintf(stderr, "%s\n", state.text);
        meter->last_line = now;
    }
}

void meter_init(struct meter *meter)
{
    const char *terminal = getenv("TERM"), *no_color = getenv("NO_COLOR");
    *meter = (struct meter){.progress = {show}};
    meter->draws_bar = isatty(STDERR_FILENO) && !(no_color && *no_color) &&
                       !(terminal && strcmp(terminal, "dumb") == 0);
}

void meter_begin(struct meter *meter, const char *title)
{
    char *printable = text_printable(title);
    meter->title = format_phrase("%s", printable);
    free(printable);
    meter->last_line = meter->paced_from = clock_seconds();
    meter->fraction = 0;
}

void meter_clear(struct meter *meter)
{
    if (meter->bar_showing)
        fputs("\r\033[K", stderr);
    meter->bar_showing = false;
}
