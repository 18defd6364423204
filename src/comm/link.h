/*
 * Collectives on the memory of the ranks' devices, which their back end carries out.
 *
 * A rank that fails in the midst of these cannot go to a vote, since the others would wait for it
 * on their devices. So it tells the watchdog, which ends the job and names it.
 */
#pragma once

#include "backend/collectives.h"
#include "comm/team.h"

/* Agrees. If there are several ranks and the device has memory of its own, sets the team's `device`
 * and checks a sum. */
enum status link_open(struct team *, enum status, struct device *, struct error *);
/* Agrees. Call it in any case, before the device is closed. */
enum status link_close(struct team *, enum status, struct error *);

/* Enqueues on STREAM_COMMUNICATION. It reads `from`, which may be the operation's `data`. A
 * compressed all-reduce finds the 16-bit forms of its floats in both, and blocks must be equal. */
void link_start(struct team *, const struct operation *, const void *from);
/* Waits for all of the device's streams. After a fault it does not return. */
void link_wait(struct team *);
/* In place, on the linked device's memory or else on the host's. Sets the operation's times. */
void link_run(struct team *, struct operation *);

enum dtype wire_dtype(enum compression);
