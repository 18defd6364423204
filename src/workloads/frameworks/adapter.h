/*
 * The child process in which a framework computes. It is sent one line of JSON and answers with
 * one, on a socket of its own, so nothing that it prints can pass for a result.
 * docs/architecture.md lists the requests.
 */
#pragma once

#include "base/words.h"
#include "record/record.h"

#include <sys/types.h>

enum { ADAPTER_TAIL_BYTES = 1 << 13 };

struct adapter {
    const char *name;     /* of the framework */
    double stall_seconds; /* it is hung if it uses no CPU for so long */

    pid_t process; /* and its group; 0 unless it runs */
    int channel, output, lifeline;
    char tail[ADAPTER_TAIL_BYTES]; /* the last that it printed */
    json_t *reply;                 /* until the next request */

    /* After a failure. */
    json_t *traceback; /* lines; may be NULL */
    bool has_died;
};

/* Fill in the first group of members. Release the adapter even if this fails. */
enum status adapter_start(struct adapter *, const struct words *command,
                          const struct words *environment, struct error *);

/* Takes over the request. Without an answer in `patience` seconds, the adapter is hung. After any
 * failure it has been ended. `phase` reads well after "while". */
enum status adapter_ask(struct adapter *, json_t *request, const char *phase, double patience,
                        struct error *);

void adapter_release(struct adapter *);
