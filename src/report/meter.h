/* Progress on standard error: a bar on a terminal, and otherwise a plain line now and then. */
#pragma once

#include "base/text.h"
#include "bench/progress.h"

struct meter {
    struct progress progress;
    bool draws_bar, bar_showing;
    struct phrase title;
    double last_line, fraction;
    double paced_from; /* when the fraction began to move */
};

void meter_init(struct meter *);
void meter_begin(struct meter *, const char *title);
/* Takes the bar off the screen, before anything else is printed. */
void meter_clear(struct meter *);
