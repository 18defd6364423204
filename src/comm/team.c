#include "comm/team.h"

#include "base/clock.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "comm/gpu_seats.h"
#include "comm/library.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

/* MPI's start waits for every rank, before there is a watchdog. On a large cluster it is slow. */
enum { START_SECONDS = 600, FINISH_SECONDS = 10 };
static const double PARTING_SECONDS = 0.25;

int team_rank(const struct team *team)
{
    return team ? team->rank : 0;
}

int team_size(const struct team *team)
{
    return team ? team->size : 1;
}

struct phrase team_name_rank(const struct team *team, int rank)
{
    const char *host = team->members[rank].host;
    return format_phrase("rank %d%s%s", rank, *host ? " on " : "", host);
}

static struct phrase name_rank(const void *team, int rank)
{
    return team_name_rank(team, rank);
}

void team_note_phase(struct team *team, const char *phase)
{
    if (team)
        atomic_store(&team->courier.phase, phase);
}

static struct operation *enrol(const struct team *team, struct operation *operation)
{
    operation->rank = team->rank;
    operation->ranks = team->size;
    return operation;
}

void team_start(struct team *team, struct operation *operation)
{
    courier_send(&team->courier, enrol(team, operation));
}

void team_wait(struct team *team, const struct operation *operation)
{
    courier_wait(&team->courier, operation);
}

void team_run(struct team *team, struct operation *operation)
{
    courier_run(&team->courier, enrol(team, operation));
}

static void gather(struct team *team, const void *mine, void *all, size_t bytes)
{
    memset(all, 0, (size_t)team->size * bytes);
    memcpy((char *)all + (size_t)team->rank * bytes, mine, bytes);
    team_run(team, &(struct operation){MERGE, all, (size_t)team->size * bytes});
}

void *team_gather(struct team *team, const void *mine, size_t bytes)
{
    void *all = xcalloc((size_t)team->size, bytes);
    gather(team, mine, all, bytes);
    return all;
}

void team_broadcast(struct team *team, void *data, size_t bytes)
{
    if (team)
        team_run(team, &(struct operation){BROADCAST, data, bytes});
}

/* Takes over `value`, which only the operation's root needs. */
static json_t *carry_json(struct team *team, json_t *value, struct operation operation)
{
    char *text =
        team->rank == operation.root ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    uint64_t bytes = text ? strlen(text) : 0;
    json_decref(value);
    operation.data = &bytes;
    operation.bytes = sizeof bytes;
    team_run(team, &operation);
    operation.data = text = text ? text : xcalloc(bytes, 1);
    operation.bytes = bytes;
    team_run(team, &operation);
    value = json_loadb(text, bytes, JSON_DECODE_ANY, NULL);
    free(text);
    return value;
}

json_t *team_broadcast_json(struct team *team, json_t *value)
{
    return team ? carry_json(team, value, (struct operation){BROADCAST}) : value;
}

json_t *team_gather_json(struct team *team, json_t *mine)
{
    if (team_rank(team) != 0) {
        json_decref(carry_json(team, mine, (struct operation){TRANSFER, .root = team->rank}));
        return NULL;
    }
    json_t *all = json_pack("[o]", mine);
    for (int rank = 1; rank < team_size(team); rank++)
        json_array_append_new(all,
                              carry_json(team, NULL, (struct operation){TRANSFER, .root = rank}));
    return all;
}

/* What all ranks meet alike keeps its meaning. What only some meet is a fault of theirs. */
static void settle_failure(struct team *team, int first, const struct error *own)
{
    struct {
        struct error error;
        struct phrase phase;
    } told = {0};
    if (team->rank == first) {
        told.error = *own;
        told.phase = format_phrase("%s", atomic_load(&team->courier.phase));
    }
    team_run(team, &(struct operation){BROADCAST, &told, sizeof told, first});
    int failed = 0, alike = 0;
    for (int rank = 0; rank < team->size; rank++) {
        failed += team->ballots[rank].status != ST_OK;
        alike += team->ballots[rank].status == team->ballots[first].status;
    }
    team->failure = told.error;
    /* Input that was good where it was typed is missing on these hosts. */
    if (alike < team->size || (told.error.status == ST_INVALID && team->seating.hosts > 1))
        error_set(&team->failure, ST_CRASHED, "%s%s failed while %s: %s",
                  team_name_rank(team, first).text,
                  failed > 1 ? format_phrase(", and %d more,", failed - 1).text : "",
                  told.phase.text, told.error.text);
}

