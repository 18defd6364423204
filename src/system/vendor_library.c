#include "system/vendor_library.h"

#include "base/file.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

static const char SEARCH_VARIABLE[] = "TRAINMARK_CUDA_PATH";

struct search {
    struct vendor_library *library;
    const char *file;
    struct phrase obstacle; /* the first reason why a file that is there did not load */
};

/* Both open their parts by bare name. NVRTC does not look beside itself, and cuDNN does so only
 * after LD_LIBRARY_PATH, which may hold another release. Each part is named after those that it
 * needs. */
static void open_companions(const char *path)
{
    const char *names = strstr(path, "/libnvrtc.") ? "libnvrtc-builtins.so.*.*"
                        : strstr(path, "/libcudnn.")
                            ? "libcudnn_{graph,ops,heuristic,engines_*}.so.9"
                            : NULL;
    char *folder = folder_of(path), *pattern = xformat("%s/%s", folder, names ? names : "");
    glob_t found = {0};
    if (names && glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            dlopen(found.gl_pathv[i], RTLD_LAZY);
    globfree(&found);
    free(pattern);
    free(folder);
}

static void try_folders(struct search *search, const char *root, const char *below)
{
    if (search->library->handle || !root || !*root)
        return;
    char *pattern = xformat("%s%s/%s", root, below, search->file);
    glob_t found = {0};
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && !search->library->handle; i++) {
        open_companions(found.gl_pathv[i]);
        search->library->handle = dlopen(found.gl_pathv[i], RTLD_LAZY);
        if (!search->library->handle && !*search->obstacle.text)
            search->obstacle = format_phrase("%s", dlerror());
    }
    globfree(&found);
    free(pattern);
}

static void try_list(struct search *search, const char *variable, const char *below)
{
    char *list = xstrdup(getenv(variable) ? getenv(variable) : ""), *rest = list;
    for (const char *folder; (folder = strsep(&rest, ":"));)
        try_folders(search, folder, below);
    free(list);
}

#define WHEELS "/lib/python3*/{site,dist}-packages/nvidia/*/lib"

/* The wheels that the first library came from. The others are taken from there too, since a
 * toolkit elsewhere may be far older than that cuDNN and the PyTorch beside it. */
static char wheels_in_use[PATH_MAX];

static void note_wheels(const char *path)
{
    const char *marker = "-packages/nvidia/", *found = strstr(path, marker);
    if (found && !*wheels_in_use)
        text_append(wheels_in_use, sizeof wheels_in_use, "%.*s",
                    (int)(found - path + (ptrdiff_t)strlen(marker)), path);
}

static void find(struct search *search)
{
    struct vendor_library *library = search->library;
    const char *named = getenv(SEARCH_VARIABLE);
    try_list(search, SEARCH_VARIABLE, "{,/nvidia/*/lib}");
    if (library->handle || (named && *named && !library->comes_with_driver))
        return;
    try_folders(search, wheels_in_use, "*/lib");
    if (!library->handle)
        library->handle = dlopen(search->file, RTLD_LAZY);
    try_folders(search, "/usr/local/nvidia", "/lib64");
    if (library->comes_with_driver)
        return;
    try_list(search, "CUDA_HOME", "/lib64");
    try_folders(search, "/usr/local/cuda", "/lib64");
    try_list(search, "VIRTUAL_ENV", WHEELS);
    try_list(search, "CONDA_PREFIX", "{/lib," WHEELS "}");
    try_list(search, "PATH", "/.." WHEELS);
    try_list(search, "HOME", "/.local" WHEELS);
}

static enum status open_once(struct vendor_library *library, const char *file,
                             const struct vendor_symbol *symbols, void *api, struct error *error)
{
    struct search search = {library, file};
    find(&search);
    if (!library->handle && *search.obstacle.text)
        return FAIL(error, ST_UNSUPPORTED, "%s cannot be loaded: %s", library->title,
                    search.obstacle.text);
    if (!library->handle)
        return FAIL(error, ST_UNSUPPORTED, "%s (%s) was not found. %s%s%s", library->title, file,
                    library->advice, library->comes_with_driver ? "" : ", or list its folder in ",
                    library->comes_with_driver ? "" : SEARCH_VARIABLE);

    const struct link_map *loaded;
    dlinfo(library->handle, RTLD_DI_LINKMAP, &loaded);
    char *path = real_name(loaded->l_name);
    text_append(library->path, sizeof library->path, "%s", path);
    note_wheels(path);
    free(path);
    for (const struct vendor_symbol *symbol = symbols; symbol->name; symbol++) {
        void *address = dlsym(library->handle, symbol->name);
        memcpy((char *)api + symbol->offset, &address, sizeof address);
        if (!address && !symbol->is_optional)
            return FAIL(error, ST_UNSUPPORTED, "%s is too old: %s has no %s", library->title,
                        library->path, symbol->name);
    }
    return ST_OK;
}

enum status vendor_library_open(struct vendor_library *library, const char *file,
                                const struct vendor_symbol *symbols, void *api, struct error *error)
{
    if (!library->was_tried)
        open_once(library, file, symbols, api, &library->failure);
    library->was_tried = true;
    if (library->failure.status != ST_OK)
        *error = library->failure;
    return library->failure.status;
}

enum status vendor_library_refuse(struct vendor_library *library, struct error *error,
                                  const char *format, ...)
{
    FORMAT_INTO(library->failure.text, format);
    library->failure.status = ST_UNSUPPORTED;
    *error = library->failure;
    return ST_UNSUPPORTED;
}

json_t *vendor_library_describe(const struct vendor_library *library)
{
    json_t *facts = json_pack("{s:s, s:o, s:o}", "name", library->title, "version",
                              json_text(*library->version.text ? library->version.text : NULL),
                              "path", json_text(*library->path ? library->path : NULL));
    if (library->failure.status != ST_OK)
        record_set(facts, "problem", json_text(library->failure.text));
    return facts;
}
