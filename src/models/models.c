#include "models/models.h"

#include <string.h>

/* The rate of Horovod's synthetic benchmark, which is safe at small batches. */
static const struct recipe imagenet_recipe = {
    .optimizer = OPTIMIZER_SGD, .rate = 0.01, .momentum = 0.9, .weight_decay = 1e-4};

/* Networks without batch norm diverge at that rate. */
static const struct recipe unnormalized_recipe = {
    .optimizer = OPTIMIZER_SGD, .rate = 0.001, .momentum = 0.9, .weight_decay = 1e-4};

#define ONE_CYCLE_RECIPE(length)                                                                   \
    {                                                                                              \
        .optimizer = OPTIMIZER_SGD, .rate = 0.1, .momentum = 0.9, .weight_decay = 5e-4,            \
        .nesterov = true, .schedule = SCHEDULE_ONE_CYCLE, .epochs = (length)                       \
    }
static const struct recipe convnet_recipe = ONE_CYCLE_RECIPE(2);
static const struct recipe resnet20_recipe = ONE_CYCLE_RECIPE(30);

/* The fine-tuning rate of Devlin et al., and the training rates of Radford et al. and DNN-Train. */
#define CLIPPED_ADAMW(peak)                                                                        \
    .optimizer = OPTIMIZER_ADAMW, .rate = (peak), .weight_decay = 0.01, .clip = 1
static const struct recipe bert_recipe = {CLIPPED_ADAMW(2e-5)};
static const struct recipe gpt2_recipe = {CLIPPED_ADAMW(2.5e-4)};
static const struct recipe vit_recipe = {CLIPPED_ADAMW(1e-4)};
static const struct recipe seq2seq_recipe = {OPTIMIZER_ADAM, 3e-4, .clip = 1};
static const struct recipe speech_recipe = {OPTIMIZER_SGD, 3e-4, 0.9, .clip = 100};

/* The full size's peak is 1 / sqrt(width * warm-up), as Vaswani et al. have it. */
#define NOAM(peak, warmup)                                                                         \
    OPTIMIZER_ADAM, (peak), .second_beta = 0.98, .epsilon = 1e-9, .schedule = SCHEDULE_NOAM,       \
                            .warmup_steps = (warmup)
static const struct recipe transformer_recipe = {NOAM(3.49e-4, 16000)};
static const struct recipe tiny_transformer_recipe = {NOAM(3e-3, 300)};

/* Tiny models start from nothing and have minutes, so they take larger steps. */
static const struct recipe tiny_recipe = {CLIPPED_ADAMW(1e-3)};
static const struct recipe tiny_gpt2_recipe = {CLIPPED_ADAMW(3e-3), .warmup_steps = 50};
static const struct recipe tiny_seq2seq_recipe = {OPTIMIZER_ADAM, 5e-3, .clip = 1};
static const struct recipe tiny_speech_recipe = {OPTIMIZER_ADAM, 3e-3, .clip = 100,
                                                 .schedule = SCHEDULE_COSINE, .epochs = 30};

/* DNN-Train's. */
static const struct recipe detector_recipe = {OPTIMIZER_SGD, 1e-3, 0.9, .clip = 10};
static const struct recipe agent_recipe = {OPTIMIZER_ADAM, 1e-4};
#define WASSERSTEIN(peak) OPTIMIZER_ADAM, (peak), .second_beta = 0.9, .has_no_first_beta = true
static const struct recipe wgan_recipe = {WASSERSTEIN(1e-4)};

static const struct recipe tiny_detector_recipe = {OPTIMIZER_ADAM, 2e-3, .clip = 10,
                                                   .schedule = SCHEDULE_COSINE, .epochs = 40};
static const struct recipe tiny_wgan_recipe = {WASSERSTEIN(2e-3)};
static const struct recipe tiny_agent_recipe = {OPTIMIZER_ADAM, 1e-3, .epsilon = 1e-5, .clip = 0.5};

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define MODEL(function) .name = #function, .forward = (function), .version = 1
#define IMAGENET(size, dropout) .channels = 3, .image_size = (size), .defaults = {1000, (dropout)}
#define RESNET IMAGENET(224, 0), .batch = 16, .recipe = &imagenet_recipe, .sized_by = {"fc.weight"}
#define SMALL .any_channels = true, .batch = 128, .defaults = {10, 0}, .sized_by = {"fc.weight"}

