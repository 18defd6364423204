/* A GPU at one end of the bus, with buffers on both sides, and the verified copies between them. */
#pragma once

#include "backend/cuda/bare_gpus.h"
#include "backend/cuda/cuda_backend.h"
#include "bench/rate.h"
#include "system/gpu_link.h"
#include "system/topology.h"

enum direction { TO_DEVICE, TO_HOST, BOTH_WAYS, DIRECTIONS };

struct bus_end {
    struct device *device;
    const struct gpu_facts *gpu;
    struct monitor *monitor;    /* or NULL */
    int node;                   /* the nearest, or ANY_NODE */
    struct gpu_link pcie, link; /* to the host; unknown until bus_end_read_link */

    /* Each source holds this GPU's own random pattern. */
    size_t bytes;
    char *host_source, *host_target, *device_source, *device_target;
    int pinned; /* how many of the host's two */
};

/* It must be closed, also on failure. */
enum status bus_end_open(struct bus_end *, int index, const struct topology *, struct error *);
void bus_end_close(struct bus_end *);

/* In place of any earlier buffers, with the host's pageable and on that node. ST_UNSUPPORTED if
 * they must be bound to it, and cannot be. */
enum status bus_end_allocate(struct bus_end *, size_t bytes, const struct topology *, int node,
                             bool must_bind, struct error *);
enum status bus_end_pin(struct bus_end *, struct error *);
/* While a copy runs, since an idle link slows down. */
enum status bus_end_read_link(struct bus_end *, struct error *);

/* The three parts of a measurement, for the first `bytes` of the buffers. */
enum status bus_end_clear(struct bus_end *, enum direction, size_t bytes, struct error *);
void bus_end_enqueue(const struct bus_end *, enum direction, size_t bytes, int64_t repeats);
enum status bus_end_verify(struct bus_end *, enum direction, size_t bytes, struct error *);

/* Both ways count together. The timings must be released, also on failure. */
enum status measure_copies(struct bus_end *, enum direction, size_t bytes, double seconds,
                           struct rate *, struct error *);
enum status measure_peer_copies(struct bus_end *from, struct bus_end *to, double seconds,
                                struct rate *, struct error *);

/* Adds "link" and "nominal" to a row about a measured rate in one direction. */
void add_link(json_t *row, struct gpu_link, double measured);
/* The link, unless the measured rate shows that the data took another. */
struct gpu_link plausible_link(struct gpu_link, double measured);
