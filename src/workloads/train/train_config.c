#include "workloads/train/train_config.h"

#include "nn/optimizer.h"

const char *const overlap_names[] = {"yes", "no", NULL};
static const char *const rate_scaling_names[] = {"none", "linear", NULL};

#define S struct train_config
#define SWEEP .flags = OPTION_SWEEP

const struct option_def train_options[] = {
    JOB_OPTIONS(S),
    {"save", "FILE", TEXT_AT(S, save), .help = "write the trained weights as safetensors"},

    {"steps", "N", INT_AT(S, steps), .min = 1, .max = 1e8, SWEEP,
     .replaces = " epochs duration target-accuracy target-perplexity target-bleu target-cer "
                 "target-map target-score ",
     .help = "take exactly this many optimiser steps"},
    {"epochs", "N", INT_AT(S, epochs), .min = 1, .max = 1e5, SWEEP, .replaces = " steps ",
     .help = "pass over the data this often, testing after each pass"},
    {"target-accuracy", "X", REAL_AT(S, targets[QUALITY_ACCURACY]), .max = 1, SWEEP,
     .help = "train until this share of the test split is right, as in 0.9"},
    {"target-perplexity", "X", REAL_AT(S, targets[QUALITY_PERPLEXITY]), .min = 1, .max = 1e9, SWEEP,
     .help = "or until its perplexity is this low"},
    {"target-bleu", "X", REAL_AT(S, targets[QUALITY_BLEU]), .max = 100, SWEEP,
     .help = "or until its translations score this much, out of 100"},
    {"target-cer", "X", REAL_AT(S, targets[QUALITY_CHARACTER_ERRORS]), .max = 1, SWEEP,
     .help = "or until its character error rate is this low, as in 0.1"},
    {"target-map", "X", REAL_AT(S, targets[QUALITY_PRECISION]), .max = 1, SWEEP,
     .help = "or until its detections have this mean average precision, as in 0.5"},
    {"target-score", "X", REAL_AT(S, targets[QUALITY_SCORE]), .max = 1e9, SWEEP,
     .help = "or until the agent scores this many points in a game"},
    {"duration", "SECONDS", REAL_AT(S, duration), .min = 1e-3, .max = 1e7, .replaces = " steps ",
     .help = "the longest to train for (default 20, or 600 towards a target)"},
    {"warmup", "N", INT_AT(S, warmup), .max = 1e8,
     .help = "steps that go untimed (default: 2 of a counted run, else until times are steady)"},

    {"mllog", "FILE", TEXT_AT(S, mllog),
     .help = "log the way to a target in MLPerf's format, which does not make it an MLPerf result"},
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
    {"clip", "NORM", REAL_AT(S, clip), .max = 1e30, SWEEP,
     .help = "scale the gradients down to this norm, all taken together; 0 for never"},
    {"label-smoothing", "X", REAL_AT(S, label_smoothing), .max = 1, SWEEP,
     .help = "the share of each target that is spread over all classes"},

    PLACEMENT_OPTIONS(S, placement),
    {"global-batch", "N", INT_AT(S, global_batch), .min = 1, .max = 0x1p40, SWEEP,
     .replaces = " batch ",
     .help = "samples of all ranks in a step, in place of --batch: strong scaling"},
    {"accumulate", "N", "1", INT_AT(S, accumulation), .min = 1, .max = 1 << 16, SWEEP,
     .help = "sum the gradients of this many batches in each step"},
    {"bucket-size", "BYTES", TEXT_AT(S, bucket_size), SWEEP,
     .help = "gradients that are all-reduced together (default 8MiB); auto measures the network"},
    {"overlap", "WORD", CHOICE_AT(S, overlap), .choices = overlap_names, SWEEP,
     .help = "all-reduce while backward goes on, as by default"},
    {"compress", "TYPE", CHOICE_AT(S, compression), .choices = compression_names, SWEEP,
     .help = "send gradients in 16 bits"},
    {"lr-scaling", "RULE", "none", CHOICE_AT(S, rate_scaling), .choices = rate_scaling_names, SWEEP,
     .help = "linear multiplies the rate by ranks times --accumulate, and warms up to it"},
    {"lr-warmup", "STEPS", INT_AT(S, rate_warmup), .max = 1e8, SWEEP,
     .help = "raise the rate over this many steps (default with linear: a tenth of the schedule, "
             "at most five epochs)"},

    JOB_ENGINE_OPTIONS(S),
    {0},
};
