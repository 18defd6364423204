/* How close decoded sequences come to their references. Tallies of several ranks add up. */
#pragma once

#include <stdint.h>

enum { BLEU_ORDER = 4 };

struct bleu_tally {
    double matches[BLEU_ORDER], totals[BLEU_ORDER]; /* by the length of the n-gram, less 1 */
    double reference_length;
};

void bleu_add(struct bleu_tally *, const int64_t *guess, int guess_length, const int64_t *reference,
              int reference_length);
/* From 0 to 100, with sacreBLEU's default smoothing. */
double bleu_score(const struct bleu_tally *);

/* The fewest insertions, deletions and substitutions that turn one into the other. */
int edit_distance(const int64_t *a, int a_length, const int64_t *b, int b_length);
