/* Greedy decoding: from a model's scores to the tokens or letters that it would give. */
#pragma once

#include "workloads/job/job.h"

/* Of equal scores the first wins, as in argmax. */
int64_t best_of(const float *scores, int64_t count);

/* The best class of each step, without repeats and blanks. Returns how many are left. */
int decode_transcript(const float *logits, int64_t steps, int64_t *letters);

struct translations {
    int64_t room;
    int64_t *tokens; /* batch x room, without TOKEN_END */
    int *lengths;
};

/* Release the translations even if this fails. */
enum status translate_batch(const struct job *, const struct engine *, const struct batch *,
                            struct translations *, struct error *);
void translations_release(struct translations *);
