/* What a module compiled by NVRTC's double shares with the driver's. It is both C and C++. */
#pragma once

struct kernel_index {
    unsigned x, y, z;
};

/* A source line tells one barrier or shuffle from another. */
struct kernel_runtime {
    struct kernel_index thread, block, block_size, grid_size;
    void (*barrier)(int line);
    float (*shuffle_xor)(int line, unsigned lanes, float value, int distance, int width);
    void (*bad_access)(const char *file, unsigned line, const void *address);
};

struct kernel_entry {
    const char *name;
    void (*run)(const void *parameter);
    unsigned long parameter_size;
    unsigned most_threads;
};

/* A module exports one, as `kernel_module`. */
struct kernel_module {
    int architecture;
    const struct kernel_entry *entries; /* up to one with no name */
    const struct kernel_runtime **runtime;
    char *shared_start, *shared_end;
};
