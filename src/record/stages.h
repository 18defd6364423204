/* The stages of a training step, as `explain` names them. docs/explain.md defines them. */
#pragma once

enum stage {
    STAGE_COMPUTE,
    STAGE_HOST,
    STAGE_BUS,
    STAGE_INPUT,
    STAGE_STORAGE,
    STAGE_STRAGGLER,
    STAGE_NETWORK,
    STAGES
};

/* Each is a verdict, and names the metrics exposed_NAME and gain_NAME. */
extern const char *const stage_names[STAGES];
