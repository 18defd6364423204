#include "workloads/train_config.h"

#include "nn/optimizer.h"

const char *const framework_names[] = {"native", "pytorch", "horovod", "tensorflow", "jax", NULL};
static const char *const size_names[] = {"full", "tiny", NULL};

#define S struct train_config
#define SWEEP .flags = OPTION_SWEEP

const struct option_def train_options[] = {
    {"model", TEXT_AT(S, model), .flags = OPTION_SWEEP | OPTION_POSITIONAL},
    {"batch", "N", INT_AT(S, batch), .min = 1, .max = 1 << 30, SWEEP,
     .help = "samples of one rank in a step (default: the model's)"},
    {"image-size", "N", INT_AT(S, image_size), .min = 1, .max = 1 << 14, SWEEP,
     .help = "side of synthetic images (default: the model's)"},
    {"classes", "N", INT_AT(S, classes), .min = 1, .max = 1 << 24, SWEEP,
     .help = "classes to tell apart (default: the checkpoint's, the dataset's or the model's)"},
    {"seed", "N", "0", INT_AT(S, seed), .max = 0x1p52, SWEEP,
     .help = "seed of weights, synthetic data, shuffling and dropout"},

    {"data", "NAME|PATH", "synthetic", TEXT_AT(S, data), SWEEP,
     .help = "synthetic, fashion-mnist, a folder or file of an IDX dataset, or a safetensors file "
             "of 'input' and 'target'"},
    {"data-dir", "DIR", TEXT_AT(S, data_folder), .help = "where to look first for a named dataset"},
    {"weights", "FILE", TEXT_AT(S, weights), .help = "start from this safetensors checkpoint"},
    {"save", "FILE", TEXT_AT(S, save), .help = "write the trained weights as safetensors"},

    {"steps", "N", INT_AT(S, steps), .min = 1, .max = 1e8, SWEEP,
     .replaces = " epochs duration target-accuracy ",
     .help = "take exactly this many optimiser steps"},
    {"epochs", "N", INT_AT(S, epochs), .min = 1, .max = 1e5, SWEEP, .replaces = " steps ",
     .help = "pass over the data this often, testing after each pass"},
    {"target-accuracy", "X", REAL_AT(S, target_accuracy), .max = 1, SWEEP,
     .help = "train until this share of the test split is right, as in 0.9"},
    {"duration", "SECONDS", REAL_AT(S, duration), .min = 1e-3, .max = 1e7, .replaces = " steps ",
     .help = "the longest to train for (default 20, or 600 towards a target)"},
    {"warmup", "N", INT_AT(S, warmup), .max = 1e8,
     .help = "steps that go untimed (default: 2 of a counted run, else until times are steady)"},

    {"profile", SWITCH_AT(S, profile),
     .help = "then take a few more steps to show where time and memory go, and write a trace"},

    {"optimizer", "NAME", CHOICE_AT(S, optimizer), .choices = optimizer_names, SWEEP,
     .help = "replace the model's recipe with one at PyTorch's defaults"},
    {"lr", "X", REAL_AT(S, rate), .max = 1e38, SWEEP,
     .help = "learning rate, or a schedule's peak"},
    {"momentum", "X", REAL_AT(S, momentum), .max = 1, SWEEP, .help = "momentum of sgd or rmsprop"},
    {"weight-decay", "X", REAL_AT(S, weight_decay), .max = 1e6, SWEEP, .help = "weight decay"},
    {"schedule", "NAME", CHOICE_AT(S, schedule), .choices = schedule_names, SWEEP,
     .help = "how the rate changes over the run"},
    {"dropout", "P", REAL_AT(S, dropout), .max = 1, SWEEP,
     .help = "probability of dropping, in models that have dropout"},

    DEVICE_OPTIONS(S),
    {"tune", "SECONDS", "1.5", REAL_AT(S, tune_seconds), .max = 3600,
     .help = "try other kernels until checking and tuning have taken this long; with 0, runs "
             "repeat bit for bit"},

    {"ranks", "N", "1", INT_AT(S, ranks), .min = 1, .max = 1 << 20, SWEEP,
     .help = "processes that train together; this version runs only 1"},
    {"framework", "NAME", "native", CHOICE_AT(S, framework), .choices = framework_names, SWEEP,
     .help = "what trains; this version runs only native"},
    {"python", "PATH", TEXT_AT(S, python), .help = "the interpreter for other frameworks"},
    {"size", "NAME", "full", CHOICE_AT(S, size), .choices = size_names, SWEEP,
     .help = "for models that come in two sizes, which image models do not"},
    {"seq", "N", INT_AT(S, sequence), .min = 1, .max = 1 << 24, SWEEP,
     .help = "sequence length, which image models do not have"},
    {0},
};
