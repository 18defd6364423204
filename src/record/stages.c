#include "record/stages.h"

const char *const stage_names[STAGES] = {"compute", "host",      "bus",    "input",
                                         "storage", "straggler", "network"};
