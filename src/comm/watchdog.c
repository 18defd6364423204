#include "comm/watchdog.h"

#include "base/clock.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "comm/lanes.h"

#include <math.h>

enum { PULSE_TAG = LANES_IN_FLIGHT };

static const double PULSE_SECONDS = 0.5, MOST_PULSES_PER_SECOND = 2000;
/* Open MPI's launcher sends SIGKILL a second after SIGTERM. */
static const double FAREWELL_SECONDS = 0.4;
/* How long other ranks leave to rank 0 what it should notice as they do. */
static const double DEFERENCE_SECONDS = 2;
/* Without --timeout, how long all ranks wait for one that is alive, but hangs. */
static const double HANG_SECONDS = 3600;

/* A device does not show that a long collective is moving, so it gets this many times the limit. */
static const double DEVICE_PATIENCE = 10;
/* A pulse that comes this long after a rank's failure was not sent before it. */
static const double TRAVEL_SECONDS = 0.2;

static const char DEATH_ADVICE[] =
    ". It crashed or was killed, which the kernel does when memory runs out";

static double pulse_seconds(const struct watchdog *dog)
{
    return fmax(PULSE_SECONDS, dog->ranks / MOST_PULSES_PER_SECOND);
}

void watchdog_init(struct watchdog *dog)
{
    dog->first_contact = dog->rank == 0;
    dog->end_contact = dog->rank == 0 ? dog->ranks : 1;
    dog->contacts = xcalloc((size_t)dog->end_contact, sizeof *dog->contacts);
    dog->own = (struct pulse){dog->rank, PULSE_ALIVE, -1, .phase = "starting"};
    dog->leaving_since = NAN;
    dog->failed_rank = -1;
    for (int rank = 0; rank < dog->end_contact; rank++)
        dog->contacts[rank] = (struct contact){dog->own, .heard_at = clock_seconds()};
}

void watchdog_release(struct watchdog *dog)
{
    free(dog->contacts);
}

#define FOR_EACH_CONTACT(rank, dog)                                                                \
    for (int rank = (dog)->first_contact; rank < (dog)->end_contact; rank++)

static bool expects_pulses(const struct watchdog *dog)
{
    FOR_EACH_CONTACT (rank, dog) {
        if (dog->contacts[rank].heard.kind != PULSE_DONE)
            return true;
    }
    return false;
}

static void take_pulses(struct watchdog *dog)
{
    for (bool has_come = true; has_come && expects_pulses(dog);) {
        if (!dog->is_receiving)
            dog->is_receiving = dog->mpi->receive(&dog->incoming, sizeof dog->incoming,
                                                  MPI_MODULE_ANY_RANK, PULSE_TAG, &dog->receive);
        /* Open MPI looks at a request before it makes progress, so one test can miss a message. */
        has_come = false;
        for (int i = 0; i < 2 && dog->is_receiving; i++)
            dog->is_receiving = dog->mpi->test(&dog->receive, &has_come) && !has_come;
        if (has_come && dog->incoming.rank < dog->end_contact) {
            dog->contacts[dog->incoming.rank].heard = dog->incoming;
            dog->contacts[dog->incoming.rank].heard_at = clock_seconds();
        }
    }
}

static void send_pulse(struct watchdog *dog, int rank)
{
    struct contact *contact = &dog->contacts[rank];
    bool is_sent = true;
    if (contact->is_sending)
        contact->is_sending = dog->mpi->test(&contact->send, &is_sent) && !is_sent;
    const bool is_news = contact->told.kind != dog->own.kind ||
                         strcmp(contact->told.phase, dog->own.phase) != 0 ||
                         *contact->told.failure != *dog->own.failure;
    if (contact->is_sending || contact->told.kind == PULSE_DONE ||
        (!is_news && clock_seconds() - contact->told_at < pulse_seconds(dog)))
        return;
    contact->told = dog->own;
    contact->told_at = clock_seconds();
    contact->is_sending =
        dog->mpi->send(&contact->told, sizeof contact->told, rank, PULSE_TAG, &contact->send);
}

static const struct pulse *pulse_of(const struct watchdog *dog, int rank)
{
    return rank != dog->rank && rank < dog->end_contact ? &dog->contacts[rank].heard : &dog->own;
}

