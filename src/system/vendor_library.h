/*
 * NVIDIA's libraries, found and opened at run time. Each has a struct of pointers with the names
 * and types of its own header, so that the compiler checks every call:
 *
 *   #define THEIR_CALLS(X) X(theirInit) X(theirRun)
 *   struct their_api { THEIR_CALLS(VENDOR_POINTER) };
 *   #define SYMBOL(name) VENDOR_SYMBOL(their_api, name)
 *   static const struct vendor_symbol symbols[] = {THEIR_CALLS(SYMBOL){0}};
 *
 * Many of those names are macros for a later version of the call, and are looked up as they expand.
 */
#pragma once

#include "base/text.h"
#include "record/record.h"

#include <limits.h>

struct vendor_symbol {
    const char *name;
    size_t offset;
    bool is_optional; /* its pointer stays NULL if the library is too old to have it */
};

#define VENDOR_POINTER(name) __typeof__(name) *name;
#define VENDOR_QUOTE(name) #name
#define VENDOR_SYMBOL(api, name) {VENDOR_QUOTE(name), offsetof(struct api, name), false},
#define VENDOR_OPTIONAL(api, name) {VENDOR_QUOTE(name), offsetof(struct api, name), true},

struct vendor_library {
    const char *title;
    bool comes_with_driver;
    const char *advice; /* how to get it */

    /* Set by the first attempt to open it, since libraries are never closed. */
    bool was_tried;
    struct error failure;
    void *handle;
    char path[PATH_MAX];
    struct phrase version; /* for its owner to fill in */
};

/* Fills in `api`, or fails with ST_UNSUPPORTED. docs/gpu.md gives the order of the search. */
enum status vendor_library_open(struct vendor_library *, const char *file,
                                const struct vendor_symbol *, void *api, struct error *);
/* Makes this and every later vendor_library_open fail, for a library that proved unfit. */
enum status vendor_library_refuse(struct vendor_library *, struct error *, const char *format, ...)
    PRINTF_LIKE(3);

/* Its version and path, or why it is missing. */
json_t *vendor_library_describe(const struct vendor_library *);
