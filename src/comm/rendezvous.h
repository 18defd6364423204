/* Where a framework's own processes meet, and over which interface each of them sends. */
#pragma once

#include "comm/team.h"

enum { MOST_ADDRESSES = 16 };

/* A host's IPv4 addresses, apart from loopback. A list that is not full ends with zeros. */
struct addresses {
    struct address {
        uint32_t number, mask;
        char interface[16];
    } all[MOST_ADDRESSES];
};

struct rendezvous {
    struct phrase address;   /* rank 0's */
    struct phrase interface; /* this rank's own */
};

/* `by_rank` has each rank's addresses. False if some rank has none to offer. */
bool rendezvous_choose(const struct addresses *by_rank, const struct member *, int size, int rank,
                       struct rendezvous *);

/* On all ranks, straight after a team_agree. `network` is --network, or NULL. */
enum status rendezvous_find(struct team *, const char *network, struct rendezvous *,
                            struct error *);
