#include "cli/commands.h"
#include "cli/runner.h"
#include "workloads/train/train_config.h"

static enum exit_code train(const struct session *session)
{
    return run_sweep(
        session, &train_workload,
        "train needs a model, as in 'trainmark train resnet50'. 'trainmark list' shows "
        "them all.");
}

const struct command train_command = {
    .name = "train",
    .arguments = "MODEL",
    .summary = "Measure training throughput, memory and time to accuracy",
    .examples = "  trainmark train resnet50 --profile\n"
                "  trainmark train resnet50,vgg16 --batch 8,16 --json\n"
                "  trainmark train resnet50 --ranks 1,2,4 --threads 8\n"
                "  trainmark train convnet --data fashion-mnist --target-accuracy 0.9\n"
                "  trainmark train gpt2,bert-base --seq 64,128\n"
                "  trainmark train transformer --size tiny --data multi30k/ --target-bleu 20\n"
                "  trainmark train resnet18 --weights in.safetensors --data batch.safetensors \\\n"
                "      --optimizer sgd --lr 0.1 --steps 1 --save out.safetensors\n",
    .options =
        (const struct option_def *const[]){train_options, runner_options, output_options, NULL},
    .run = train,
};
