/* Tables about GPUs and their bus, which both the terminal and the report show. */
#pragma once

#include "analysis/groups.h"
#include "report/table.h"

/* Rows for the table of a machine. */
void add_gpu_rows(struct table *, const json_t *system);
/* Of the record of `system`. */
struct table gpu_libraries_table(const json_t *record);

/* What NVML saw, with a column only for what some case has. */
struct table telemetry_table(const struct run_groups *, bool names_machines);

/* The metrics of a bus probe, which are also its series. */
enum { BUS_CURVES = 6 };
extern const struct bus_curve {
    const char *name, *metric;
    int directions;
    bool is_pinned;
} bus_curves[BUS_CURVES];

/* "PCIe 5 x16 (63.0 GB/s each way)", of the record's "bus" or one of its rows. */
struct phrase link_phrase(const json_t *row);

/* Of a bus probe's record. */
struct table bus_summary_table(const json_t *record);
struct table bus_sizes_table(const json_t *record);
struct table bus_nodes_table(const json_t *record);
struct table bus_gpus_table(const json_t *record);
struct table bus_peers_table(const json_t *record);
