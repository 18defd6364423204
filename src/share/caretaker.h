/* A process that prepares the GPU for the tenants, and puts it back once its parent has finished or
 * died: it stops the daemon of MPS, and restores a layout that it changed. */
#pragma once

#include "share/config.h"

#include <sys/types.h>

struct caretaker {
    pid_t process; /* 0 if there is none */
    int channel;
};

/*
 * Call before CUDA or NVML starts. `*arrangement` gets the "mode" and, on a GPU, the "card", a list
 * of "seats" with a "uuid" and any "slice", and any "layout" and "mps_folder".
 * Dismiss the caretaker even if this fails.
 */
enum status caretaker_start(struct caretaker *, const struct share_config *, const struct tenants *,
                            json_t **arrangement, struct error *);
/* Once no tenant is left. Fails if something could not be put back. */
enum status caretaker_dismiss(struct caretaker *, struct error *);