enum status team_vote(struct team *team, const struct ballot *mine, const struct ballot **all,
                      struct error *error)
{
    *all = team ? team->ballots : mine;
    if (!team)
        return (enum status)mine->status;
    if (team->failure.status == ST_OK) {
        gather(team, mine, team->ballots, sizeof *mine);
        int first = 0;
        while (first < team->size && team->ballots[first].status == ST_OK)
            first++;
        if (first == team->size)
            return ST_OK;
        settle_failure(team, first, error);
    }
    *error = team->failure;
    return error->status;
}

enum status team_agree(struct team *team, enum status status, struct error *error)
{
    const struct ballot *all;
    return team_vote(team, &(struct ballot){status}, &all, error);
}

enum status team_add_up(struct team *team, enum status status, double *values, size_t count,
                        struct error *error)
{
    for (size_t first = 0; first < count; first += BALLOT_VALUES) {
        const size_t some = MIN(count - first, BALLOT_VALUES);
        struct ballot mine = {status};
        const struct ballot *all;
        memcpy(mine.values, values + first, some * sizeof *values);
        TRY(team_vote(team, &mine, &all, error));
        memset(values + first, 0, some * sizeof *values);
        for (int rank = 0; rank < team_size(team); rank++)
            for (size_t i = 0; i < some; i++)
                values[first + i] += all[rank].values[i];
    }
    return ST_OK;
}

enum status team_follow(struct team *team, enum status status, bool *decision, struct error *error)
{
    const struct ballot mine = {status, {*decision}}, *all;
    TRY(team_vote(team, &mine, &all, error));
    *decision = all[0].values[0] != 0;
    return ST_OK;
}

static struct phrase value_text(const json_t *value)
{
    struct phrase text = {"unset"};
    if (value)
        text.text[MIN(json_dumpb(value, text.text, sizeof text.text - 1, JSON_ENCODE_ANY),
                      sizeof text.text - 1)] = '\0';
    return text;
}

static enum status compare_with_first(const json_t *own, const json_t *first, json_t *keys,
                                      const char *free_keys, struct error *error)
{
    const char *key;
    const json_t *unused;
    json_object_foreach (keys, key, unused) {
        const json_t *a = json_object_get(own, key), *b = json_object_get(first, key);
        if (!json_equal(a, b) && !strstr(free_keys, format_phrase(" %s ", key).text))
            return FAIL(error, ST_INVALID,
                        "the ranks' settings differ: its %s is %s, but that of rank 0 is %s", key,
                        value_text(a).text, value_text(b).text);
    }
    return ST_OK;
}

enum status team_compare(struct team *team, enum status status, json_t *settings,
                         const char *free_keys, struct error *error)
{
    TRY(team_agree(team, status, error));
    team_note_phase(team, "starting");
    json_t *first = team_broadcast_json(team, json_incref(settings));
    status = compare_with_first(settings, first, first, free_keys, error);
    if (status == ST_OK)
        status = compare_with_first(settings, first, settings, free_keys, error);
    json_decref(first);
    return team_agree(team, status, error);
}

/* The first thing that ranks exchange, and the same in every version: only then may they rely on
 * each other's structs. */