static void note_first_failure(struct watchdog *dog)
{
    for (int rank = 0; dog->rank == 0 && dog->failed_rank < 0 && rank < dog->ranks; rank++) {
        if (*pulse_of(dog, rank)->failure) {
            dog->failed_rank = rank;
            dog->failed_at = clock_seconds();
        }
    }
}

void watchdog_exchange(struct watchdog *dog)
{
    take_pulses(dog);
    note_first_failure(dog);
    bool is_leaving = interruption_requested();
    dog->own.was_signalled = is_leaving;
    FOR_EACH_CONTACT (rank, dog) {
        is_leaving |= dog->contacts[rank].heard.kind == PULSE_FAREWELL;
    }
    if (is_leaving && dog->own.kind == PULSE_ALIVE) {
        dog->own.kind = PULSE_FAREWELL;
        dog->leaving_since = clock_seconds();
    }
    FOR_EACH_CONTACT (rank, dog) {
        send_pulse(dog, rank);
    }
}

void watchdog_forgive_silence(struct watchdog *dog)
{
    FOR_EACH_CONTACT (rank, dog) {
        struct contact *contact = &dog->contacts[rank];
        contact->heard_at = clock_seconds();
        if (contact->told_at > 0 && contact->heard_at - contact->told_at > dog->silence_limit)
            dog->overslept_until = contact->heard_at;
    }
}

bool watchdog_is_done(const struct watchdog *dog)
{
    FOR_EACH_CONTACT (rank, dog) {
        if (dog->contacts[rank].is_sending || dog->contacts[rank].told.kind != PULSE_DONE)
            return false;
    }
    return !expects_pulses(dog);
}

static bool blame(const struct watchdog *dog, int rank, const char *what, const char *advice,
                  struct fault *fault)
{
    error_set(&fault->error, ST_CRASHED, "%s %s while %s%s",
              dog->name_rank(dog->context, rank).text, what, pulse_of(dog, rank)->phase, advice);
    /* A launcher wakes a stopped rank in order to end it. By then another has told of that. */
    const bool has_just_woken = clock_seconds() - dog->overslept_until < DEFERENCE_SECONDS;
    fault->is_mine_to_tell = !has_just_woken && (dog->rank == 0 || (dog->rank == 1 && rank == 0));
    return true;
}

/* When a rank dies, the launcher signals the others. The one that says no farewell is the cause. */
static bool judge_farewells(const struct watchdog *dog, struct fault *fault)
{
    const double waited = clock_seconds() - dog->leaving_since;
    if (waited < FAREWELL_SECONDS)
        return false;
    FOR_EACH_CONTACT (rank, dog) {
        if (dog->contacts[rank].heard.kind != PULSE_FAREWELL)
            return blame(dog, rank, "ended without a word", DEATH_ADVICE, fault);
    }
    FOR_EACH_CONTACT (rank, dog) {
        if (dog->rank == 0 && !dog->own.was_signalled && dog->contacts[rank].heard.was_signalled)
            return blame(dog, rank, "was told to end by a signal", "", fault);
    }
    error_set(&fault->error, ST_INTERRUPTED, "interrupted while %s", dog->own.phase);
    return dog->rank == 0 || waited > DEFERENCE_SECONDS;
}

static bool judge_silence(const struct watchdog *dog, double limit, struct fault *fault)
{
    FOR_EACH_CONTACT (rank, dog) {
        const double silence = clock_seconds() - dog->contacts[rank].heard_at;
        if (silence <= fmax(limit, 3 * pulse_seconds(dog)) ||
            dog->contacts[rank].heard.kind == PULSE_DONE)
            continue;
        fault->is_cut_off = dog->rank != 0;
        return blame(dog, rank, format_phrase("has not answered for %.0f s,", silence).text,
                     ". It was killed or stopped, or its link is down", fault);
    }
    return false;
}

/* On rank 0, when every rank answers and yet nothing has moved for `limit` seconds. A rank that
 * waits for nothing is then the one that hangs. If all wait, a link between two others is down. */
