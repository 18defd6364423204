#include "record/quality.h"

#include <math.h>

const struct quality_def qualities[QUALITIES] = {
    {"accuracy", "target-accuracy", "target_accuracy", "accuracy", .is_share = true},
    {"perplexity", "target-perplexity", "target_perplexity", "perplexity", .falls = true},
    {"bleu", "target-bleu", "target_bleu", "BLEU score"},
    {"character_error_rate", "target-cer", "target_cer", "character error rate", true, true},
    {"mean_average_precision", "target-map", "target_map", "mean average precision",
     .is_share = true},
    {"score", "target-score", "target_score", "score"},
};

bool quality_meets(enum quality quality, double value, double target)
{
    return qualities[quality].falls ? value <= target : value >= target;
}

struct phrase quality_phrase(enum quality quality, double value)
{
    return qualities[quality].is_share && isfinite(value) ? format_phrase("%.1f%%", 100 * value)
                                                          : format_number(value);
}
