/* The measures of how good a model is, each of which a run can have as its target. */
#pragma once

#include "base/text.h"

enum quality {
    QUALITY_ACCURACY,
    QUALITY_PERPLEXITY,
    QUALITY_BLEU,
    QUALITY_CHARACTER_ERRORS,
    QUALITY_PRECISION,
    QUALITY_SCORE,
    QUALITIES
};

struct quality_def {
    const char *metric, *flag, *setting, *words;
    bool falls, is_share;
};
extern const struct quality_def qualities[QUALITIES];

bool quality_meets(enum quality, double value, double target);
/* "91.2%" or "23.4" */
struct phrase quality_phrase(enum quality, double value);
