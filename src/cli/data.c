#include "cli/commands.h"
#include "cli/runner.h"

static enum exit_code data(const struct session *session)
{
    return run_sweep(session, &data_workload,
                     "data needs an action: scan, speed, dump, pack or generate. 'trainmark data "
                     "--help' has examples.");
}

const struct command data_command = {
    .name = "data",
    .arguments = "ACTION PATH",
    .summary = "Check a dataset, time its pipeline, dump or shard it, or make a look-alike",
    .examples =
        "  trainmark data scan /data/imagenet\n"
        "  trainmark data speed /data/imagenet --cache cold,warm --batch 256 --step-time 90ms\n"
        "  trainmark data dump /data/cifar10 --split test --to test.safetensors\n"
        "  trainmark data pack /data/imagenet --to /data/imagenet-shards\n"
        "  trainmark data generate cifar|tiny-images|celeba|imagenet --samples 5000 --to fake\n",
    .options =
        (const struct option_def *const[]){data_options, runner_options, output_options, NULL},
    .run = data,
};
