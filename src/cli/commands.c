#include "cli/commands.h"

const struct command *const commands[] = {
    &run_command, &train_command, &system_command, &list_command, NULL,
};
