/* What the parts of the bus probe share. */
#pragma once

#include "probes/bus_end.h"
#include "probes/probe.h"

struct bus {
    const struct probe *probe;
    struct topology topology;
    struct bus_end *ends; /* the first gets the curves */
    int count;
    size_t bytes;   /* of a copy, outside the curves */
    double seconds; /* for each such figure */
    json_t *rows;   /* the record's "bus" */
};

/* Adds "bandwidth" and "to_host" to the row. */
enum status bus_measure_each_way(const struct bus *, struct bus_end *, json_t *row, struct error *);

/* Each GPU alone, all at once, and each to each. All but the first have pinned buffers. */
enum status bus_measure_gpus(const struct bus *, struct error *);
