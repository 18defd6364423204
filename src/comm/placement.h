/* From the flags that ask for ranks to how many run where, and who starts them. */
#pragma once

#include "base/options.h"
#include "comm/hosts.h"

struct placement_config {
    int64_t ranks, nodes, ranks_per_node;
    const char *hosts, *hostfile, *network;
    double silence_limit;
};

/* clang-format off */
#define PLACEMENT_OPTIONS(S, placement)                                                            \
    {"ranks", "N", INT_AT(S, placement.ranks), .min = 1, .max = MAX_RANKS, .flags = OPTION_SWEEP,  \
     .help = "processes that work together (default: as launched, or one on each host)"},          \
    {"nodes", "N", INT_AT(S, placement.nodes), .min = 1, .max = MAX_HOSTS, .flags = OPTION_SWEEP,  \
     .help = "use this many of the hosts, or of the nodes of a Slurm allocation"},                 \
    {"ranks-per-node", "N", INT_AT(S, placement.ranks_per_node), .min = 1, .max = MAX_RANKS,       \
     .flags = OPTION_SWEEP, .help = "put this many ranks on each host"},                           \
    {"hosts", "LIST", TEXT_AT(S, placement.hosts), .replaces = " hostfile ",                       \
     .help = "run on these hosts, as in a,b or n[1-4] or, with the most ranks for each, a:4,b:4"},           \
    {"hostfile", "FILE", TEXT_AT(S, placement.hostfile), .replaces = " hosts ",                    \
     .help = "the same, with a host on each line"},                                                \
    {"network", "NAME", TEXT_AT(S, placement.network), .flags = OPTION_SWEEP,                      \
     .help = "ib, tcp or tcp:INTERFACE (default: what MPI and NCCL choose)"},                     \
    {"rank-timeout", "SECONDS", "30", REAL_AT(S, placement.silence_limit), .min = 2, .max = 1e8,   \
     .help = "fail when a rank has not answered for this long"}
/* clang-format on */

enum starter {
    START_ALONE,    /* one process here, without MPI */
    START_IN_PLACE, /* the user's own launcher has started the ranks */
    START_MPIRUN,
    START_SRUN,
};

struct placement {
    enum starter starter;
    int ranks;
    int nodes;          /* 0 if only the launcher knows */
    int ranks_per_node; /* 0 if it was not asked for */
    struct hosts hosts; /* for mpirun, with the ranks of each as its slots; none for this host */
};

/* `usual_ranks` run if no flag and no launcher says otherwise. `ranks` is set even if this is
 * ST_UNSUPPORTED. Release the placement in any case. */
enum status placement_resolve(struct placement *, const struct placement_config *, int usual_ranks,
                              struct error *);
void placement_release(struct placement *);

/* What the environment says of an mpirun or srun that started this process. */
struct launch_facts {
    int ranks; /* 1 if there is none */
    bool is_one_host;
};
struct launch_facts launch_facts_read(void);
