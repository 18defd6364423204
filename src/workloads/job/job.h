/* What training and inference share: a model, its data and its checkpoint, resolved together. */
#pragma once

#include "bench/ceilings.h"
#include "comm/placement.h"
#include "comm/team.h"
#include "data/checkpoint.h"
#include "engine/engine.h"
#include "models/models.h"
#include "workloads/devices.h"
#include "workloads/feed/feed.h"

/* What the user left out is unset, and follows from the model and data. */
struct job_config {
    const char *model, *weights, *python, *languages;
    struct device_config device;
    struct feed_config feed;
    int64_t batch, image_size, classes, sequence, seed;
    int size, framework;
    double tune_seconds, stall_seconds;
    bool is_eager, is_untuned, compiles;
};

enum framework {
    FRAMEWORK_NATIVE,
    FRAMEWORK_PYTORCH,
    FRAMEWORK_HOROVOD,
    FRAMEWORK_TENSORFLOW,
    FRAMEWORK_JAX
};

extern const char *const framework_names[], *const framework_titles[], *const size_names[];

/* For a config whose member `job` is the above. */
/* clang-format off */
#define SHAPE_OPTIONS(S)                                                                           \
    {"batch", "N", INT_AT(S, job.batch), .min = 1, .max = 1 << 30, .flags = OPTION_SWEEP,          \
     .replaces = " global-batch ",                                                                 \
     .help = "samples of one rank at a time (default: the model's)"},                              \
    {"image-size", "N", INT_AT(S, job.image_size), .min = 1, .max = 1 << 14, .flags = OPTION_SWEEP, \
     .help = "side of the model's input (default: that of small images, else the model's)"},       \
    {"size", "NAME", "full", CHOICE_AT(S, job.size), .choices = size_names, .flags = OPTION_SWEEP, \
     .help = "tiny is a small model of the same kind, where 'trainmark list' shows one"},          \
    {"seq", "N", INT_AT(S, job.sequence), .min = 1, .max = 1 << 24, .flags = OPTION_SWEEP,         \
     .help = "tokens or 10 ms frames in a sample; for sentences and clips, the most to keep"}

#define WEIGHT_OPTIONS(S)                                                                          \
    {"classes", "N", INT_AT(S, job.classes), .min = 1, .max = MAX_CLASSES, .flags = OPTION_SWEEP,  \
     .help = "classes to tell apart (default: the checkpoint's, the dataset's or the model's)"},   \
    {"seed", "N", "0", INT_AT(S, job.seed), .max = 0x1p52, .flags = OPTION_SWEEP,                  \
     .help = "seed of weights, synthetic data, shuffling, augmentation and dropout"},              \
    {"weights", "FILE", TEXT_AT(S, job.weights), .help = "load this safetensors checkpoint"}

#define MODEL_OPTION(S) {"model", TEXT_AT(S, job.model), .flags = OPTION_SWEEP | OPTION_POSITIONAL}

#define JOB_OPTIONS(S)                                                                             \
    MODEL_OPTION(S), SHAPE_OPTIONS(S), WEIGHT_OPTIONS(S),                                          \
    {"data", "NAME|PATH", "synthetic", TEXT_AT(S, job.feed.name), .flags = OPTION_SWEEP,           \
     .help = "synthetic, a dataset that 'trainmark list' names, or a file or folder"},             \
    {"translate", "FROM-TO", TEXT_AT(S, job.languages), .flags = OPTION_SWEEP,                     \
     .help = "the languages of parallel text, as in de-en (default: from English)"},               \
    FEED_OPTIONS(S, job.feed)

#define NATIVE_OPTIONS(S)                                                                          \
    DEVICE_OPTIONS(S, job.device),                                                                 \
    {"tune", "SECONDS", REAL_AT(S, job.tune_seconds), .max = 3600,                                 \
     .help = "try other kernels until checking and tuning have taken this long (default: 1.5, or " \
             "30 on a GPU); with 0, runs on a CPU repeat bit for bit"},                            \
    {"eager", SWITCH_AT(S, job.is_eager),                                                          \
     .help = "launch a GPU's kernels one by one, and not as a captured graph"}

#define JOB_ENGINE_OPTIONS(S)                                                                      \
    NATIVE_OPTIONS(S),                                                                             \
    {"framework", "NAME", "native", CHOICE_AT(S, job.framework), .choices = framework_names,       \
     .flags = OPTION_SWEEP, .help = "what computes"},                                              \
    {"python", "PATH", TEXT_AT(S, job.python),                                                     \
     .help = "the interpreter of a framework (default python3), or of each: jax=PATH,pytorch=PATH"}, \
    {"untuned", SWITCH_AT(S, job.is_untuned), .flags = OPTION_SWEEP,                               \
     .help = "run a framework as it comes, and not as its experts would"},                         \
    {"compile", SWITCH_AT(S, job.compiles), .flags = OPTION_SWEEP,                                 \
     .help = "use torch.compile, or XLA in TensorFlow"},                                           \
    {"stall-timeout", "SECONDS", "120", REAL_AT(S, job.stall_seconds), .min = 0.5, .max = 1e8,     \
     .help = "fail a framework that has done nothing for this long"}
/* clang-format on */

/* All have the input "input", and those of `struct batch` that they read. The first has the output
 * "loss" and the second "output". The next are nn/stepping.h's two, for a translator. The last
 * trains a generator after its critic, and has only "loss". */
enum plan_kind {
    PLAN_TRAINING,
    PLAN_SCORING,
    PLAN_ENCODING,
    PLAN_DECODING,
    PLAN_CLOSING,
    PLAN_KINDS
};

