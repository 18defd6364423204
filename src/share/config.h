/* The flags of `share`. */
#pragma once

#include "share/tenants.h"

enum share_mode { MODE_MIG, MODE_MPS, MODE_GREEN, MODE_TIMESLICE, MODE_CORES };
extern const char *const share_mode_names[];

struct share_config {
    struct tenant_config tenant;
    const char *tenants;
    int mode;
    double duration;
    bool reconfigures;
};
