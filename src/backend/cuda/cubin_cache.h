/* Compiled kernels, kept in the user's cache folder. Where that fails they are compiled again. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct cubin {
    char *bytes; /* to be freed */
    size_t size;
};

/* Zeroed unless a whole one is there. */
struct cubin cubin_cache_read(uint64_t key);
void cubin_cache_write(uint64_t key, struct cubin);
