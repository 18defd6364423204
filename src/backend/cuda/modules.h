/*
 * Our own kernels. Each file of kernels/ is compiled by NVRTC for the GPU at hand, once for each
 * type and width that is asked for, and the result is cached on disk.
 */
#pragma once

#include "backend/cuda/gpu.h"

struct kernel_source {
    const char *name, *text;
};
/* Made by the build, and named as they are included. Ends with a row that has no name. */
extern const struct kernel_source kernel_sources[];

/* What kernels/common.h calls `real` and WIDTH, the elements that a thread moves at once. */
struct flavour {
    enum dtype real;
    int width;
};

/* 16 bytes if that divides `elements`, and else one element. */
struct flavour flavour_of(enum dtype real, int64_t elements);

/* These return NULL once the GPU has failed. `file` is as in "pointwise.h". */
CUfunction gpu_function(struct gpu *, const char *file, const char *name, struct flavour);
CUfunction gpu_plain_function(struct gpu *, const char *plain_kernel);

struct grid {
    int64_t blocks[2]; /* 0 is 1 */
    int threads;
};

/* For a kernel whose threads stride over that many items. */
struct grid grid_over(const struct gpu *, int64_t items);

/* A kernel has one parameter, a struct. */
void gpu_launch(struct gpu *, enum stream, CUfunction, struct grid, const void *arguments,
                size_t size);
#define LAUNCH(gpu, function, grid, arguments)                                                     \
    gpu_launch((gpu), STREAM_COMPUTE, (function), (grid), &(arguments), sizeof(arguments))

/* If NVRTC cannot compile for this GPU, fails it and says which release can. */
bool compiler_knows(struct gpu *);
void modules_release(struct gpu *);
