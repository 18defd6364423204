#include "workloads/devices.h"

#include "backend/collectives.h"
#include "backend/cpu/onednn.h"
#include "backend/cuda/cuda_backend.h"
#include "base/memory.h"
#include "comm/library.h"
#include "system/cpus.h"
#include "workloads/gpu_inventory.h"

#include <stdlib.h>
#include <string.h>

const char *const precision_names[] = {"fp32", "tf32", "bf16", "fp16", NULL};

enum status feature_check(const char *feature, struct error *error)
{
    static const char *const features[] = {"cpu", "cuda", "nccl", "mpi"};
    if (strcmp(feature, "cpu") == 0)
        return ST_OK;
    if (strcmp(feature, "cuda") == 0)
        return cuda_check(error);
    if (strcmp(feature, "nccl") == 0)
        return cuda_check(error) == ST_OK ? cuda_backend.collectives->load(error) : error->status;
    const struct mpi_module *mpi;
    if (strcmp(feature, "mpi") == 0)
        return mpi_load(&mpi, error);
    struct suggestion suggestion = {.typed = feature};
    for (size_t i = 0; i < COUNT_OF(features); i++)
        suggestion_consider(&suggestion, features[i]);
    return FAIL(error, ST_INVALID, "'%s' is not one of cpu, cuda, nccl or mpi.%s", feature,
                suggestion_phrase(&suggestion, "").text);
}

bool device_names_gpu(const char *name)
{
    if (!starts_with(name, "cuda:"))
        return strcmp(name, "cuda") == 0;
    const char *which = name + strlen("cuda:");
    return strcmp(which, "all") == 0 || (*which && !which[strspn(which, "0123456789")]);
}

bool device_means_gpu(const char *name)
{
    return device_names_gpu(name) || (strcmp(name, "auto") == 0 && cuda_gpu_is_present());
}

int64_t device_gpu_number(const char *name)
{
    const bool is_numbered = device_names_gpu(name) && strchr(name, ':') && !ends_with(name, "all");
    return is_numbered ? strtoll(strchr(name, ':') + 1, NULL, 10) : -1;
}

void record_gpu_number(json_t *record, const char *name)
{
    if (device_gpu_number(name) >= 0)
        record_set_config(record, "gpu_number", json_integer(device_gpu_number(name)));
}

static enum status find_gpu(const char *name, const struct gpu_facts **gpu, struct error *error)
{
    const struct gpu_facts *gpus;
    int count;
    TRY(cuda_list_gpus(&gpus, &count, error));
    const int64_t number = MAX(device_gpu_number(name), 0);
    if (number >= count)
        return FAIL(error, ST_UNSUPPORTED, "--device %s: the GPUs here are numbered 0 to %d", name,
                    count - 1);
    *gpu = &gpus[number];
    return ST_OK;
}

static enum status choose_gpu(const char *name, struct device_choice *choice, struct error *error)
{
    const struct gpu_facts *gpu;
    TRY(find_gpu(name, &gpu, error));
    choice->backend = &cuda_backend;
    choice->settings.gpu = gpu->index;
    return choice->is_for_framework ? ST_OK : cuda_check(error);
}

static enum status choose_backend(const char *name, struct device_choice *choice,
                                  struct error *error)
{
    static const char *const names[] = {"auto", "cpu", "cuda", "reference"};
    choice->backend = strcmp(name, "reference") == 0 ? &reference_backend : &cpu_backend;
    if (device_names_gpu(name))
        return choose_gpu(name, choice, error);
    /* Quietly timing the CPU of a GPU server would be a wrong number. */
    if (strcmp(name, "auto") == 0 && cuda_gpu_is_present())
        return choose_gpu(name, choice, error) == ST_OK
                   ? ST_OK
                   : error_prefix(error,
                                  "an NVIDIA GPU is present but cannot be used (--device cpu "
                                  "measures the CPU)");
    struct suggestion suggestion = {.typed = starts_with(name, "gpu") ? "cuda" : name};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return ST_OK;
        suggestion_consider(&suggestion, names[i]);
    }
    return FAIL(error, ST_INVALID, "--device: '%s' is not auto, cpu, cuda[:N|:all] or reference.%s",
                name, suggestion_phrase(&suggestion, "").text);
}