/* clang-format off */
#define SHAPED(layers_, width_, heads_, inner_) \
    .layers = (layers_), .width = (width_), .heads = (heads_), .inner = (inner_)
#define SEQUENCES(name_, function, task_) \
    .name = (name_), .version = 1, .task = (task_), .over_sequences = (function)

#define VIT MODEL(vit_b_16), .channels = 3, .sized_by = {"heads.head.weight"},                     \
    .dialect.old_names = NAMES("mlp.0.", "mlp.linear_1.", "mlp.3.", "mlp.linear_2.")

#define GPT2 SEQUENCES("gpt2", gpt2, TASK_CONTINUE),                                               \
    .sized_by = {NULL, "transformer.wte.weight", "transformer.wpe.weight"},                        \
    .dialect = {"transformer.", .tied = {"lm_head.weight", "transformer.wte.weight"},              \
                .unused = NAMES("*.attn.bias", "*.attn.masked_bias", "score.*", "multiple_choice_head.*")}

#define ENCODER(name, base, head, ...) SEQUENCES(name, base, TASK_CLASSIFY),                       \
    .sized_by = {head, #base ".embeddings.word_embeddings.weight",                                 \
                 #base ".embeddings.position_embeddings.weight",                                   \
                 #base ".embeddings.token_type_embeddings.weight"},                                \
    .dialect = {#base ".", NAMES("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta"), \
                NAMES("*embeddings.position_ids", "*embeddings.token_type_ids", "qa_outputs.*", __VA_ARGS__), \
                NAMES("*classifier.*", "*.pooler.*")}
#define BERT(name) ENCODER(name, bert, "classifier.weight", "cls.*")
#define ROBERTA ENCODER("roberta-base", roberta, "classifier.out_proj.weight", \
    "lm_head.*", "*pooler.*"), .unused_positions = 2
#define DISTILBERT ENCODER("distilbert", distilbert, "classifier.weight", "vocab_*")
#define FINE_TUNED .length = 128, .batch = 8, .recipe = &bert_recipe
#define TINY_ENCODER(layers, width, ...) .length = 32, .batch = 8, .recipe = &tiny_recipe,         \
    .defaults = {2, 0.1, SHAPED(layers, width, (width) / 32, 4 * (width)), 1024, __VA_ARGS__}

#define TRANSFORMER SEQUENCES("transformer", transformer, TASK_TRANSLATE), .sized_by = {NULL, "embedding.weight"}
#define SEQ2SEQ SEQUENCES("seq2seq", seq2seq, TASK_TRANSLATE), .sized_by = {NULL, "output.weight"}
#define DEEPSPEECH2 SEQUENCES("deepspeech2", deepspeech2, TASK_TRANSCRIBE)
/* LibriSpeech's longest clip has 35 s. */
#define LETTERS .vocabulary = ALPHABET_SIZE, .positions = 36 * FRAMES_PER_SECOND

#define WHOLE(function, task_) .name = #function, .version = 1, .task = (task_), .whole = (function)
#define DETECTOR WHOLE(faster_rcnn, TASK_DETECT), .channels = 3,                                   \
    .loss_parts = {"loss_objectness", "loss_rpn_box_reg", "loss_classifier", "loss_box_reg"},      \
    .sized_by = {"roi_heads.box_predictor.cls_score.weight"},                                      \
    .dialect = {"backbone.", .unused = NAMES("fc.*"), .optional = NAMES("rpn.*", "roi_heads.*")}
#define WGAN WHOLE(wgan_gp, TASK_GENERATE), .channels = 3, .any_channels = true,                   \
    .loss_parts = {"loss_critic", "loss_penalty"}, .sized_by.channels = "generator.output.weight", \
    .dialect.unused = NAMES("critic.*")
