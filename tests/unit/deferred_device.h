#pragma once

#include "backend/backend.h"

/*
 * A test double that is as strict as a GPU: the host faults on touching its memory, nothing runs
 * until a sync, and the compute stream runs ahead of the others unless it waits for an event.
 */
extern const struct backend deferred_backend;

int deferred_replays(const struct device *);
