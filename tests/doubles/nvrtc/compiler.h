/* Turns CUDA source into a shared object for the host, with g++. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct source_file {
    char *name, *text;
};

/* A zero follows the bytes. */
struct contents {
    char *bytes;
    size_t size;
};

/* The first file is compiled, and may include the others. The caller frees both results. */
bool compile_for_host(const struct source_file *, int count, int architecture,
                      struct contents *object, struct contents *log);
