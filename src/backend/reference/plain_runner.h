#pragma once

#include "backend/backend.h"

/* Runs any operator's plain kernel over all of its output, on the host. */
extern const struct kernel_def plain_runner;
