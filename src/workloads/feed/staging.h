/* Data that is made for a run in --scratch: look-alikes, and shards. Cases share what is made. */
#pragma once

#include "workloads/data/look_alike.h"
#include "workloads/feed/feed.h"

/* NULL if the data itself is there, or has no stand-in. */
const struct look_alike *stand_in_for(const struct feed_config *);

/* Gives the feed its dataset. */
enum status stage_look_alike(struct feed *, const struct look_alike *, struct progress *,
                             struct error *);
/* Replaces the feed's dataset by shards of its split, and keeps what was found wrong with it. */
enum status stage_shards(struct feed *, struct progress *, struct error *);
