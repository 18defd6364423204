/* What the server answers to each path. docs/serving.md lists them. */
#include "serve/server.h"

#include "base/clock.h"

#include <inttypes.h>

static void send_reply(struct server *server, struct evhttp_request *message, int code)
{
    if (!server->listening)
        evhttp_add_header(evhttp_request_get_output_headers(message), "Connection", "close");
    /* libevent would send it, and the client take it for the start of the next answer. */
    if (evhttp_request_get_command(message) == EVHTTP_REQ_HEAD)
        evbuffer_drain(evhttp_request_get_output_buffer(message), SIZE_MAX);
    clients_answer(&server->clients, message, code);
}

/* Takes over the JSON. */
static void send_json(struct server *server, struct evhttp_request *message, int code, json_t *json)
{
    char *text = json_line(json);
    evbuffer_add(evhttp_request_get_output_buffer(message), text, strlen(text));
    free(text);
    json_decref(json);
    send_reply(server, message, code);
}

static void send_error(struct server *server, struct evhttp_request *message, int code,
                       const char *text)
{
    send_json(server, message, code, json_pack("{s:o}", "error", json_text(text)));
}

static void turn_away(struct server *server, struct evhttp_request *message, enum outcome outcome,
                      const char *text)
{
    static const int codes[OUTCOMES] = {HTTP_OK, HTTP_BADREQUEST, HTTP_SERVUNAVAIL, HTTP_INTERNAL};
    server->counters.requests[outcome]++;
    send_error(server, message, codes[outcome], text);
}

void server_answer(struct server *server, struct query *query)
{
    struct error error;
    server->unanswered--;
    server->last_answer = clock_seconds();
    if (!query->output) {
        turn_away(server, query->message, OUTCOME_FAILED, "the device has failed");
    } else if (query_write(query, server->served, &error) != ST_OK) {
        turn_away(server, query->message, OUTCOME_INVALID, error.text);
    } else {
        counters_add_served(&server->counters, &query->request, clock_seconds());
        send_reply(server, query->message, HTTP_OK);
    }
    query_release(query);
    free(query);
}

/* With the lock held. NULL if there is none. */
static const char *obstacle_of(const struct server *server)
{
    return server->must_drain  ? "the server is shutting down"
           : !server->is_ready ? "the model is still loading"
                               : NULL;
}

/* With a NULL request, only says whether one would be taken. Returns why not. */
static const char *enqueue(struct server *server, struct ticket *request)
{
    pthread_mutex_lock(&server->lock);
    const char *obstacle =
        batcher_is_full(&server->batcher) ? "the queue is full" : obstacle_of(server);
    if (request && !obstacle) {
        request->arrived = clock_seconds();
        batcher_add(&server->batcher, request);
        server->unanswered++;
    }
    pthread_mutex_unlock(&server->lock);
    if (request && !obstacle)
        pthread_cond_signal(&server->has_work);
    return obstacle;
}

/* A request that will be refused is not parsed, which keeps an overloaded server at its speed. */
static void infer(struct server *server, struct evhttp_request *message)
{
    struct error error;
    struct query *query = xcalloc(1, sizeof *query);
    query->message = message;
    const char *obstacle = enqueue(server, NULL);
    const bool is_invalid = !obstacle && query_read(query, server->served, &error) != ST_OK;
    evbuffer_drain(evhttp_request_get_input_buffer(message), SIZE_MAX);
    if (!obstacle && !is_invalid && !(obstacle = enqueue(server, &query->request)))
        return;
    turn_away(server, message, is_invalid ? OUTCOME_INVALID : OUTCOME_REFUSED,
              is_invalid ? error.text : obstacle);
    query_release(query);
    free(query);
}

static void tell_live(struct server *server, struct evhttp_request *message)
{
    send_json(server, message, HTTP_OK, json_pack("{s:b}", "live", true));
}

/* The protocol says no with a code from 400 to 499. */
static void tell_ready(struct server *server, struct evhttp_request *message)
{
    pthread_mutex_lock(&server->lock);
    const bool is_ready = !obstacle_of(server);
    pthread_mutex_unlock(&server->lock);
    send_json(server, message, is_ready ? HTTP_OK : HTTP_BADREQUEST,
              json_pack("{s:s, s:b}", "name", server->served->job.model->name, "ready", is_ready));
}

static void describe_server(struct server *server, struct evhttp_request *message)
{
    send_json(server, message, HTTP_OK,
              json_pack("{s:s, s:s, s:[ss]}", "name", "trainmark", "version", TRAINMARK_VERSION,
                        "extensions", "binary_tensor_data", "statistics"));
}

static void describe_model(struct server *server, struct evhttp_request *message)
{
    send_json(server, message, HTTP_OK, describe_served(server->served));
}

static void tell_statistics(struct server *server, struct evhttp_request *message)
{
    send_json(server, message, HTTP_OK,
              counters_describe(&server->counters, server->served->job.model->name));
}

static void tell_metrics(struct server *server, struct evhttp_request *message)
{
    pthread_mutex_lock(&server->lock);
    const int64_t waiting = server->batcher.requests;
    pthread_mutex_unlock(&server->lock);
    evhttp_add_header(evhttp_request_get_output_headers(message), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    counters_write_prometheus(&server->counters, server->served->job.model->name, waiting,
                              evhttp_request_get_output_buffer(message));
    send_reply(server, message, HTTP_OK);
}

static const struct route {
    const char *path;
    bool is_of_model, is_posted;
    void (*handle)(struct server *, struct evhttp_request *);
} routes[] = {
    {"/infer", true, true, infer},
    {"", true, false, describe_model},
    {"/ready", true, false, tell_ready},
    {"/stats", true, false, tell_statistics},
    {"/v2", false, false, describe_server},
    {"/v2/health/live", false, false, tell_live},
    {"/v2/health/ready", false, false, tell_ready},
    {"/v2/models/stats", false, false, tell_statistics},
    {"/metrics", false, false, tell_metrics},
};

static const char *after(const char *text, const char *prefix)
{
    return starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

static const struct route *find_route(const struct server *server, const char *path)
{
    const char *rest =
        after(path, format_phrase("/v2/models/%s", server->served->job.model->name).text);
    if (rest && after(rest, "/versions/1"))
        rest = after(rest, "/versions/1");
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (route->is_of_model ? rest && strcmp(rest, route->path) == 0
                               : strcmp(path, route->path) == 0)
            return route;
    return NULL;
}

void server_route(struct evhttp_request *message, void *context)
{
    struct server *server = context;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(message));
    const struct route *route = find_route(server, path ? path : "");
    const unsigned method = evhttp_request_get_command(message);
    clients_note_arrival(&server->clients, message);
    if (!route) {
        send_error(server, message, HTTP_NOTFOUND,
                   format_phrase("there is nothing here. The model is at /v2/models/%s",
                                 server->served->job.model->name)
                       .text);
    } else if (method & (route->is_posted ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)) {
        route->handle(server, message);
    } else {
        evhttp_add_header(evhttp_request_get_output_headers(message), "Allow",
                          route->is_posted ? "POST" : "GET, HEAD");
        send_error(server, message, HTTP_BADMETHOD, route->is_posted ? "use POST" : "use GET");
    }
}
