/* Operations on a pattern that says where each float came from, so that every result is checked. */
#pragma once

#include "comm/team.h"

/* Messages are filled and checked on the host. Between linked devices they go from one buffer to
 * another, so that sending them again gives the same. */
struct mailbox {
    struct team *team;
    size_t bytes;
    void *host;
    char *outgoing, *incoming, *ping;
};

/* Release it even if this fails. */
enum status mailbox_init(struct mailbox *, struct team *, size_t bytes, struct error *);
void mailbox_release(struct mailbox *);

struct messages {
    const struct mailbox *box; /* has room for `count` of them, one after another */
    struct operation shape;    /* without `data` */
    int count;
    int64_t salt; /* another for each fill, so that an earlier result cannot pass */
    int repeats;  /* of all of them in one run */
};

/* Sets `repeats`. A device gets enough of them that launching and waiting hardly count. */
void messages_pace(struct messages *);
void messages_fill(struct messages *);
void messages_run(const struct messages *);
enum status messages_verify(const struct messages *, struct error *);

/* The seconds that a few bytes take from one to the other: half of a round trip. Only those two
 * ranks call it. */
double ping_pong(const struct mailbox *, int from, int to);
