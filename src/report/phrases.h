/* How figures are worded, the same in the terminal and on pages. An unknown reads as "-". */
#pragma once

#include "analysis/groups.h"
#include "record/quality.h"

struct phrase percent_phrase(double share);
struct phrase accuracy_phrase(double share);
/* "(46.1-50.0)", or nothing */
struct phrase interval_phrase(struct figure, double divisor);
/* "200 GFLOP/s", "36.0 GB/s", "5.12 samples/s" */
struct phrase rate_phrase(double value, const char *unit);
/* What rate_phrase divides that value by. */
double rate_divisor(double value, const char *unit);

/* "AMD EPYC, 2 cores usable, AVX2, 23.5 GiB", and any GPUs */
struct phrase machine_phrase(const json_t *system);
/* "label (host): " if asked, or else nothing. */
struct phrase machine_prefix(bool is_wanted, const json_t *record);
/* "resnet50 threads=1, batch 16", with the machine in front if asked. */
struct phrase group_phrase(const struct run_group *, bool with_machine);

/* A dash for a GPU, whose speed they do not set. */
struct phrase threads_phrase(const json_t *record);

/* The {value, low, high} object at that path. */
struct figure figure_at(const json_t *, const char *path);
struct figure figure_of(const json_t *);

enum { FAMILIES = 8 };
/* "convolutions", "batch norm" and so on; the last is for the rest. */
extern const char *const family_names[FAMILIES];
int family_of(const char *operator_name);

/* "204 tokens/s", or "3.10 s of audio/s" */
struct phrase sequence_rate_phrase(double rate, bool is_audio);

/* The measure that a group's latest target is in, or else the one that speaks for its task.
 * QUALITIES if it was never tested. */
enum quality group_quality(const struct run_group *);