enum status device_find_gpu(const char *name, const struct gpu_facts **gpu, struct error *error)
{
    struct device_choice other = {0};
    if (device_names_gpu(name) || strcmp(name, "auto") == 0)
        return find_gpu(name, gpu, error);
    TRY(choose_backend(name, &other, error));
    return FAIL(error, ST_UNSUPPORTED, "--device %s: this is measured only on a GPU", name);
}

/* Only the ranks can tell what they have. Until then, `auto` is whatever could do the job. */
static enum status assume_backend(const struct device_config *config, struct device_choice *choice,
                                  struct error *error)
{
    const bool is_auto = strcmp(config->name, "auto") == 0;
    if (!is_auto && !device_names_gpu(config->name))
        return choose_backend(config->name, choice, error);
    choice->backend = is_auto && config->precision == PRECISION_FP32 ? &cpu_backend : &cuda_backend;
    return ST_OK;
}

static enum status check_cpu_precision(const struct device_choice *choice, bool is_here,
                                       json_t *record, struct error *error)
{
    const struct device_settings *settings = &choice->settings;
    const struct vector_kernels *narrow;
    if (settings->precision != PRECISION_FP32 && settings->precision != PRECISION_BF16)
        return FAIL(error, ST_UNSUPPORTED, "--precision %s: a CPU computes in fp32 or bf16",
                    precision_names[settings->precision]);
    if (settings->precision == PRECISION_FP32 || choice->is_for_framework)
        return ST_OK;
    if (cpu_emulates_bf16(settings->isa)) {
        record_set(record, "origin", json_string("emulated"));
        record_warn(record, "bf16 was emulated, as --isa baseline asks. The results are bf16's, "
                            "but the speeds are those of no hardware.");
    }
    return is_here ? cpu_narrow_kernels(settings->isa, &narrow, error) : ST_OK;
}

enum status device_choose(const struct device_config *config, int ranks_here,
                          struct device_choice *choice, json_t *record, struct error *error)
{
    struct cpus cpus;
    cpus_detect(&cpus);
    cpus.quota /= MAX(ranks_here, 1);
    cpus.threads = (int)fmax(fmin(cpus.threads, floor(cpus.quota)), 1);
    choice->settings = (struct device_settings){
        .threads = config->threads == UNSET ? cpus.threads : (int)config->threads,
        .isa = config->isa == UNSET ? NULL : cpu_isa_names[config->isa],
        .precision = (enum precision)config->precision,
    };
    choice->is_for_framework = config->is_for_framework;
    const bool is_here = ranks_here != RANKS_ELSEWHERE;
    const enum status status = is_here ? choose_backend(config->name, choice, error)
                                       : assume_backend(config, choice, error);
    const bool is_known = status == ST_OK && (is_here || strcmp(config->name, "auto") != 0);
    record_set_config(record, "device", json_text(is_known ? choice->backend->name : config->name));
    record_gpu_number(record, config->name);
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
    return choice->backend == &cpu_backend ? check_cpu_precision(choice, is_here, record, error)
                                           : ST_OK;
}

void record_gpu(json_t *record, const struct gpu_facts *gpu)
{
    record_set_config(record, "gpu", json_text(gpu->name));
    record_set(record, "gpu", describe_gpu(gpu));
    record_set(json_at(record, "gpu"), "libraries", cuda_describe_libraries());
}

enum status device_open(const struct device_choice *choice, struct device **device, json_t *record,
                        struct error *error)
{
    TRY(choice->backend->open(&choice->settings, device, error));
    record_set_config(record, "threads", json_integer((*device)->threads));
    if ((*device)->isa)
        record_set_config(record, "isa", json_string((*device)->isa));
    if (cuda_facts(*device))
        record_gpu(record, cuda_facts(*device));
    return ST_OK;
}

void devices_describe(json_t *system)
{
    record_set(system, "isa", json_string(cpu_vector_kernels(NULL)->isa));
    record_set(json_object_get(system, "libraries"), "onednn", json_string(onednn_version().text));
}
