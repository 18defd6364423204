/* The events of a trace in Chrome's format, one at a time and in little memory. */
#pragma once

#include "import/log.h"

struct trace_event {
    struct phrase name, category, process;
    char phase;
    double start, seconds;
};

struct trace_reader {
    void (*take)(void *context, const struct trace_event *);
    void *context;

    struct phrase gpu; /* the first that the trace names */
    double world_size; /* or 0 */
    bool is_cut;
};

/* Fill in the first group of members. A trace that is cut short or damaged gives what came before.
 */
enum status trace_read_events(struct trace_reader *, gzFile, struct error *);