static bool judge_standstill(const struct watchdog *dog, double limit, double hang_limit,
                             struct fault *fault)
{
    int busy = -1, longest = 0;
    double shortest = INFINITY;
    for (int rank = 0; rank < MIN(dog->end_contact, dog->active); rank++) {
        const struct pulse *pulse = pulse_of(dog, rank);
        if (pulse->awaited < 0)
            busy = busy < 0 ? rank : busy;
        else
            shortest = fmin(shortest, pulse->stuck);
        longest = pulse->stuck > pulse_of(dog, longest)->stuck ? rank : longest;
    }
    if (dog->rank != 0 || isinf(shortest) || shortest <= (busy < 0 ? limit : hang_limit))
        return false;
    if (busy >= 0)
        return blame(dog, busy,
                     format_phrase("has kept the others waiting for %.0f s,", shortest).text, "",
                     fault);
    const struct phrase peer = dog->name_rank(dog->context, pulse_of(dog, longest)->awaited);
    return blame(dog, longest,
                 format_phrase("has got nothing from %s for %.0f s,", peer.text, shortest).text,
                 ". A link may be down, or a firewall in the way", fault);
}

/* A rank that dies breaks the collectives of others. So all must answer before one is blamed. */
static bool judge_failure(const struct watchdog *dog, struct fault *fault)
{
    if (dog->failed_rank < 0)
        return false;
    FOR_EACH_CONTACT (rank, dog) {
        if (dog->contacts[rank].heard_at < dog->failed_at + TRAVEL_SECONDS)
            return judge_silence(dog, DEFERENCE_SECONDS, fault);
    }
    const struct pulse *pulse = pulse_of(dog, dog->failed_rank);
    char cause[sizeof pulse->failure + 2];
    snprintf(cause, sizeof cause, ": %s", pulse->failure);
    return blame(dog, dog->failed_rank, "failed", cause, fault);
}

/* On rank 0, when some have long waited for their devices, and the rest for those. */
static bool judge_devices(const struct watchdog *dog, struct fault *fault)
{
    const double limit = DEVICE_PATIENCE * dog->silence_limit;
    int first = -1, waiting = 0;
    for (int rank = 0; dog->rank == 0 && rank < dog->active; rank++) {
        const struct pulse *pulse = pulse_of(dog, rank);
        if (fmax(pulse->on_device, pulse->stuck) <= limit)
            return false;
        waiting += pulse->on_device > limit;
        first = first < 0 && waiting ? rank : first;
    }
    if (first < 0)
        return false;
    const struct phrase what =
        format_phrase("%shas waited %.0f s for its GPU or for NCCL,",
                      waiting > 1 ? format_phrase("(one of %d) ", waiting).text : "",
                      pulse_of(dog, first)->on_device);
    return blame(dog, first, what.text,
                 ". A GPU may hang or a link be down: see NCCL_DEBUG=INFO, and --rank-timeout",
                 fault);
}

static bool judge_deadline(const struct watchdog *dog, struct fault *fault)
{
    const double overdue = clock_seconds() - dog->deadline;
    if (!(overdue > 0))
        return false;
    const struct phrase timed_out = format_phrase("timed out after %g s (--timeout)", dog->timeout);
    if (judge_silence(dog, 0, fault) ||
        judge_standstill(dog, DEFERENCE_SECONDS, DEFERENCE_SECONDS, fault)) {
        error_prefix(&fault->error, "%s", timed_out.text);
        return true;
    }
    error_set(&fault->error, ST_TIMEOUT, "%s while %s", timed_out.text, dog->own.phase);
    return dog->rank == 0 || overdue > DEFERENCE_SECONDS;
}

bool watchdog_judge(const struct watchdog *dog, int broken_peer, struct fault *fault)
{
    const bool is_told =
        dog->ranks > 1 && dog->contacts[dog->first_contact].heard.kind == PULSE_ABORT;
    *fault = (struct fault){.is_mine_to_tell = dog->rank == 0 && !is_told};
    if (is_told) {
        error_set(&fault->error, ST_CRASHED, "another rank has ended the job");
        return true;
    }
    if (!isnan(dog->leaving_since))
        return judge_farewells(dog, fault);
    /* Another rank that meets such an error waits, or else it would seem to be the cause. */
    if (broken_peer >= 0 && (dog->rank == 0 || broken_peer == 0))
        return blame(dog, broken_peer, "could no longer be reached", "", fault);
    return judge_failure(dog, fault) || judge_silence(dog, dog->silence_limit, fault) ||
           judge_devices(dog, fault) ||
           judge_standstill(dog, dog->silence_limit, HANG_SECONDS, fault) ||
           judge_deadline(dog, fault);
}
