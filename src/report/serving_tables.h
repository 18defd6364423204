/* Served requests and tenants, for both the terminal and the report. */
#pragma once

#include "record/record.h"
#include "report/table.h"

/* `infer` with --rate, --p99 or --url. */
bool record_is_served(const json_t *record);

/* "resnet50 at http://node:8000", "resnet50 in batches of up to 8" */
struct phrase served_phrase(const json_t *record);
/* "resnet50 takes 120 requests/s with a p99 within 50 ms." Empty unless it searched. */
struct phrase capacity_sentence(const json_t *record);

/* "1g.10gb", "2 cores", "64 SMs", "the whole GPU" */
struct phrase seat_phrase(const json_t *tenant);
/* "2 x resnet50 infer, batch 8", or a file's "3 tenants" */
struct phrase tenants_phrase(const json_t *record);
/* "MIG", "time slicing", "separate cores" */
const char *mode_words(const json_t *record);
struct table tenants_table(const json_t *record);
/* The totals, the worst slowdown and the energy. */
struct phrase sharing_sentence(const json_t *record);
/* Of its multiprocessors, or else of its cores; NaN if only the device's is known. */
double tenant_activity(const json_t *tenant);
