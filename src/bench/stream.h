/* Times work that comes as a stream of equal pieces, each perhaps far too short to time alone. */
#pragma once

#include "bench/ceilings.h"
#include "bench/progress.h"

struct stream_work {
    void *context;
    enum status (*next)(void *context, struct error *); /* waits for one piece */
    double amount;                                      /* of one piece */
    int ahead; /* pieces that can be ready before they are asked for */
};

/* The timing must be released, also on failure. */
enum status measure_stream(const struct stream_work *, double seconds, struct progress *,
                           const char *phase, struct rate *, struct error *);
