/* Changes a card's layout so that it can always be put back. Each change first adds the old layout
 * to a file of the user's, which outlasts a crash. docs/mig.md describes it. */
#pragma once

#include "system/mig/card.h"
#include "system/mig/wish.h"

struct mig_change {
    struct card *card;
    bool is_dry;   /* it only names its steps */
    json_t *steps; /* an array that gets a sentence for each; may be NULL */

    struct mig_layout before, after;
    char *path;
    int lock;
    json_t *saved; /* the layouts before each change, the latest last */
};

/* Fill in the first group of members. Waits for another change to end, and reads `before`. Release
 * the change even if this fails. */
enum status mig_change_begin(struct mig_change *, struct error *);
void mig_change_release(struct mig_change *);

/* Refuses a card in use, and rolls back on failure. A change that is not `lasting` counts as
 * unfinished until it is restored. */
enum status mig_apply(struct mig_change *, const struct mig_wish *, bool is_lasting,
                      struct error *);
/* Undoes the latest change that has not been undone. */
enum status mig_restore(struct mig_change *, struct error *);

/* Without privilege, the slices have no starts. */
enum status mig_visible_layout(const struct card *, struct mig_layout *, struct error *);
/* How many changes of that card can be undone, and whether the latest is unfinished. */
int mig_saved_count(const struct card *, bool *is_unfinished);
