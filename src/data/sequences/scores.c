#include "data/sequences/scores.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int occurrences(const int64_t *gram, int order, const int64_t *tokens, int length)
{
    int count = 0;
    for (int at = 0; at + order <= length; at++)
        count +=
            tokens[at] == *gram && memcmp(tokens + at, gram, (size_t)order * sizeof *gram) == 0;
    return count;
}

void bleu_add(struct bleu_tally *tally, const int64_t *guess, int guess_length,
              const int64_t *reference, int reference_length)
{
    tally->reference_length += reference_length;
    for (int order = 1; order <= BLEU_ORDER; order++) {
        for (int at = 0; at + order <= guess_length; at++) {
            /* The k-th occurrence of an n-gram matches if the reference has k of them. */
            tally->matches[order - 1] +=
                occurrences(guess + at, order, guess, at + order) <=
                occurrences(guess + at, order, reference, reference_length);
            tally->totals[order - 1]++;
        }
    }
}

double bleu_score(const struct bleu_tally *tally)
{
    if (tally->matches[0] == 0 || tally->totals[BLEU_ORDER - 1] == 0)
        return 0;
    double log_precisions = 0, smoothed = 1;
    for (int i = 0; i < BLEU_ORDER; i++) {
        /* Orders without a match count as half a match, then a quarter, and so on. */
        if (tally->matches[i] == 0)
            smoothed /= 2;
        log_precisions +=
            log((tally->matches[i] ? tally->matches[i] : smoothed) / tally->totals[i]);
    }
    const double log_brevity = fmin(0, 1 - tally->reference_length / tally->totals[0]);
    return 100 * exp(log_brevity + log_precisions / BLEU_ORDER);
}

int edit_distance(const int64_t *a, int a_length, const int64_t *b, int b_length)
{
    int *row = xcalloc((size_t)b_length + 1, sizeof *row);
    for (int j = 0; j <= b_length; j++)
        row[j] = j;
    for (int i = 0; i < a_length; i++) {
        int diagonal = row[0]++;
        for (int j = 0; j < b_length; j++) {
            const int substituted = diagonal + (a[i] != b[j]);
            diagonal = row[j + 1];
            row[j + 1] = MIN(substituted, MIN(row[j], diagonal) + 1);
        }
    }
    const int distance = row[b_length];
    free(row);
    return distance;
}
