#include "workloads/frameworks/interpreter.h"

#include "base/file.h"

#include <unistd.h>

static const char DEFAULT_PYTHON[] = "python3";

static int framework_named(const char *item)
{
    for (int framework = FRAMEWORK_PYTORCH; framework_names[framework]; framework++)
        if (starts_with(item, format_phrase("%s=", framework_names[framework]).text))
            return framework;
    return FRAMEWORK_NATIVE;
}

static enum status pick_from_list(char *list, int framework, const char **picked,
                                  struct error *error)
{
    const char *for_the_rest = DEFAULT_PYTHON;
    *picked = NULL;
    for (const char *item; (item = strsep(&list, ","));) {
        item += strspn(item, " ");
        const int named = framework_named(item);
        if (!*item || ends_with(item, "=") || (!named && strchr(item, '=')))
            return FAIL(error, ST_INVALID,
                        "--python: '%s' is neither a path nor FRAMEWORK=PATH, as in "
                        "jax=venv/bin/python",
                        item);
        for_the_rest = named ? for_the_rest : item;
        *picked = named == framework ? strchr(item, '=') + 1 : *picked;
    }
    *picked = *picked ? *picked : for_the_rest;
    return ST_OK;
}

enum status interpreter_find(const struct job_config *config, char **python, struct error *error)
{
    char *list = xstrdup(config->python ? config->python : DEFAULT_PYTHON);
    const char *picked = list;
    const enum status status =
        access(list, F_OK) == 0 ? ST_OK : pick_from_list(list, config->framework, &picked, error);
    /* A shell expands the tilde only at the start of a word. */
    const bool is_at_home = status == ST_OK && starts_with(picked, "~/") && getenv("HOME");
    char *path = status == ST_OK
                     ? xformat("%s%s", is_at_home ? getenv("HOME") : "", picked + is_at_home)
                     : NULL;
    *python = path && is_folder(path) ? xformat("%s/bin/python", path) : path;
    if (*python != path)
        free(path);
    free(list);
    return status;
}

static const char *packages_for(const struct job *job)
{
    const bool is_on_gpu = job->device.backend == &cuda_backend;
    if (job->config->framework == FRAMEWORK_TENSORFLOW)
        return is_on_gpu ? "'tensorflow[and-cuda]' keras" : "tensorflow keras";
    if (job->config->framework == FRAMEWORK_JAX)
        return is_on_gpu ? "'jax[cuda12]' keras" : "jax keras";
    return "torch torchvision transformers";
}

void interpreter_advise(const struct job *job, const char *python, struct error *error)
{
    char *text = error->text;
    const size_t size = sizeof error->text;
    /* Horovod's last release does not compile against any recent PyTorch. */
    if (job->config->framework == FRAMEWORK_HOROVOD)
        text_append(text, size,
                    ". To install it for --python ./horovod: conda create -p ./horovod -c "
                    "conda-forge python=3.9 horovod 'pytorch=2.1' torchvision 'numpy<2'");
    else if (python)
        text_append(text, size, ". Name another with --python, or install it: %s -m pip install %s",
                    python, packages_for(job));
    else
        text_append(text, size,
                    ". To install it for --python venv: python3 -m venv venv && venv/bin/pip "
                    "install %s",
                    packages_for(job));
}

/* A value of the user's own stands, unless the record would then be wrong. */
static void set(json_t *added, const char *name, const char *value, bool insists)
{
    record_set(added, name, json_text(!insists && getenv(name) ? getenv(name) : value));
}

struct words interpreter_environment(const struct job *job, json_t *added)
{
    const struct phrase threads = format_phrase("%d", job->device.settings.threads);
    set(added, "OMP_NUM_THREADS", threads.text, true);
    set(added, "MKL_NUM_THREADS", threads.text, true);
    if (job->device.backend != &cuda_backend)
        set(added, "CUDA_VISIBLE_DEVICES", "", true);
    /* Or else much of a step goes on faulting in pages that were just given back. */
    if (!job->config->is_untuned) {
        set(added, "MALLOC_MMAP_MAX_", "0", false);
        set(added, "MALLOC_TRIM_THRESHOLD_", "16000000000", false);
    }
    struct words environment = {0};
    const char *name;
    const json_t *value;
    for (char **entry = environ; *entry; entry++)
        if (!json_object_get(added, format_phrase("%.*s", (int)strcspn(*entry, "="), *entry).text))
            words_add(&environment, "%s", *entry);
    json_object_foreach (added, name, value)
        words_add(&environment, "%s=%s", name, string_of(value));
    return environment;
}
