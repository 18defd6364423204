/* The load generator. One thread sends each request when it is due, on a connection that has no
 * other, so that a slow answer holds up none of the next. */
#include "workloads/serving/remote.h"

#include "base/clock.h"

#include <math.h>

enum { SPARE_DESCRIPTORS = 32, MOST_SENDS_IN_A_ROW = 64 };

struct line {
    struct sender *sender;
    struct evhttp_connection *connection;
    int64_t number; /* of its request, or -1 */
    const char *problem;
    struct line *next_idle;
};

struct sender {
    struct remote *remote;
    struct load_trial *trial;
    char *path;
    struct event *timer;
    struct line *lines, *idle;
    int64_t opened, most, under_way;
    double last_sent;
};

static void note_problem(enum evhttp_request_error problem, void *line)
{
    ((struct line *)line)->problem = problem == EVREQ_HTTP_TIMEOUT ? "no answer came in time"
                                     : problem == EVREQ_HTTP_EOF   ? "the connection was closed"
                                                                   : "the answer was broken";
}

static void fail_request(struct line *line, struct evhttp_request *answer, int code)
{
    json_t *json = NULL;
    const uint8_t *tail;
    size_t tail_size;
    struct error ignored;
    if (code && !line->sender->trial->failed)
        http_read_json(answer, NULL, &json, &tail, &tail_size, &ignored);
    if (code == HTTP_OK)
        trial_fail(line->sender->trial, "the answer holds no outputs");
    else if (code)
        trial_fail(line->sender->trial, "the server answered %d%s%.200s", code,
                   *text_at(json, "error") ? ", " : "", text_at(json, "error"));
    else
        trial_fail(line->sender->trial, "%s", line->problem);
    json_decref(json);
}

/* A proxy's login page has the status 200 too. Parsing every answer would make the sender lag. */
static bool holds_outputs(struct evhttp_request *answer)
{
    static const char key[] = "\"outputs\"";
    return evbuffer_search(evhttp_request_get_input_buffer(answer), key, sizeof key - 1, NULL)
               .pos >= 0;
}

/* Sending goes on from the timer, since libevent still holds the connection during this call. */
static void answered(struct evhttp_request *answer, void *context)
{
    struct line *line = context;
    struct sender *sender = line->sender;
    const int code = answer ? evhttp_request_get_response_code(answer) : 0;
    if (code == HTTP_OK && holds_outputs(answer))
        trial_serve(sender->trial, line->number, clock_seconds());
    else
        fail_request(line, answer, code);
    line->number = -1;
    line->next_idle = sender->idle;
    sender->idle = line;
    if (sender->under_way-- == sender->most || sender->trial->load.skips_idle ||
        isinf(trial_due(sender->trial, clock_seconds())))
        event_active(sender->timer, EV_TIMEOUT, 0);
}

static struct line *take_line(struct sender *sender)
{
    struct line *line = sender->idle ? sender->idle : &sender->lines[sender->opened++];
    sender->idle = line->next_idle;
    if (!line->connection)
        *line = (struct line){sender, remote_connect(sender->remote)};
    sender->under_way++;
    return line;
}

static void send_request(struct sender *sender, double due, double now)
{
    const struct remote *remote = sender->remote;
    struct line *line = take_line(sender);
    struct evhttp_request *request = remote_new_request(remote, answered, line);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    const bool is_binary = remote->json_size < remote->body_size;
    line->number = trial_offer(sender->trial, due, now - due);
    line->problem = "no connection could be made";
    sender->last_sent = now;
    evhttp_request_set_error_cb(request, note_problem);
    evhttp_add_header(headers, "Content-Type",
                      is_binary ? "application/octet-stream" : "application/json");
    if (is_binary)
        evhttp_add_header(headers, HEADER_LENGTH_FIELD,
                          format_phrase("%zu", remote->json_size).text);
    evbuffer_add_reference(evhttp_request_get_output_buffer(request), remote->body,
                           remote->body_size, NULL, NULL);
    if (evhttp_make_request(line->connection, request, EVHTTP_REQ_POST, sender->path) != 0)
        answered(NULL, line);
    http_hasten(line->connection);
}

/* A few at a time, so that answers are read even when sending falls behind. */
static void send_due(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct sender *sender = context;
    double now = clock_seconds(), due = trial_due(sender->trial, now);
    for (int sent = 0; due <= now && sender->under_way < sender->most && sent < MOST_SENDS_IN_A_ROW;
         sent++) {
        send_request(sender, due, now);
        now = clock_seconds();
        due = trial_due(sender->trial, now);
    }
    /* libevent's own timeouts never end an answer that trickles. */
    const double deadline = sender->last_sent + sender->remote->patience;
    const bool can_send = isfinite(due) && sender->under_way < sender->most;
    if (!can_send && (!sender->under_way || now >= deadline)) {
        event_base_loopbreak(sender->remote->base);
        return;
    }
    const struct timeval wait = timeval_of((can_send ? due : deadline) - now);
    evtimer_add(sender->timer, &wait);
}

