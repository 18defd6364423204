#include "analysis/predict/replay.h"

#include "base/memory.h"

#include <math.h>

/* The two that were fitted to published runs. */
static const double TCP_STACK_RATE = 6e9;
const double USUAL_SPREAD = 0.04;

/* What headers leave of Ethernet's rate, and a bus within a node that has no NVLink. */
static const double PAYLOAD_SHARE = 0.94, TREE_SHARE = 0.7;
const double USUAL_LOCAL_RATE = 10e9, USUAL_LOCAL_DELAY = 2e-6;

/* A byte over TCP costs its time on the wire and its time in the kernel. */
double usable_rate(double nominal, bool is_tcp)
{
    return 1 / (1 / (PAYLOAD_SHARE * nominal) + (is_tcp ? 1 / TCP_STACK_RATE : 0));
}

double usual_delay(bool is_tcp)
{
    return is_tcp ? 40e-6 : 8e-6;
}

/* The mean of the largest of so many normal draws, from the chance that it lies above each value.
 */
double slowest_factor(const struct fabric *fabric, int64_t ranks)
{
    enum { STEPS = 280 };
    static const double REACH = 7;
    double mean = -REACH;
    for (int i = 0; i < STEPS; i++) {
        const double value = REACH * (2 * (i + 0.5) / STEPS - 1);
        mean += 2 * REACH / STEPS * (1 - pow(erfc(-value / M_SQRT2) / 2, (double)ranks));
    }
    return ranks > 1 ? 1 + fabric->spread * mean : 1;
}

static double all_reduce_seconds(const struct fabric *fabric, struct cluster cluster, double bytes)
{
    const double ranks = (double)cluster.ranks,
                 nodes = (double)divide_up(cluster.ranks, cluster.ranks_per_node);
    const double rate =
        fmin(nodes > 1 ? fabric->rate : INFINITY, ranks > nodes ? fabric->local_rate : INFINITY);
    const double far_hops = nodes > 1 ? fmin(nodes, ranks - 1) : 0;
    const double ring =
        2 * (far_hops * fabric->delay + (ranks - 1 - far_hops) * fabric->local_delay) +
        2 * (ranks - 1) / ranks * bytes / rate;
    const double tree =
        2 * (ceil(log2(nodes)) * fabric->delay + (ranks / nodes - 1) * fabric->local_delay) +
        2 * bytes / (TREE_SHARE * rate);
    return fabric->has_trees && nodes > 1 ? fmin(ring, tree) : ring;
}

struct replayed replay_step(const struct gradient_schedule *schedule, const struct fabric *fabric,
                            struct cluster cluster, double pass, double update)
{
    const double slowest = slowest_factor(fabric, cluster.ranks),
                 computed = slowest * pass * schedule->batches;
    double summed = 0, busy = 0;
    for (int i = 0; i < schedule->count && cluster.ranks > 1; i++) {
        const struct planned_bucket *bucket = &schedule->buckets[i];
        const double ready = fabric->overlaps ? computed - slowest * pass * (1 - bucket->ready)
                                              : computed,
                     seconds =
                         all_reduce_seconds(fabric, cluster, fabric->wire_share * bucket->bytes);
        summed = fmax(summed, ready) + seconds;
        busy += seconds;
    }
    return (struct replayed){fmax(summed, computed) + slowest * update, busy,
                             fmax(summed - computed, 0)};
}
