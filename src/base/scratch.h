/* Scratch folders. A worker fills them and its parent removes them, however the worker ends. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* A hidden name inside `folder` that belongs to process `owner` of this host. To be freed. */
char *scratch_name(const char *folder, pid_t owner);

/* In a worker: creates the one that its parent owns, if need be. `*path` is to be freed. */
enum status scratch_open(const char *folder, char **path, struct error *);

/* Ranks have a launcher for a parent, so one of each host owns the folder. 0 is the parent again.
 */
void scratch_set_owner(pid_t);

/* Follows no link, and stays on one file system. */
void remove_tree(const char *path);

/* ST_UNSUPPORTED if the folder's file system has less room than that, with a margin. */
enum status check_free_space(const char *folder, double bytes, struct error *);