#define AGENT WHOLE(a3c, TASK_PLAY), .channels = STACKED_FRAMES, .image_size = GAME_SIDE,          \
    .batch = 32, .loss_parts = {"loss_policy", "loss_value", "loss_entropy"}

#define TINY(...) .tiny = &(const struct model){__VA_ARGS__}

const struct model models[] = {
    {MODEL(resnet18), RESNET, .summary = "ResNet-18"},
    {MODEL(resnet34), RESNET, .summary = "ResNet-34"},
    {MODEL(resnet50), RESNET, .summary = "ResNet-50 v1.5"},
    {MODEL(resnet101), RESNET, .summary = "ResNet-101 v1.5"},
    {MODEL(resnet152), RESNET, .summary = "ResNet-152 v1.5"},
    {MODEL(vgg16), IMAGENET(224, 0.5), .batch = 8, .recipe = &unnormalized_recipe,
     .sized_by = {"classifier.6.weight"}, .summary = "VGG-16, without batch norm"},
    {MODEL(mobilenet_v2), IMAGENET(224, 0.2), .batch = 16, .recipe = &imagenet_recipe,
     .sized_by = {"classifier.1.weight"}, .summary = "MobileNetV2"},
    {MODEL(squeezenet1_1), IMAGENET(224, 0.5), .batch = 16, .recipe = &unnormalized_recipe,
     .sized_by = {"classifier.1.weight"}, .summary = "SqueezeNet 1.1"},
    {MODEL(inception_v3), IMAGENET(299, 0.5), .batch = 16, .recipe = &imagenet_recipe,
     .sized_by = {"fc.weight"}, .dialect.unused = NAMES("AuxLogits.*"),
     .summary = "Inception-v3, without the auxiliary head"},
    {MODEL(convnet), SMALL, .channels = 1, .image_size = 28, .recipe = &convnet_recipe,
     .summary = "Three convolution blocks, for Fashion-MNIST"},
    {MODEL(resnet20), SMALL, .channels = 3, .image_size = 32, .recipe = &resnet20_recipe,
     .summary = "ResNet-20, for CIFAR"},
    {VIT, .image_size = 224, .batch = 4, .recipe = &vit_recipe,
     .defaults = {1000, SHAPED(12, 768, 12, 3072)},
     TINY(VIT, .image_size = 64, .batch = 16, .recipe = &tiny_recipe,
          .defaults = {1000, SHAPED(2, 64, 2, 256)}),
     .summary = "Vision Transformer, base, on patches of 16"},

    {GPT2, .length = 128, .batch = 4, .recipe = &gpt2_recipe,
     .defaults = {0, 0.1, SHAPED(12, 768, 12, 3072), 50257, 1024},
     TINY(GPT2, .length = 64, .batch = 32, .recipe = &tiny_gpt2_recipe,
          .defaults = {0, 0.1, SHAPED(2, 128, 4, 512), 256, 256}),
     .summary = "GPT-2, the smallest"},
    {BERT("bert-base"), FINE_TUNED, .defaults = {2, 0.1, SHAPED(12, 768, 12, 3072), 30522, 512, 2},
     TINY(BERT("bert-base"), TINY_ENCODER(2, 64, 128, 2)), .summary = "BERT, base"},
    {BERT("bert-large"), FINE_TUNED,
     .defaults = {2, 0.1, SHAPED(24, 1024, 16, 4096), 30522, 512, 2},
     TINY(BERT("bert-large"), TINY_ENCODER(4, 96, 128, 2)), .summary = "BERT, large"},
    {ROBERTA, FINE_TUNED,
     .defaults = {2, 0.1, SHAPED(12, 768, 12, 3072), 50265, 514, 1, .padding = 1},
     TINY(ROBERTA, TINY_ENCODER(2, 64, 130, 1, .padding = 1)), .summary = "RoBERTa, base"},
    {DISTILBERT, FINE_TUNED, .defaults = {2, 0.1, SHAPED(6, 768, 12, 3072), 30522, 512},
     TINY(DISTILBERT, TINY_ENCODER(2, 64, 128)), .summary = "DistilBERT, base"},

    {TRANSFORMER, .length = 32, .batch = 32, .recipe = &transformer_recipe,
     .defaults = {0, 0.1, 0.1, SHAPED(6, 512, 8, 2048), 32768, 256},
     TINY(TRANSFORMER, .length = 16, .batch = 64, .recipe = &tiny_transformer_recipe,
          .defaults = {0, 0.1, 0.1, SHAPED(2, 128, 4, 256), 8192, 256}),
     .summary = "Transformer, base, for translation"},
    {SEQ2SEQ, .length = 32, .batch = 32, .recipe = &seq2seq_recipe,
     .defaults = {SHAPED(2, 512, 1, 0), 17188, 100},
     TINY(SEQ2SEQ, .length = 16, .batch = 64, .recipe = &tiny_seq2seq_recipe,
          .defaults = {SHAPED(2, 128, 1, 0), 8192, 100}),
     .summary = "LSTMs with attention, for translation"},
    {DEEPSPEECH2, .length = 200, .batch = 4, .recipe = &speech_recipe,
     .defaults = {SHAPED(7, 1760, 0, 32), LETTERS},
     TINY(DEEPSPEECH2, .length = 50, .batch = 8, .recipe = &tiny_speech_recipe,
          .defaults = {SHAPED(2, 128, 0, 8), LETTERS}),
     .summary = "Deep Speech 2, with bidirectional GRUs"},

    {DETECTOR, .image_size = 600, .batch = 1, .recipe = &detector_recipe,
     .defaults = {20, SHAPED(23, 64, 0, 512), .smallest_anchor = 128, .proposals = 300,
                  .regions = 64, .region_side = 14},
     TINY(DETECTOR, .image_size = 240, .batch = 2, .recipe = &tiny_detector_recipe,
          .defaults = {20, SHAPED(1, 16, 0, 64), .smallest_anchor = 24, .proposals = 100,
                       .regions = 64, .region_side = 8}),
     .summary = "Faster R-CNN on ResNet-101, for PASCAL VOC"},
    {WGAN, .image_size = 64, .batch = 4, .recipe = &wgan_recipe, .defaults = {.width = 64},
     TINY(WGAN, .image_size = 32, .batch = 16, .recipe = &tiny_wgan_recipe, .defaults = {.width = 8}),
     .summary = "Wasserstein GAN with a gradient penalty"},
    {AGENT, .recipe = &agent_recipe,
     .defaults = {.width = 16, .inner = 256, .rollout = 4, .entropy_weight = 0.08},
     TINY(AGENT, .recipe = &tiny_agent_recipe,
          .defaults = {.width = 8, .inner = 128, .rollout = 5, .entropy_weight = 0.01}),
     .summary = "Actor and critic, on a built-in game of bricks"},
    {0},
};
/* clang-format on */

