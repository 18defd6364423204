/* Tables of ranks and of the network, for the terminal and for pages. */
#pragma once

#include "record/record.h"
#include "report/table.h"

/* The first ranks, and the straggler. */
struct table ranks_table(const json_t *record);

enum { NETWORK_RATES = 5 };
extern const struct network_rate {
    const char *name, *metric;
} network_rates[NETWORK_RATES];

struct table network_summary_table(const json_t *record);
struct table network_sizes_table(const json_t *record);
/* A matrix in GB/s, from each row to each column. With too many hosts for that, the slowest links.
 */
struct table pairs_table(const json_t *record);
struct table slowest_links_table(const json_t *record);
/* The host of a pair's end, or on a single host "rank N". */
struct phrase pair_end_name(const json_t *record, int rank);

/* "2 ranks on 2 hosts, over tcp:eth0" */
struct phrase team_phrase(const json_t *record);
