#include "data/formats/listing.h"

#include "base/memory.h"
#include "data/dataset.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct listed *)a)->name, ((const struct listed *)b)->name);
}

static bool is_hidden(const char *name)
{
    return *name == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "lost+found") == 0;
}

static enum status add_entry(struct listing *listing, DIR *stream, const struct dirent *entry,
                             const char *folder, struct error *error)
{
    bool is_folder = entry->d_type == DT_DIR, exists = true;
    if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) {
        struct stat facts;
        exists = fstatat(dirfd(stream), entry->d_name, &facts, 0) == 0;
        if (!exists && errno == ELOOP)
            return FAIL(error, ST_INVALID, "%s/%s: a symlink loop", folder, entry->d_name);
        is_folder = exists && S_ISDIR(facts.st_mode);
    }
    APPEND(listing->all, listing->count,
           (struct listed){xstrdup(entry->d_name), is_folder, !exists});
    return ST_OK;
}

enum status listing_read(struct listing *listing, const char *folder, struct error *error)
{
    *listing = (struct listing){0};
    DIR *stream = opendir(folder);
    if (!stream)
        return FAIL(error, ST_INVALID, "%s: %s", folder, strerror(errno));
    enum status status = ST_OK;
    for (const struct dirent *entry; status == ST_OK && (errno = 0, entry = readdir(stream));) {
        if (!is_hidden(entry->d_name))
            status = add_entry(listing, stream, entry, folder, error);
        else if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
                 strcmp(entry->d_name, LOOK_ALIKE_MARK) != 0)
            listing->hidden++;
    }
    if (status == ST_OK && errno)
        status = FAIL(error, ST_INVALID, "%s: %s", folder, strerror(errno));
    closedir(stream);
    if (listing->count)
        qsort(listing->all, listing->count, sizeof *listing->all, by_name);
    return status;
}

void listing_release(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->all[i].name);
    free(listing->all);
    *listing = (struct listing){0};
}
