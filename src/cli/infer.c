#include "cli/commands.h"
#include "cli/runner.h"

static enum exit_code infer(const struct session *session)
{
    return run_sweep(
        session, &infer_workload,
        "infer needs a model, as in 'trainmark infer resnet50'. 'trainmark list' shows "
        "them all.");
}

const struct command infer_command = {
    .name = "infer",
    .arguments = "MODEL",
    .summary = "Measure inference throughput, latency and accuracy",
    .examples = "  trainmark infer resnet50 --batch 1,16\n"
                "  trainmark infer resnet50 --weights model.safetensors --data imagenet/val \\\n"
                "      --labels synsets.txt --outputs logits.safetensors\n"
                "  trainmark infer bert-base --seq 64 --ranks 1,2\n"
                "  trainmark infer transformer --size tiny --weights mt.safetensors \\\n"
                "      --data multi30k/ --decoded out.tsv\n",
    .options =
        (const struct option_def *const[]){infer_options, runner_options, output_options, NULL},
    .run = infer,
};
