/* Tenants on one device: each measured alone, and then all together. docs/sharing.md has the
 * method. */
#pragma once

#include "workloads/workload.h"

extern const struct workload share_workload;
extern const struct option_def share_options[];
