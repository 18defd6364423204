/* Every pair of hosts, in rounds in which no host is in two pairs, as in a round-robin tournament.
 */
#include "base/clock.h"
#include "probes/messages.h"
#include "probes/probe.h"

enum { PINGS = 50, TRIES = 3 };
/* A link under this share of the upper quartile is named. One slow host of three is in most links.
 */
static const double SLOW_SHARE = 0.7;
enum { MOST_NAMED = 5 };

/* The first rank of each host, or on a single host every rank. Returns their count. */
static int choose_ends(const struct team *team, int *ranks)
{
    json_t *seen = json_object();
    int count = 0;
    for (int rank = 0; rank < team->size; rank++) {
        if (team->seating.hosts == 1 || !json_object_get(seen, host_key(&team->members[rank]).text))
            ranks[count++] = rank;
        record_set(seen, host_key(&team->members[rank]).text, json_true());
    }
    json_decref(seen);
    return count;
}

/* All but one of an even number of seats turn round that one. A seat past the last end is empty. */
static int opponent(int seat, int round, int seats)
{
    const int turning = seats - 1;
    if (seat == turning)
        return round;
    return seat == round ? turning : ((2 * round - seat) % turning + turning) % turning;
}

/* The best of a few, since the question is what the link can do. The sender keeps the figures. */
static enum status measure_link(struct messages *messages, json_t *links, struct error *error)
{
    struct team *team = messages->box->team;
    const int from = messages->shape.root, to = messages->shape.target;
    double latency = INFINITY, seconds = INFINITY;
    enum status status = ST_OK;
    for (int i = 0; i < PINGS; i++)
        latency = fmin(latency, ping_pong(messages->box, from, to));
    messages_pace(messages);
    for (int i = 0; i < TRIES; i++) {
        messages_fill(messages);
        ping_pong(messages->box, from, to);
        const double start = clock_seconds();
        messages_run(messages);
        ping_pong(messages->box, from, to);
        seconds = fmin(seconds, clock_seconds() - start - latency);
        status = status == ST_OK ? messages_verify(messages, error) : status;
    }
    if (team->rank == from)
        json_array_append_new(
            links,
            json_pack("{s:i, s:i, s:f, s:f}", "from", from, "to", to, "latency", latency,
                      "bandwidth", (double)messages->shape.bytes * messages->repeats / seconds));
    return status == ST_OK ? ST_OK
                           : error_prefix(error, "from %s", team_name_rank(team, from).text);
}

static enum status play_round(struct messages *messages, int one, int other, json_t *links,
                              struct error *error)
{
    struct error ignored;
    messages->shape.root = MIN(one, other);
    messages->shape.target = MAX(one, other);
    const enum status there = measure_link(messages, links, error);
    messages->shape.root = MAX(one, other);
    messages->shape.target = MIN(one, other);
    const enum status back = measure_link(messages, links, there == ST_OK ? error : &ignored);
    return there == ST_OK ? back : there;
}

static void record_links(json_t *record, const struct team *team, const json_t *by_rank)
{
    json_t *links = json_array();
    FOR_EACH (own, by_rank)
        json_array_extend(links, own);
    json_t *falling = json_sorted_values(links, "bandwidth");
    const size_t count = json_array_size(falling);
    const double median = number_at(json_array_get(falling, (count - 1) / 2), "bandwidth");
    const double usual = number_at(json_array_get(falling, (count - 1) / 4), "bandwidth");
    record_metric(record, "pair_bandwidth_median", median, "B/s");
    record_metric(record, "pair_bandwidth_least",
                  number_at(json_array_get(falling, count - 1), "bandwidth"), "B/s");
    for (size_t i = 0; i < MIN(count, MOST_NAMED); i++) {
        const json_t *link = json_array_get(falling, count - 1 - i);
        if (number_at(link, "bandwidth") < SLOW_SHARE * usual)
            record_warn(record,
                        "The link from %s to %s reaches only %.0f%% of what the better links do.",
                        team_name_rank(team, (int)number_at(link, "from")).text,
                        team_name_rank(team, (int)number_at(link, "to")).text,
                        100 * number_at(link, "bandwidth") / usual);
    }
    record_set(record, "pairs", links);
    json_decref(falling);
}

enum status probe_pairs(const struct probe *probe, const struct mailbox *box, size_t bytes,
                        struct error *error)
{
    struct team *team = box->team;
    int *ranks = xcalloc((size_t)team->size, sizeof *ranks), seat = 0;
    const int ends = choose_ends(team, ranks), seats = ends + ends % 2;
    while (seat < ends && ranks[seat] != team->rank)
        seat++;
    json_t *links = json_array();
    enum status status = ST_OK;
    for (int round = 0; round < seats - 1 && status == ST_OK; round++) {
        const int other = seat < ends ? opponent(seat, round, seats) : ends;
        struct messages messages = {box, {TRANSFER, NULL, bytes}, 1, round};
        probe->progress->report(probe->progress, "timing pairs of hosts", NAN,
                                format_phrase("round %d of %d", round + 1, seats - 1).text);
        if (other < ends)
            status = play_round(&messages, team->rank, ranks[other], links, error);
        status = team_agree(team, status, error);
    }
    json_t *by_rank = status == ST_OK ? team_gather_json(team, json_incref(links)) : NULL;
    if (by_rank)
        record_links(probe->record, team, by_rank);
    json_decref(by_rank);
    json_decref(links);
    free(ranks);
    return status;
}