tensor add_image_input(struct graph *graph, int64_t batch, const struct model_settings *settings)
{
    const struct model_image image = settings->image;
    return graph_input(graph, "input",
                       SHAPE(DT_F32, batch, image.channels, image.height, image.width));
}

struct sequence_inputs add_sequence_inputs(struct graph *graph, enum task task, int64_t batch,
                                           int64_t length, int64_t target_length)
{
    struct sequence_inputs in = {0};
    in.input = graph_input(graph, "input",
                           task == TASK_TRANSCRIBE ? SHAPE(DT_F32, batch, 1, length, SPECTRUM_BINS)
                                                   : SHAPE(DT_I64, batch, length));
    in.lengths = graph_input(graph, "lengths", SHAPE(DT_I64, batch));
    if (task == TASK_TRANSLATE)
        in.prefix = graph_input(graph, "prefix", SHAPE(DT_I64, batch, target_length));
    return in;
}

enum status model_find(const char *name, const struct model **found, struct error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct model *model = models; model->name; model++) {
        if (strcmp(model->name, name) == 0) {
            *found = model;
            return ST_OK;
        }
        suggestion_consider(&suggestion, model->name);
    }
    return FAIL(error, ST_INVALID, "unknown model '%s'.%s 'trainmark list' shows them all.", name,
                suggestion_phrase(&suggestion, "").text);
}
