#include "base/file.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum status file_open_regular(const char *path, int *descriptor, size_t *size, struct error *error)
{
    struct stat facts;
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0)
        return FAIL(error, ST_INVALID, "%s: %s", path, strerror(errno));
    if (fstat(*descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        close(*descriptor);
        return FAIL(error, ST_INVALID, "%s: not a regular file", path);
    }
    *size = (size_t)facts.st_size;
    return ST_OK;
}

enum status file_read_at(int descriptor, void *bytes, size_t size, int64_t at, struct error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(descriptor, (char *)bytes + done, size - done, at + (off_t)done);
        if (got <= 0)
            return FAIL(error, ST_IO, "%s", got ? strerror(errno) : "the file ends too soon");
        done += (size_t)got;
    }
    return ST_OK;
}

enum status mapped_file_open(struct mapped_file *file, const char *path, struct error *error)
{
    int descriptor;
    size_t size;
    *file = (struct mapped_file){0};
    TRY(file_open_regular(path, &descriptor, &size, error));
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    const int cause = errno;
    close(descriptor);
    if (bytes == MAP_FAILED)
        return FAIL(error, ST_INVALID, "%s: %s", path, strerror(cause));
    *file = (struct mapped_file){.bytes = bytes, .size = size};
    return ST_OK;
}

void mapped_file_release(struct mapped_file *file)
{
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
    *file = (struct mapped_file){0};
}

void mapped_file_drop_pages(const struct mapped_file *file)
{
    madvise((void *)file->bytes, file->size, MADV_DONTNEED);
}

char *real_name(const char *path)
{
    char *target = realpath(path, NULL);
    return target ? target : xstrdup(path);
}

static char *temporary_name(const char *path, pid_t writer)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return xformat("%.*s.%.200s.%ld.part", (int)(name - path), path, name, (long)writer);
}

enum status atomic_file_open(struct atomic_file *file, const char *path, struct error *error)
{
    struct stat facts;
    *file = (struct atomic_file){0};
    /* The rename would replace a device such as /dev/null with a plain file. */
    if (stat(path, &facts) == 0 ? !S_ISREG(facts.st_mode) : errno != ENOENT)
        return FAIL(error, ST_IO, "cannot write %s: not the name of a regular file", path);
    /* A link stays a link, and the file behind it is replaced. */
    file->path = real_name(path);
    file->temporary = temporary_name(file->path, getpid());
    unlink(file->temporary);
    file->stream = fopen(file->temporary, "wxe");
    if (file->stream)
        return ST_OK;
    error_set(error, ST_IO, "cannot write %s: %s", path, strerror(errno));
    atomic_file_discard(file);
    return ST_IO;
}

enum status atomic_file_commit(struct atomic_file *file, struct error *error)
{
    enum status status = ST_OK;
    if (fflush(file->stream) != 0 || ferror(file->stream) || fsync(fileno(file->stream)) != 0 ||
        rename(file->temporary, file->path) != 0)
        status = FAIL(error, ST_IO, "cannot write %s: %s", file->path, strerror(errno));
    atomic_file_discard(file);
    return status;
}

void atomic_file_discard(struct atomic_file *file)
{
    if (file->stream) {
        fclose(file->stream);
        unlink(file->temporary);
    }
    free(file->path);
    free(file->temporary);
    *file = (struct atomic_file){0};
}

void atomic_file_clean_up(const char *path, pid_t writer)
{
    char *target = real_name(path), *temporary = temporary_name(target, writer);
    unlink(temporary);
    free(target);
    free(temporary);
}

enum status atomic_file_probe(const char *path, struct error *error)
{
    struct atomic_file file;
    enum status status = ST_OK;
    TRY(atomic_file_open(&file, path, error));
    /* A full disk still creates empty files. */
    if (fputc('\n', file.stream) == EOF || fflush(file.stream) != 0)
        status = FAIL(error, ST_IO, "cannot write %s: %s", path, strerror(errno));
    atomic_file_discard(&file);
    return status;
}

enum status make_folders(const char *path, struct error *error)
{
    enum status status = ST_OK;
    char *prefix = xformat("%s/", path);
    for (char *slash = prefix; status == ST_OK && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        const int cause = mkdir(prefix, 0777) == 0 ? 0 : errno;
        if (cause && !is_folder(prefix))
            status = FAIL(error, ST_IO, "cannot create the folder %s: %s", prefix,
                          cause == EEXIST ? "a file has that name" : strerror(cause));
        *slash = '/';
    }
    free(prefix);
    return status;
}

bool is_folder(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool is_same_place(const char *a, const char *b)
{
    const char *name = strrchr(a, '/'), *other = strrchr(b, '/');
    char *first = folder_of(a), *second = folder_of(b);
    const bool is_same =
        is_same_file(a, b) ||
        (is_same_file(first, second) && strcmp(name ? name + 1 : a, other ? other + 1 : b) == 0);
    free(first);
    free(second);
    return is_same;
}

struct phrase file_identity(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return (struct phrase){""};
    return format_phrase("%ju:%ju", (uintmax_t)facts.st_dev, (uintmax_t)facts.st_ino);
}

char *folder_of(const char *path)
{
    char *copy = xstrdup(path), *folder = xstrdup(dirname(copy));
    free(copy);
    return folder;
}

bool lies_under(const char *path, bool (*matches)(const char *place, const void *context),
                const void *context)
{
    char *at = real_name(path);
    bool inside = false;
    for (bool is_top = false; !is_top && !(inside = matches(at, context));) {
        char *above = folder_of(at), *real = real_name(above);
        is_top = strcmp(real, at) == 0;
        free(above);
        free(at);
        at = real;
    }
    free(at);
    return inside;
}

static bool is_that_folder(const char *place, const void *folder)
{
    return is_same_file(place, folder);
}

bool is_inside(const char *path, const char *folder)
{
    return lies_under(path, is_that_folder, folder);
}

bool read_first_line(const char *path, char *line, size_t size)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    const bool found = fgets(line, (int)size, stream) != NULL;
    fclose(stream);
    if (found)
        line[strcspn(line, "\n")] = '\0';
    return found;
}

bool read_keyed_number(const char *path, const char *key, double *value)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, stream)) {
        if (!starts_with(line, key))
            continue;
        char *end;
        const double number = strtod(line + strlen(key), &end);
        found = end != line + strlen(key);
        if (found)
            *value = number;
    }
    fclose(stream);
    return found;
}
