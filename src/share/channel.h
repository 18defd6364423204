/* Messages of JSON between a process and the children that it forks. */
#pragma once

#include "record/record.h"

/* `ends[0]` is the parent's. */
enum status channel_open(int ends[2], struct error *);

/* Takes over the message. If the other end has gone, the next receive says so. */
void channel_send(int end, json_t *message);
/* Waits. NULL once the other end has gone. */
json_t *channel_receive(int end);
/* Whether a receive would not wait, after so long at most. */
bool channel_is_ready(int end, double seconds);

/* Sends the message with how some work ended, and reads that back. */
void channel_reply(int end, json_t *message, enum status, const struct error *);
enum status reply_status(const json_t *message, struct error *);
