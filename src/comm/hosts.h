/* The hosts that --hosts or --hostfile name. */
#pragma once

#include "base/text.h"

enum { MAX_HOSTS = 1 << 16, MAX_RANKS = 1 << 20 };

struct hosts {
    struct host {
        struct phrase name;
        int slots; /* the most ranks that it takes, or 0 if that was not said */
    } * all;
    int count, mentions;
    struct json_t *places; /* in `all`, by name */
};

/* Names may have Slurm's ranges, and one that comes twice has two slots. Release the hosts even if
 * these fail. */
enum status hosts_parse(struct hosts *, const char *list, struct error *);
enum status hosts_read(struct hosts *, const char *path, struct error *);
void hosts_release(struct hosts *);
