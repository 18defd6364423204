/* What a process and all its descendants use, by /proc. */
#pragma once

#include <sys/types.h>

/* The totals include what the children that they have waited for used. */
struct tree_use {
    double cpu_seconds;
    double read_bytes, written_bytes; /* from and to storage */
    /* The rest leave out the root. */
    double memory; /* with shared pages divided among those that share them */
    double largest_resident;
    int processes;
    int blocked; /* in a wait that cannot be interrupted, as on storage */
};

/* Counting memory walks every page table, which takes milliseconds for each gigabyte. */
enum { TREE_WITH_STORAGE = 1, TREE_WITH_MEMORY = 2 };

/* `left_out` ends with 0, and may be NULL. */
struct tree_use process_tree_use(pid_t root, const pid_t *left_out, unsigned extras);
