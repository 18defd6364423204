/* oneDNN's convolutions and matrix products as candidate kernels. */
#pragma once

#include "backend/backend.h"

struct onednn;

/* `isa` caps the instruction set if it is not NULL, which oneDNN allows once in a process. */
enum status onednn_open(const char *isa, struct onednn **, struct error *);
void onednn_close(struct onednn *);
struct phrase onednn_version(void);

/* Whether it may use AMX. */
bool onednn_has_tiles(void);

/* Both end with NULL. */
extern const struct kernel_def *const onednn_kernels[], *const onednn_bf16_kernels[];