/* A workload's own struct starts with this one. */
struct job {
    const struct job_config *config;
    int asked_split; /* --split, or UNSET */
    bool trains;
    struct team *team;
    int ranks;
    bool runs_elsewhere;    /* as seen from the parent */
    bool compresses;        /* its gradients */
    int64_t batches;        /* of each rank in one step */
    int64_t batch;          /* 0 for --batch, or the model's */
    bool sends_every_batch; /* even of synthetic data */
    bool varies_batch;      /* it also has a scoring plan for each smaller power of two */

    int64_t moves; /* the samples that each slot of a batch stands for: 1, unless an agent learns */
    const struct model *model;
    bool is_users_own; /* the model is then a stand-in with no graph */
    struct device_choice device;
    struct feed feed;
    struct checkpoint checkpoint; /* zeroed without --weights */
    struct phrase fresh_layers;   /* those that it lacks */
    struct model_settings settings;
    double opened_at;  /* on clock_seconds */
    struct error lack; /* bad input outranks what this machine lacks, so that waits until the end */

    /* For the workload to settle between job_open and job_check. */
    unsigned plan_kinds; /* bit k for kind k */
    struct recipe recipe;
    int64_t schedule_steps;
};

/* Sets `ranks` and `runs_elsewhere`. What this machine lacks for them is left in `lack`, since bad
 * input outranks it. */
enum status job_place(struct job *, const struct placement_config *, json_t *record,
                      struct error *lack, struct error *);

/* Fill in the first group of members. Finds bad input and fills in the record's config; as with
 * feed_open, the parent may get no dataset. Release the job even if this fails. */
enum status job_open(struct job *, json_t *record, struct progress *, struct error *);
/* Last: builds the graphs once to find what is wrong with them, then reports what is lacking. */
enum status job_check(struct job *, json_t *record, struct error *);
void job_release(struct job *);

/* Sets `model` and `is_users_own`. */
enum status job_find_model(struct job *, struct error *);
enum status job_open_own_model(struct job *, json_t *record, struct error *);

/* NULL on a CPU. */
const struct gpu_facts *job_gpu(const struct job *);

/* The team, or NULL for one rank, even one that a launcher started. */
struct team *job_others(const struct job *);
/* Whether other ranks run on this one's cores. */
bool job_shares_cores(const struct job *);
/* Whether this rank opens its data before the others. Data that has to be made is made by one rank
 * of each host, and the others then find it there. */
bool job_goes_first(const struct job_config *, const struct team *);

/* The first axis of the checkpoint's weight of that name, or 0. */
int job_stored_size(const struct job *, const char *weight);
/* For text and speech: before the data is opened, and after. */
enum status job_request_sequences(struct job *, struct sequence_request *, struct error *);
enum status job_settle_sequences(struct job *, json_t *record, struct error *);
/* Likewise for a model that builds its `whole` graph. It may put other data in place of `*feed`. */
enum status job_request_own_task(struct job *, struct dataset_request *,
                                 const struct feed_config **feed, json_t *record, struct error *);
enum status job_settle_own_task(struct job *, json_t *record, struct error *);
/* An agent makes its own data, and a generator needs some only to learn. */
bool job_reads_no_data(const struct job *);
/* What a saved checkpoint needs besides its weights: a translator's words. */
json_t *job_checkpoint_notes(const struct job *);

/* The kinds of plan that test the model. */
unsigned job_testing_kinds(const struct job *);
enum status job_add_plans(const struct job *, int64_t batch, struct engine *, struct error *);
int job_bucket_count(const struct job *);
struct plan *job_plan(const struct job *, const struct engine *, enum plan_kind, int bucket);
struct plan *job_timed_plan(const struct job *, const struct engine *, int bucket);
/* What a training step runs besides its timed plan: a generator's update, or an agent's play. */
struct side_plan {
    struct plan *plan; /* NULL if nothing */
    double runs;
};
struct side_plan job_side_plan(const struct job *, const struct engine *);
/* Of one batch, with its part of the side plan. */
struct batch_flops {
    double forward, all;
};
struct batch_flops job_batch_flops(const struct job *, const struct engine *, int bucket);
/* The tokens or frames in a batch, with its padding. 0 for images. */
double job_padded_tokens(const struct job *, int bucket);
/* How often a step runs that node of its timed plan or of its side plan. */
double job_runs_in_step(const struct job *, const struct plan *, const struct node *);
/* Of one rank. */
int64_t job_step_samples(const struct job *);
/* The batches whose gradients are summed for one update. */
int64_t job_summed_batches(const struct job *);
/* The most tokens that greedy decoding gives for a sentence. */
int64_t job_translation_limit(const struct job *, int64_t source_length);

/* Initialises the engine, which must be released even if this fails. */
enum status job_build(const struct job *, int64_t batch, struct engine *, struct error *);
/* Builds for the job's batch and attaches the device. If that needs more memory than there is, the
 * error names the largest batch that fits. */
enum status job_fit(const struct job *, struct device *, struct engine *, struct error *);
/* The same on all ranks. None takes its memory before all have seen how much there is. */
enum status job_fit_together(const struct job *, struct device *, struct engine *,
                             struct progress *, struct error *);
/* Starts the engine, records its memory and kernels, and loads the checkpoint. */
enum status job_start(const struct job *, struct engine *, json_t *record, struct error *);
/* Once the work is done. */
enum status job_recheck_kernels(struct engine *, json_t *record, struct progress *, struct error *);
/* Of the device, and for a GPU of the host as well. */
void job_record_peak_memory(const struct device *, json_t *record);

/* On all ranks: adds up their ceilings. If `*sum` is NaN, the record says why it has no share. */
enum status job_record_ceiling(const struct job *, const struct ceiling *, double *sum,
                               json_t *record, struct error *);
/* Once "ceiling_share" is recorded. */
void finish_ceiling_share(json_t *record);