static void give_up_the_rest(struct sender *sender)
{
    struct load_trial *trial = sender->trial;
    for (int64_t i = 0; i < sender->opened; i++) {
        if (sender->lines[i].number >= 0)
            trial_fail(trial, "no answer came in time");
        evhttp_connection_free(sender->lines[i].connection);
    }
    for (double due; !isnan(trial->load.rate) && isfinite(due = trial_due(trial, 0));) {
        trial_offer(trial, due, 0);
        trial_fail(trial, "the server had stopped answering");
    }
}

enum statistic { SUCCESSES, QUEUE, SERVICE, BATCHES, CACHE_HITS, STATISTICS };

/* Triton's extension, which `serve` has too. NaN where it is missing. */
static void read_statistics(const struct remote *remote, double *sums)
{
    bool was_answered;
    char *path = xformat("%s/stats", remote->model_path);
    json_t *reply = remote_get(remote, path, &was_answered);
    for (int i = 0; i < STATISTICS; i++)
        sums[i] = json_array_size(json_at(reply, "model_stats")) ? 0 : NAN;
    FOR_EACH (version, json_at(reply, "model_stats")) {
        const json_t *times = json_at(version, "inference_stats");
        sums[SUCCESSES] += number_at(times, "success.count");
        sums[QUEUE] += 1e-9 * number_at(times, "queue.ns");
        sums[SERVICE] +=
            1e-9 * (number_at(times, "compute_input.ns") + number_at(times, "compute_infer.ns") +
                    number_at(times, "compute_output.ns"));
        sums[CACHE_HITS] += number_at(times, "cache_hit.count");
        sums[BATCHES] += number_at(version, "execution_count");
    }
    json_decref(reply);
    free(path);
}

/* They are for all clients together, so they count only if nobody else was served. */
static enum status take_statistics(const struct remote *remote, const double *before,
                                   struct load_trial *trial, struct error *error)
{
    double after[STATISTICS] = {NAN};
    if (!isnan(before[SUCCESSES]) && trial->served)
        read_statistics(remote, after);
    const double served = (double)trial->served;
    bool are_ours = fabs(after[SUCCESSES] - before[SUCCESSES] - served) <= 0.01 * served;
    for (int i = 0; i < STATISTICS; i++)
        are_ours &= !(after[i] < before[i]);
    trial->queue_seconds = are_ours ? after[QUEUE] - before[QUEUE] : NAN;
    trial->service_seconds = are_ours ? after[SERVICE] - before[SERVICE] : NAN;
    trial->batches = are_ours ? after[BATCHES] - before[BATCHES] : NAN;
    return after[CACHE_HITS] > before[CACHE_HITS]
               ? FAIL(error, ST_WRONG_RESULT,
                      "the server answered from its cache, since all requests are alike. Turn off "
                      "the model's response_cache")
               : ST_OK;
}

/* What a server did before it died is no measure of it. */
static enum status check_alive(const struct remote *remote, const struct load_trial *trial,
                               struct error *error)
{
    bool was_answered = true;
    if (trial->failed)
        json_decref(remote_get(remote, remote->prefix.text, &was_answered));
    return was_answered ? ST_OK
                        : FAIL(error, ST_IO, "the server stopped answering after %lld requests",
                               (long long)trial->served);
}

enum status remote_bear(struct target *target, struct load_trial *trial, struct error *error)
{
    struct remote *remote = (struct remote *)target;
    const int64_t room = MAX(http_most_sockets() - SPARE_DESCRIPTORS, 1);
    struct sender sender = {remote, trial, .most = MIN(trial->load.concurrency, room)};
    double before[STATISTICS];
    if (isnan(trial->load.rate) && trial->load.concurrency > room)
        return FAIL(error, ST_UNSUPPORTED, "--concurrency: 'ulimit -n' allows %d connections",
                    (int)room);
    read_statistics(remote, before);
    sender.path = xformat("%s/infer", remote->model_path);
    sender.lines = xcalloc((size_t)sender.most, sizeof *sender.lines);
    sender.timer = evtimer_new(remote->base, send_due, &sender);
    trial_begin(trial);
    event_active(sender.timer, EV_TIMEOUT, 0);
    event_base_dispatch(remote->base);
    give_up_the_rest(&sender);
    event_free(sender.timer);
    free(sender.lines);
    free(sender.path);
    TRY(check_alive(remote, trial, error));
    return take_statistics(remote, before, trial, error);
}