static enum status check_versions(struct team *team, const char *host, struct error *error)
{
    struct greeting {
        char version[32], host[64];
    } mine = {TRAINMARK_VERSION}, *all = xcalloc((size_t)team->size, sizeof *all);
    snprintf(mine.host, sizeof mine.host, "%s", host);
    gather(team, &mine, all, sizeof mine);
    enum status status = ST_OK;
    for (int rank = 1; rank < team->size && status == ST_OK; rank++)
        if (strcmp(all[rank].version, all[0].version) != 0)
            status = FAIL(error, ST_CRASHED,
                          "the ranks' versions differ: rank %d on %s has trainmark %s, but rank 0 "
                          "on %s has %s",
                          rank, all[rank].host, all[rank].version, all[0].host, all[0].version);
    free(all);
    return status;
}

static enum status start_mpi(struct team *team, const struct team_request *request,
                             struct error *error)
{
    TRY(mpi_load(&team->mpi, error));
    TRY(network_select(request->network, request->is_one_host, error));
    /* Nothing would act on a flag until the watchdog runs. */
    signal(SIGTERM, SIG_DFL);
    alarm(START_SECONDS);
    const bool has_started = team->mpi->start(&team->rank, &team->launched);
    alarm(0);
    interruption_watch();
    if (!has_started)
        return FAIL(error, ST_UNSUPPORTED, "%s did not start, or does not allow threads",
                    team->mpi->name());
    if (team->launched != request->expected)
        return FAIL(error, ST_UNSUPPORTED,
                    "%d ranks were launched, but %s sees %d. Use that library's own mpirun, or "
                    "give srun --mpi=%s",
                    request->expected, team->mpi->name(), team->launched,
                    team->mpi->is_open_mpi ? "pmix" : "pmi2");
    return ST_OK;
}

enum status team_join(struct team **joined, const struct team_request *request, struct error *error)
{
    struct team *team = xcalloc(1, sizeof *team);
    enum status status = start_mpi(team, request, error);
    team->size = team->launched;
    team->members = xcalloc((size_t)team->size, sizeof *team->members);
    team->ballots = xcalloc((size_t)team->size, sizeof *team->ballots);
    team->courier.watchdog = (struct watchdog){team->mpi,
                                               team->rank,
                                               team->size,
                                               name_rank,
                                               team,
                                               request->silence_limit,
                                               request->timeout,
                                               clock_seconds() + request->timeout,
                                               team->size};
    team->courier.on_fault = request->on_fault;
    team->courier.fault_context = request->context;
    if (status == ST_OK)
        status = courier_start(&team->courier, error);
    *joined = status == ST_OK ? team : NULL;
    if (status != ST_OK) {
        free(team->members);
        free(team->ballots);
        free(team);
        return status;
    }
    const struct member me = member_describe();
    TRY(check_versions(team, me.host, error));
    gather(team, &me, team->members, sizeof me);
    return ST_OK;
}

void team_leave(struct team *team)
{
    if (!team || !courier_stop(&team->courier))
        return;
    /* MPICH 4.0 on UCX stops answering once its own farewells are answered. A rank that was still
     * polling would answer them before it had sent its own, and then wait for ever. */
    if (!team->mpi->is_open_mpi)
        clock_sleep_until(clock_seconds() + PARTING_SECONDS);
    alarm(FINISH_SECONDS);
    team->mpi->finish();
    alarm(0);
    free(team->members);
    free(team->ballots);
    free(team);
}

void team_begin_case(struct team *team, int size)
{
    team->size = size;
    team->failure.status = ST_OK;
}

void team_take_seats(struct team *team, const cpu_set_t *near)
{
    cpu_set_t *all_near = team_gather(team, near, sizeof *near);
    struct member *moved = xcalloc((size_t)team->size, sizeof *moved);
    memcpy(moved, team->members, (size_t)team->size * sizeof *moved);
    members_move_near(moved, all_near, team->size, team->rank);
    const struct seat mine = seat_take(moved, team->size, team->rank);
    struct seat *all = team_gather(team, &mine, sizeof mine);
    team->seating = seating_of(team->members, all, team->size, team->rank);
    free(all);
    free(moved);
    free(all_near);
}

void team_end_case(struct team *team)
{
    team->size = team->launched;
    team_note_phase(team, "waiting for the next case");
    courier_watch_case(&team->courier, 0, NAN);
    seat_leave(&team->members[team->rank]);
}
