#include "share/share.h"
#include "cli/commands.h"
#include "cli/runner.h"

static enum exit_code share(const struct session *session)
{
    return run_sweep(session, &share_workload, NULL);
}

const struct command share_command = {
    .name = "share",
    .arguments = "[MODEL]",
    .summary = "Measure tenants on one device, alone and together",
    .examples = "  trainmark share resnet18 --tenants 2 --mode cores,timeslice --batch 1\n"
                "  trainmark share resnet50 --tenants 4 --mode mig,mps --rate 100 --p99 50ms\n"
                "  trainmark share --tenants tenants.yaml\n\n"
                "A file of tenants:\n"
                "  - infer: resnet50\n"
                "    rate: 200\n"
                "    p99: 50ms\n"
                "    copies: 2\n"
                "  - train: bert-base\n"
                "    batch: 32\n",
    .options =
        (const struct option_def *const[]){share_options, runner_options, output_options, NULL},
    .run = share,
};
