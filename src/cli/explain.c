#include "cli/commands.h"
#include "cli/runner.h"
#include "workloads/train/train_config.h"

static enum exit_code explain(const struct session *session)
{
    return run_sweep(session, &explain_workload,
                     "explain needs a model, as in 'trainmark explain resnet50 --data imagenet/'");
}

const struct command explain_command = {
    .name = "explain",
    .arguments = "MODEL",
    .summary = "Say which stage limits a training, and what fixing each would gain",
    .examples =
        "  trainmark explain resnet50 --data /data/imagenet\n"
        "  trainmark explain resnet50 --data /data/imagenet --hosts node1,node2 --duration 120\n\n"
        "The flags are those of train. It runs for --duration, 30 s unless that is given.\n",
    .options =
        (const struct option_def *const[]){train_options, runner_options, output_options, NULL},
    .run = explain,
};
