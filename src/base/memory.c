#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *checked(void *allocation)
{
    if (!allocation) {
        fputs("trainmark: out of memory\n", stderr);
        exit(1);
    }
    return allocation;
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xrealloc(void *old, size_t count, size_t size)
{
    return checked(reallocarray(old, MAX(count, 1), MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

size_t whole_pages(size_t bytes)
{
    return (size_t)round_up((int64_t)MAX(bytes, 1), getpagesize());
}

void *xcalloc_pages(size_t bytes)
{
    return memset(checked(aligned_alloc(whole_pages(1), whole_pages(bytes))), 0, bytes);
}

void *array_grow(void *array, size_t count, size_t element_size)
{
    /* The capacity is implied: the count, rounded up to a power of two. */
    if (count & (count - 1))
        return array;
    return xrealloc(array, 2 * count, element_size);
}
