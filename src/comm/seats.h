/* Which cores a rank works on. Ranks that were all given the same cores split them. */
#pragma once

#include "base/text.h"

#include <sched.h>

/* A rank, as it was launched. */
struct member {
    char host[64];
    char
        machine[40]; /* the kernel's boot id: containers have names of their own, but share cores */
    int32_t process;
    cpu_set_t cpus;
};
struct member member_describe(void);

struct seat {
    cpu_set_t cpus;
    cpu_set_t cores; /* each by its first CPU, whichever of its threads the rank has */
};

/* Binds every thread of this process to its share of its member's cores. */
struct seat seat_take(const struct member *, int size, int rank);
void seat_leave(const struct member *);

struct seating {
    int hosts;
    int host_leader; /* the first rank on this host */
    int on_machine;  /* ranks that share this one's memory, itself included */
    bool leads_machine;
    int sharers;        /* ranks that are on any of this one's cores, itself included */
    struct phrase cpus; /* as in "0-3,8" */
};
struct seating seating_of(const struct member *, const struct seat *, int size, int rank);

/* Two fresh nodes may both be called localhost. */
struct phrase host_key(const struct member *);
bool is_same_host(const struct member *, const struct member *);
bool is_same_machine(const struct member *, const struct member *);
bool has_same_cpus(const struct member *, const struct member *);
