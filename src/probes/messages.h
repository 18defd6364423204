/* Operations on a pattern that says where each float came from, so that every result is checked. */
#pragma once

#include "comm/team.h"

struct messages {
    struct team *team;
    struct operation shape; /* its `data` has room for `count` of them, one after another */
    int count;
    int64_t salt; /* another for each fill, so that an earlier result cannot pass */
};

void messages_fill(struct messages *);
void messages_run(const struct messages *);
enum status messages_verify(const struct messages *, struct error *);

/* The seconds that a few bytes take from one to the other: half of a round trip. Only those two
 * ranks call it. */
double ping_pong(struct team *, int from, int to);
