#include "workloads/devices.h"

#include "backend/cpu/onednn.h"
#include "base/memory.h"
#include "comm/library.h"
#include "system/cpus.h"
#include "system/gpus.h"

#include <stdlib.h>
#include <string.h>

const char *const precision_names[] = {"fp32", "tf32", "bf16", "fp16", NULL};

enum status feature_check(const char *feature, struct error *error)
{
    static const char *const features[] = {"cpu", "cuda", "nccl", "mpi"};
    if (strcmp(feature, "cpu") == 0)
        return ST_OK;
    if (strcmp(feature, "cuda") == 0 || strcmp(feature, "nccl") == 0)
        return FAIL(error, ST_UNSUPPORTED, "%sthis version of trainmark has no CUDA back end",
                    nvidia_gpu_count() ? "" : "no NVIDIA GPU was found, and ");
    const struct mpi_module *mpi;
    if (strcmp(feature, "mpi") == 0)
        return mpi_load(&mpi, error);
    struct suggestion suggestion = {.typed = feature};
    for (size_t i = 0; i < COUNT_OF(features); i++)
        suggestion_consider(&suggestion, features[i]);
    return FAIL(error, ST_INVALID, "'%s' is not one of cpu, cuda, nccl or mpi.%s", feature,
                suggestion_phrase(&suggestion, "").text);
}

static bool names_a_gpu(const char *name)
{
    if (!starts_with(name, "cuda:"))
        return strcmp(name, "cuda") == 0;
    const char *which = name + strlen("cuda:");
    return strcmp(which, "all") == 0 || (*which && !which[strspn(which, "0123456789")]);
}

static enum status choose_backend(const char *name, const struct backend **backend,
                                  struct error *error)
{
    static const char *const names[] = {"auto", "cpu", "cuda", "reference"};
    *backend = strcmp(name, "reference") == 0 ? &reference_backend : &cpu_backend;
    if (names_a_gpu(name))
        return feature_check("cuda", error);
    /* Quietly timing the CPU of a GPU server would be a wrong number. */
    if (strcmp(name, "auto") == 0 && nvidia_gpu_count() > 0)
        return FAIL(error, ST_UNSUPPORTED,
                    "an NVIDIA GPU is present, but this version of trainmark has no CUDA back end. "
                    "--device cpu measures the CPU");
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return ST_OK;
        suggestion_consider(&suggestion, names[i]);
    }
    return FAIL(error, ST_INVALID, "--device: '%s' is not auto, cpu, cuda[:N|:all] or reference.%s",
                name, suggestion_phrase(&suggestion, "").text);
}

enum status device_choose(const struct device_config *config, int ranks_here,
                          struct device_choice *choice, json_t *record, struct error *error)
{
    struct cpus cpus;
    cpus_detect(&cpus);
    cpus.quota /= ranks_here;
    cpus.threads = (int)fmax(fmin(cpus.threads, floor(cpus.quota)), 1);
    choice->settings = (struct device_settings){
        .threads = config->threads == UNSET ? cpus.threads : (int)config->threads,
        .isa = config->isa == UNSET ? NULL : cpu_isa_names[config->isa],
    };
    const enum status status = choose_backend(config->name, &choice->backend, error);
    record_set_config(record, "device",
                      json_text(status == ST_OK ? choice->backend->name : config->name));
    record_set_config(record, "threads", json_integer(choice->settings.threads));
    if (choice->settings.isa)
        record_set_config(record, "isa", json_string(choice->settings.isa));
    record_set_config(record, "precision", json_string(precision_names[config->precision]));
    if (choice->settings.threads > MIN(cpus.usable, MAX(cpus.quota, 1)))
        record_warn(record, "%d threads share %g usable CPUs, so they wait for each other.",
                    choice->settings.threads, MIN(cpus.usable, cpus.quota));
    const char *asked = getenv("OMP_NUM_THREADS");
    if (asked && config->threads == UNSET && strtol(asked, NULL, 10) != cpus.threads)
        record_warn(record,
                    "OMP_NUM_THREADS was not used: %d threads ran. --threads sets their number.",
                    cpus.threads);
    TRY(status);
    if (config->precision != 0)
        return FAIL(error, ST_UNSUPPORTED, "--precision %s: the %s back end computes only in fp32",
                    precision_names[config->precision], choice->backend->name);
    return ST_OK;
}

enum status device_open(const struct device_choice *choice, struct device **device, json_t *record,
                        struct error *error)
{
    TRY(choice->backend->open(&choice->settings, device, error));
    record_set_config(record, "threads", json_integer((*device)->threads));
    if ((*device)->isa)
        record_set_config(record, "isa", json_string((*device)->isa));
    return ST_OK;
}

void devices_describe(json_t *system)
{
    record_set(system, "isa", json_string(cpu_vector_kernels(NULL)->isa));
    record_set(json_object_get(system, "libraries"), "onednn", json_string(onednn_version().text));
}
