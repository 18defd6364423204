#include "cli/commands.h"

const struct command *const commands[] = {
    &run_command,     &train_command, &infer_command,
    &serve_command,   &share_command, &mig_command,
    &data_command,    &probe_command, &explain_command,
    &predict_command, &watch_command, &import_command,
    &compare_command, &check_command, &report_command,
    &system_command,  &list_command,  NULL,
};

struct phrase command_usage(const struct command *command)
{
    return command->takes_job
               ? format_phrase("[FLAGS] %s", command->arguments)
               : format_phrase("%s%s[FLAGS]", command->arguments, *command->arguments ? " " : "");
}
