#include "base/scratch.h"

#include "base/text.h"

#include <errno.h>
#include <ftw.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

/* So that others who write there are not the ones to meet a full disk. */
static const double SPACE_MARGIN = 1.1;

char *scratch_name(const char *folder, pid_t owner)
{
    struct utsname host;
    uname(&host);
    return xformat("%s/.trainmark-scratch-%s-%ld", folder, host.nodename, (long)owner);
}

static pid_t chosen_owner;

void scratch_set_owner(pid_t owner)
{
    chosen_owner = owner;
}

enum status scratch_open(const char *folder, char **path, struct error *error)
{
    struct stat facts;
    *path = scratch_name(folder, chosen_owner ? chosen_owner : getppid());
    if (mkdir(*path, 0700) != 0 && errno != EEXIST)
        return FAIL(error, ST_IO, "cannot write in %s: %s", folder, strerror(errno));
    /* In /tmp, anyone could have put a link under that name. */
    if (lstat(*path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return FAIL(error, ST_IO, "%s is in the way, and is not a folder", *path);
    return ST_OK;
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *walk)
{
    (void)facts;
    (void)type;
    (void)walk;
    remove(path);
    return 0;
}

void remove_tree(const char *path)
{
    enum { OPEN_FOLDERS = 16 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

enum status check_free_space(const char *folder, double bytes, struct error *error)
{
    struct statvfs facts;
    /* Some network and FUSE file systems report no size at all. */
    if (statvfs(folder, &facts) != 0 || facts.f_blocks == 0)
        return ST_OK;
    const double free_bytes = (double)facts.f_bavail * (double)facts.f_frsize;
    if (free_bytes < SPACE_MARGIN * bytes)
        return FAIL(error, ST_UNSUPPORTED, "%s has %s of free space, but about %s is needed",
                    folder, format_bytes(free_bytes).text, format_bytes(SPACE_MARGIN * bytes).text);
    return ST_OK;
}
