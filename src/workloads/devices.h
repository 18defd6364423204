/* From the flags that every workload shares to an open device. */
#pragma once

#include "backend/cpu/cpu.h"
#include "base/options.h"
#include "record/record.h"

struct device_config {
    const char *name;
    int64_t threads;
    int isa, precision;
    bool is_for_framework; /* which brings its own libraries, and has bf16 on any CPU */
};

extern const char *const precision_names[];

/* clang-format off */
#define DEVICE_OPTIONS(S, device)                                                                          \
    {"device", "NAME", "auto", TEXT_AT(S, device.name), .flags = OPTION_SWEEP,                     \
     .help = "auto, cpu, cuda[:N|:all], or reference for the slow plain kernels alone"},           \
    {"threads", "N", INT_AT(S, device.threads), .min = 1, .max = 4096, .flags = OPTION_SWEEP,      \
     .help = "threads of one rank (default: the usable cores, within the cgroup quota)"},          \
    {"isa", "NAME", CHOICE_AT(S, device.isa), .choices = cpu_isa_names, .flags = OPTION_SWEEP,     \
     .help = "hold the CPU to an instruction set"},                                                \
    {"precision", "TYPE", "fp32", CHOICE_AT(S, device.precision), .choices = precision_names,      \
     .flags = OPTION_SWEEP, .help = "of activations and products; a CPU has fp32, and perhaps bf16"}
/* clang-format on */

struct device_choice {
    const struct backend *backend;
    struct device_settings settings;
    bool is_for_framework;
};

/* Whether --device says "cuda", and whether it means a GPU on this host. */
bool device_names_gpu(const char *name);
bool device_means_gpu(const char *name);
/* The N of "cuda:N", or -1. */
int64_t device_gpu_number(const char *name);
/* So that runs on two GPUs of one kind are not pooled as repeats. */
void record_gpu_number(json_t *record, const char *name);

/* For work that only a GPU has, and that needs no library but its driver. */
struct gpu_facts;
enum status device_find_gpu(const char *name, const struct gpu_facts **, struct error *);

/* For `ranks_here` in the parent of ranks on other hosts, whose GPUs it cannot see. */
enum { RANKS_ELSEWHERE = 0 };

/* Fills in the record's config, even when the answer is ST_UNSUPPORTED. Opens nothing. The ranks on
 * this machine share its cgroup quota. */
enum status device_choose(const struct device_config *, int ranks_here, struct device_choice *,
                          json_t *record, struct error *);
enum status device_open(const struct device_choice *, struct device **, json_t *record,
                        struct error *);

void record_gpu(json_t *record, const struct gpu_facts *);

/* Adds what the back ends know to an inventory. */
void devices_describe(json_t *system);

/* ST_UNSUPPORTED, with the reason, unless "cpu", "cuda", "nccl" or "mpi" can be used here. */
enum status feature_check(const char *feature, struct error *);
