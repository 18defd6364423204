/* A control daemon of MPS that is ours alone, and meets its clients in a folder of its own. */
#pragma once

#include "base/text.h"

#include <sys/types.h>

struct mps {
    struct phrase folder; /* empty until there is one */
    pid_t daemon;
};

/* For the card or slice of that UUID. Stop it even if this fails. */
enum status mps_start(struct mps *, const char *uuid, struct error *);
/* Leaves no process and no file. */
void mps_stop(struct mps *);

/* The processes that the daemon in that folder serves. */
int mps_count_clients(const char *folder);
/* Before CUDA starts: joins that daemon, or with NULL stays clear of the machine's own. */
void mps_choose_daemon(const char *folder);
