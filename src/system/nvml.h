/* One GPU as NVML sees it. This header needs none of NVIDIA's. */
#pragma once

#include "base/text.h"
#include "record/record.h"

/* In bytes, seconds, hertz, watts, joules and degrees Celsius, with shares out of 1. */
enum gauge {
    GAUGE_BUSY, /* like the next two, a mean over as much as the last second */
    GAUGE_MEMORY_BUSY,
    GAUGE_POWER,
    GAUGE_ENERGY,
    GAUGE_MEMORY_USED,
    GAUGE_CLOCK,
    GAUGE_MEMORY_CLOCK,
    GAUGE_TEMPERATURE,
    GAUGE_SLOWDOWNS, /* bit k for slowdown k */
    /* These four are means from one monitor_mark to the next. */
    GAUGE_SM_ACTIVITY,
    GAUGE_TENSOR_ACTIVITY,
    GAUGE_FP32_ACTIVITY,
    GAUGE_DRAM_ACTIVITY,
    CHANGING_GAUGES,

    GAUGE_CORRECTED_ERRORS = CHANGING_GAUGES,
    GAUGE_UNCORRECTED_ERRORS,
    GAUGE_PROCESSES,
    GAUGE_POWER_LIMIT,
    GAUGE_TOP_CLOCK,
    GAUGE_MIG_MODE,
    GAUGE_PCIE_GENERATION, /* an idle link drops to the first */
    GAUGE_PCIE_WIDTH,
    GAUGE_TOP_PCIE_GENERATION,
    GAUGE_TOP_PCIE_WIDTH,
    GAUGE_NVLINK_RATE, /* of one link, in one direction */
    GAUGE_C2C_LINKS,   /* between the chips of a Grace module */
    GAUGE_C2C_RATE,
    GAUGES
};

enum slowdown { SLOWED_BY_POWER_CAP, SLOWED_BY_HEAT, SLOWED_BY_HARDWARE, SLOWDOWNS };

/* For one thread at a time. */
struct monitor;

/* By the driver's UUID, as that of a card or of a MIG instance, or else by bus id. */
enum status monitor_open(const char *uuid, const char *bus_id, struct monitor **, struct error *);
void monitor_close(struct monitor *);
/* For one who speaks for all of a card's slices: gives the card's power and energy under MIG too.
 */
void monitor_claim_card(struct monitor *);

/* NaN if it cannot be had, and then monitor_obstacle says why. */
double monitor_read(struct monitor *, enum gauge);
struct phrase monitor_obstacle(const struct monitor *, enum gauge);
/* Marks must lie over 0.1 s apart. */
void monitor_mark(struct monitor *);
/* Whether any query found that the GPU has fallen off the bus. */
bool monitor_is_lost(const struct monitor *);

/* The active NVLinks that lead to "host", to "switch", to a bus id, or with NULL anywhere. */
int monitor_count_nvlinks(struct monitor *, const char *far_end);

/* Makes every query there is, and gives the query, code and meaning of each that failed. */
json_t *monitor_survey(struct monitor *);

/* Opens and initialises it, once. */
enum status nvml_start(struct error *);
/* As vendor_library_describe, or NULL in a build without NVML. */
json_t *nvml_describe(void);
/* "580.65.06", or empty. */
struct phrase nvml_driver_version(void);
