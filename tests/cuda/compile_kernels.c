/*
 * Compiles kernels as trainmark does, for the first GPU, and looks each up in its module. Each file
 * is taken in every type and width, which is more than any model asks for.
 *
 *   compile_kernels [FILE.h | PLAIN_KERNEL]...     (default: all)
 *
 * Prints the compiler, and then a line of JSON for each module. Exits 3 if there is no NVRTC.
 */
#include "backend/cuda/modules.h"
#include "base/memory.h"

static const char OWN_FOLDER[] = "backend/cuda/kernels/";

static char **wanted;

static bool is_wanted(const char *name)
{
    for (char **word = wanted; *word; word++)
        if (strcmp(*word, name) == 0)
            return true;
    return !*wanted;
}

/* NAME in each line that starts "MACRO(NAME". */
static void list_declared(const char *text, const char *macro, json_t *names)
{
    const struct phrase start = format_phrase("\n%s(", macro);
    while ((text = strstr(text, start.text))) {
        text += strlen(start.text);
        json_array_append_new(names, json_stringn(text, strcspn(text, ",)")));
    }
}

static void print(json_t *facts)
{
    char *line = json_line(facts);
    puts(line);
    fflush(stdout);
    free(line);
    json_decref(facts);
}

/* Clears the error, so that one run shows every module that fails. */
static void report(struct gpu *gpu, const char *name, const char *flavour, size_t kernels)
{
    print(json_pack("{s:s, s:s, s:i, s:o}", "name", name, "flavour", flavour, "kernels",
                    (int)kernels, "error",
                    json_text(gpu_failed(gpu) ? gpu->device.error.text : NULL)));
    gpu->device.error = (struct error){0};
}

static void compile_flavour(struct gpu *gpu, const char *file, const json_t *names,
                            struct flavour flavour)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        gpu_function(gpu, file, json_string_value(json_array_get(names, i)), flavour);
    report(gpu, file, format_phrase("%s x %d", dtype_name(flavour.real), flavour.width).text,
           json_array_size(names));
}

static void compile_own(struct gpu *gpu, const char *file, const char *text)
{
    static const enum dtype types[] = {DT_F32, DT_BF16, DT_F16};
    json_t *names = json_array();
    list_declared(text, "KERNEL", names);
    list_declared(text, "NODE_KERNEL", names);
    for (size_t i = 0; i < COUNT_OF(types) && json_array_size(names) && is_wanted(file); i++) {
        compile_flavour(gpu, file, names, flavour_of(types[i], 1));
        compile_flavour(gpu, file, names, flavour_of(types[i], 0));
    }
    json_decref(names);
}

static void compile_plain(struct gpu *gpu, const char *text)
{
    json_t *names = json_array();
    list_declared(text, "PLAIN_KERNEL", names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!is_wanted(name))
            continue;
        gpu_plain_function(gpu, name);
        report(gpu, name, "plain", 1);
    }
    json_decref(names);
}

int main(int count, char **words)
{
    const struct cuda_libraries *libraries;
    struct gpu *gpu;
    struct error error;
    wanted = words + MIN(count, 1);
    /* The other libraries may be missing. */
    cuda_libraries_load(&libraries, &error);
    if (libraries->compiler->failure.status != ST_OK) {
        fprintf(stderr, "%s\n", libraries->compiler->failure.text);
        return 3;
    }
    if (gpu_open_bare(0, &gpu, &error) != ST_OK)
        BUG("%s", error.text);
    gpu->libraries = libraries;
    if (!compiler_knows(gpu))
        BUG("%s", gpu->device.error.text);

    print(vendor_library_describe(libraries->compiler));
    for (const struct kernel_source *source = kernel_sources; source->name; source++) {
        if (!starts_with(source->name, OWN_FOLDER))
            compile_plain(gpu, source->text);
        else if (!ends_with(source->name, "/plain.h"))
            compile_own(gpu, source->name + strlen(OWN_FOLDER), source->text);
    }
    cuda_backend.close(&gpu->device);
    return 0;
}
