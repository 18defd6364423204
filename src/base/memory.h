/* Small host allocations, which end the process when they fail, and size arithmetic. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

void *xcalloc(size_t count, size_t size);
void *xrealloc(void *, size_t count, size_t size);
char *xstrdup(const char *);
/* Zeroed, and on pages that nothing else shares, so that a device can pin it. */
void *xcalloc_pages(size_t bytes);
size_t whole_pages(size_t bytes);

/* Makes room for element `count` of an array that only ever grew through this call. */
void *array_grow(void *array, size_t count, size_t element_size);

/* Appends a value to such an array. `count` must be an lvalue. */
#define APPEND(array, count, ...)                                                                  \
    do {                                                                                           \
        (array) = array_grow((array), (size_t)(count), sizeof(__typeof__(*(array))));              \
        (array)[count] = (__VA_ARGS__);                                                            \
        (count)++;                                                                                 \
    } while (0)

static inline int64_t divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t value, int64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

/* Every buffer starts on this boundary: whole cache lines, and what cuBLASLt assumes. */
enum { BUFFER_ALIGNMENT = 256 };

static inline size_t align_bytes(size_t bytes)
{
    return (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}
