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

void interpreter_advise(const struct job *job, const char *python, struct error *error)
{
    /* Horovod's build looks for PyTorch, and so needs it first. */
    static const char *const packages[][2] = {
        [FRAMEWORK_PYTORCH] = {"torch torchvision transformers"},
        [FRAMEWORK_HOROVOD] = {"'torch==2.1.*' torchvision 'numpy<2' wheel",
                               "--no-build-isolation horovod"},
        [FRAMEWORK_TENSORFLOW] = {"tensorflow keras"},
        [FRAMEWORK_JAX] = {"jax keras"},
    };
    static const char *const on_gpu[] = {[FRAMEWORK_TENSORFLOW] = "'tensorflow[and-cuda]' keras",
                                         [FRAMEWORK_JAX] = "'jax[cuda12]' keras"};
    const int framework = job->config->framework;
    const char *const *wanted = packages[framework];
    const char *first =
        job->device.backend == &cuda_backend && on_gpu[framework] ? on_gpu[framework] : wanted[0];
    const char *installer = python ? python : "venv/bin/python";
    text_append(error->text, sizeof error->text, ". To install it: %s%s -m pip install %s",
                python ? "" : "python3 -m venv venv && ", installer, first);
    if (wanted[1])
        text_append(error->text, sizeof error->text, " && %s -m pip install %s", installer,
                    wanted[1]);
    text_append(error->text, sizeof error->text, "   (--python names the interpreter to use)");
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
