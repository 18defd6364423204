#include "cli/crew.h"

#include "base/interruption.h"
#include "base/memory.h"
#include "cli/together.h"
#include "comm/library.h"
#include "record/results.h"
#include "report/terminal.h"

#include <math.h>
#include <unistd.h>

struct crew {
    struct team *team;
    const struct session *session;
    const struct cases *cases;
    double timeout;
    /* Of the case that is running: its index, ranks, description and stamp. */
    json_t *order;
};

static const struct bench_case *ordered_case(const struct crew *crew)
{
    return crew->order ? &crew->cases->all[json_integer_value(json_at(crew->order, "case"))] : NULL;
}

static void on_fault(void *context, const struct fault *fault)
{
    const struct crew *crew = context;
    const struct bench_case *running = ordered_case(crew);
    struct error error;
    if (running)
        clear_footprint(running->workload->footprint(running->config), getpid());
    if (!fault->is_mine_to_tell)
        return;
    if (running) {
        json_t *record = json_at(crew->order, "description");
        record_fail(record, &fault->error);
        /* With the link between them down, ranks 0 and 1 both tell. */
        record_set(json_at(crew->order, "stamp"), "id", json_string(new_identifier().text));
        if (session_prepare_output(crew->session, &error) != ST_OK ||
            session_emit(crew->session, record, json_incref(json_at(crew->order, "stamp")),
                         &error) != ST_OK)
            print_line(stderr, "trainmark: %s", error.text);
    }
    print_line(stderr, "trainmark: %s", fault->error.text);
}

/* on_fault reads it in another thread, with the courier's lock held. */
static void set_order(struct crew *crew, json_t *order)
{
    pthread_mutex_lock(&crew->team->courier.lock);
    json_decref(crew->order);
    crew->order = order;
    pthread_mutex_unlock(&crew->team->courier.lock);
}

/* Takes over rank 0's order. Returns false for the one that ends the job. */
static bool pass_on_order(struct crew *crew, json_t *order)
{
    json_t *copy = team_broadcast_json(crew->team, order);
    if (json_is_null(copy))
        return false;
    if (crew->team->rank == 0 || crew->team->rank >= number_at(copy, "ranks"))
        json_decref(copy);
    else
        set_order(crew, copy);
    return true;
}

static enum status carry_out_order(struct crew *crew, struct progress *progress, json_t **record,
                                   struct error *error)
{
    const struct bench_case *next = ordered_case(crew);
    const struct joint_case joint = {next->workload, next->config,
                                     (int)json_integer_value(json_at(crew->order, "ranks"))};
    *record = record_new(next->workload->name);
    const enum status status = run_together(crew->team, &joint, *record, progress, error);
    set_order(crew, NULL);
    return status;
}

enum status crew_run_case(struct crew *crew, const struct bench_case *next, int ranks,
                          json_t *stamp, struct progress *progress, json_t **record,
                          struct error *error)
{
    json_t *order =
        json_pack("{s:i, s:i, s:o, s:o}", "case", (int)(next - crew->cases->all), "ranks", ranks,
                  "description", json_deep_copy(next->description), "stamp", json_deep_copy(stamp));
    set_order(crew, json_deep_copy(order));
    courier_watch_case(&crew->team->courier, ranks, crew->timeout);
    pass_on_order(crew, order);
    return carry_out_order(crew, progress, record, error);
}

static _Noreturn void follow(struct crew *crew)
{
    while (pass_on_order(crew, NULL)) {
        json_t *record;
        struct error error;
        if (!crew->order)
            continue;
        courier_watch_case(&crew->team->courier, (int)number_at(crew->order, "ranks"),
                           crew->timeout);
        carry_out_order(crew, NULL, &record, &error);
        json_decref(record);
    }
    team_leave(crew->team);
    /* The exit code is rank 0's to give. */
    _exit(EXIT_OK);
}

/* `*first` is the placement of the first case that is for several ranks, or NULL. */
static enum status find_joint_cases(const struct cases *cases,
                                    const struct placement_config **first, struct error *error)
{
    *first = NULL;
    for (const struct bench_case *next = cases->all; next < cases->all + cases->count; next++) {
        const struct placement_config *config = case_wish(next).config;
        if (!config || config->ranks == 1)
            continue;
        *first = *first ? *first : config;
        if (strcmp(config->network ? config->network : "",
                   (*first)->network ? (*first)->network : "") != 0)
            return FAIL(error, ST_INVALID,
                        "--network: under a launcher, MPI starts once for all cases. Start "
                        "trainmark by itself to compare networks");
    }
    return ST_OK;
}

static enum status check_same_cases(const struct crew *crew, struct error *error)
{
    json_t *plan = json_pack("{s:i}", "number of cases", crew->cases->count);
    for (int i = 0; i < crew->cases->count; i++)
        if (case_wish(&crew->cases->all[i]).config)
            record_set(plan, format_phrase("case %d", i + 1).text,
                       json_string(crew->cases->all[i].workload->name));
    const enum status status = team_compare(crew->team, ST_OK, plan, "", error);
    json_decref(plan);
    return status;
}

enum status crew_join(struct crew **joined, const struct session *session,
                      const struct cases *cases, double timeout, struct error *error)
{
    const struct launch_facts launch = launch_facts_read();
    const struct placement_config *config = NULL;
    if (launch.ranks > 1)
        TRY(find_joint_cases(cases, &config, error));
    if (!config)
        return ST_OK;
    TRY(network_check_name(config->network, error));
    struct crew *crew = xcalloc(1, sizeof *crew);
    *crew = (struct crew){NULL, session, cases, timeout};
    enum status status =
        team_join(&crew->team,
                  &(struct team_request){config->network, launch.ranks, launch.is_one_host,
                                         config->silence_limit, NAN, on_fault, crew},
                  error);
    if (status == ST_OK)
        status = check_same_cases(crew, error);
    if (status != ST_OK) {
        const bool is_told_by_another = team_rank(crew->team) != 0;
        team_leave(crew->team);
        free(crew);
        if (is_told_by_another)
            _exit(EXIT_OK);
        return status;
    }
    team_end_case(crew->team);
    if (crew->team->rank != 0)
        follow(crew);
    *joined = crew;
    return ST_OK;
}

void crew_dismiss(struct crew *crew)
{
    if (!crew)
        return;
    fflush(stdout);
    /* After a signal, the others are already on their way out. */
    if (!interruption_requested()) {
        courier_watch_case(&crew->team->courier, crew->team->size, NAN);
        pass_on_order(crew, json_null());
        team_leave(crew->team);
        free(crew);
    }
}
