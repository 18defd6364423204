/* Runs the threads of a launch. */
#pragma once

#include "doubles.h"
#include "nvrtc/kernel_abi.h"

enum { MAX_BLOCK_THREADS = 1024 };

struct grid {
    const struct kernel_module *module;
    const struct kernel_entry *entry;
    struct kernel_index blocks, threads;
};

CUresult grid_run(const struct grid *, const void *parameter);
