#include "nvrtc/compiler.h"

#include "doubles.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#define SANITIZERS "-fsanitize=address,undefined"
#else
#define SANITIZERS "-fsanitize=alignment"
#endif

static const char KERNEL_WORD[] = "__global__", BOUNDS_WORD[] = "__launch_bounds__";

struct path {
    char text[PATH_MAX];
};

static struct path path_in(const char *folder, const char *name)
{
    struct path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= PATH_MAX)
        abort();
    return path;
}

static struct path shim_path(void)
{
    Dl_info library;
    dladdr(KERNEL_WORD, &library);
    char *folder = realpath(library.dli_fname, NULL);
    if (!folder)
        abort();
    *strrchr(folder, '/') = 0;
    const struct path path = path_in(folder, "kernel_shim.h");
    free(folder);
    return path;
}

static FILE *create_file(const char *folder, const char *name)
{
    struct path path = path_in(folder, name);
    for (char *slash = path.text + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(path.text, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path.text, "we");
    if (!file)
        abort();
    return file;
}

/* Empty if there is no such file. */
static struct contents read_file(const char *folder, const char *name)
{
    FILE *file = fopen(path_in(folder, name).text, "re");
    struct stat status = {0};
    if (file)
        fstat(fileno(file), &status);
    struct contents contents = {double_allocate((size_t)status.st_size + 1)};
    if (file) {
        contents.size = fread(contents.bytes, 1, (size_t)status.st_size, file);
        fclose(file);
    }
    return contents;
}

/* What it says goes to the file "log". */
static bool run_compiler(const char *folder, const char *const *own_words)
{
    const struct path shim = shim_path();
    const char *words[48] = {"g++", "-xc++",    "-std=c++17", "-nostdinc", "-D__CUDACC_RTC__",
                             "-I.", "-include", shim.text};
    int count = 0, status = -1;
    while (words[count])
        count++;
    while (*own_words)
        words[count++] = *own_words++;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, folder);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, 0600);
    pid_t child;
    if (posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ) == 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    else
        double_violation("g++ is needed to compile kernels, and does not start");
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

static const char *after_parentheses(const char *at)
{
    int depth = 0;
    do
        depth += (*at == '(') - (*at == ')');
    while (*at++ && depth);
    return at;
}

/* The word before the parenthesis that comes next. */
static const char *called_word(const char *from, int *length)
{
    const char *end = from + strcspn(from, "(");
    while (end > from && isspace((unsigned char)end[-1]))
        end--;
    const char *start = end;
    while (start > from && (isalnum((unsigned char)start[-1]) || start[-1] == '_'))
        start--;
    *length = (int)(end - start);
    return start;
}

static void write_entry(FILE *table, const char *declaration)
{
    int length, bounds_length = 0;
    const char *name = called_word(declaration, &length), *bounds = "";
    if (strncmp(name, BOUNDS_WORD, strlen(BOUNDS_WORD)) == 0) {
        bounds = name + strcspn(name, "(");
        const char *rest = after_parentheses(bounds++);
        bounds_length = (int)(rest - 1 - bounds);
        name = called_word(rest, &length);
    }
    fprintf(table, "shim_entry<%.*s>(\"%.*s\"%s%.*s),\n", length, name, length, name,
            bounds_length ? ", " : "", bounds_length, bounds);
}

static void write_module(const char *folder, const char *source, int architecture)
{
    const struct contents expanded = read_file(folder, "expanded");
    FILE *module = create_file(folder, "module");
    fprintf(module, "#include \"%s\"\nstatic constexpr kernel_entry shim_entries[] = {\n", source);
    for (const char *at = expanded.bytes; (at = strstr(at, KERNEL_WORD)); at++)
        write_entry(module, at);
    fprintf(module, "{}};\nSHIM_MODULE(%d, shim_entries);\n", architecture);
    fclose(module);
    free(expanded.bytes);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

bool compile_for_host(const struct source_file *files, int count, int architecture,
                      struct contents *object, struct contents *log)
{
    const char *temporary = getenv("TMPDIR");
    struct path folder = path_in(temporary && *temporary ? temporary : "/tmp", "nvrtc-XXXXXX");
    if (!mkdtemp(folder.text))
        abort();
    for (int i = 0; i < count; i++) {
        FILE *file = create_file(folder.text, files[i].name);
        fputs(files[i].text, file);
        fclose(file);
    }
    /* clang-format off */
    const char *const finding[] = {"-E", "-P", "-DFINDING_KERNELS", files[0].name, "-oexpanded", NULL};
    const char *const building[] = {
        "-O1", "-g1", "-pipe", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing",
        "-Wall", "-Werror", "-Wno-unknown-pragmas", SANITIZERS, "-fno-sanitize-recover=all",
        "-fno-exceptions", "-fno-rtti", "-fvisibility=hidden", "-fno-gnu-unique", "-fPIC",
        "-shared", "-nostdlib", "module", "-lm", "-oobject", NULL};
    /* clang-format on */
    bool is_built = run_compiler(folder.text, finding);
    if (is_built) {
        write_module(folder.text, files[0].name, architecture);
        is_built = run_compiler(folder.text, building);
    }
    *object = read_file(folder.text, "object");
    *log = read_file(folder.text, "log");
    nftw(folder.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return is_built;
}
