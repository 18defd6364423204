/* The Python files that are part of the program, and a private folder to run them from. */
#pragma once

#include "base/error.h"

struct python_source {
    const char *name, *text; /* the path within adapters/ */
};
/* Ends with a row that has no name. */
extern const struct python_source python_sources[];

/* TMPDIR, or else /tmp. */
const char *temporary_folder(void);

/* Makes a new folder in `parent`. `*folder` is NULL if none was made, and is otherwise to be
 * removed and freed. */
enum status private_folder_make(const char *parent, char **folder, struct error *);
/* The same, and writes there the files of `part`, which is "" or "watch/". */
enum status python_folder_make(const char *parent, const char *part, char **folder, struct error *);
