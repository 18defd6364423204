#include "serve/server.h"

#include "base/clock.h"
#include "base/interruption.h"
#include "system/cpus.h"

#include <errno.h>
#include <event2/listener.h>
#include <math.h>
#include <netdb.h>
#include <sys/eventfd.h>
#include <unistd.h>

static const double TICK_SECONDS = 0.05;
enum { MOST_HEADER_BYTES = 1 << 16, BACKLOG = 4096, LEAST_HELD_BYTES = 1 << 30 };

static void answer_computed(evutil_socket_t bell, short events, void *context)
{
    (void)events;
    struct server *server = context;
    eventfd_read(bell, &(eventfd_t){0});
    pthread_mutex_lock(&server->lock);
    struct ticket *request = server->computed;
    server->computed = NULL;
    server->counters.batches = server->batches;
    pthread_mutex_unlock(&server->lock);
    for (struct ticket *next; request; request = next) {
        next = request->next;
        server_answer(server, (struct query *)request);
    }
}

static void tick(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct server *server = context;
    pthread_mutex_lock(&server->lock);
    const bool must_drain = server->must_drain |= interruption_requested();
    if (must_drain)
        pthread_cond_signal(&server->has_work);
    pthread_mutex_unlock(&server->lock);
    if (!must_drain) {
        evconnlistener_enable(evhttp_bound_socket_get_listener(server->listening));
    } else if (server->listening) {
        evhttp_del_accept_socket(server->http, server->listening);
        server->listening = NULL;
    }
    const bool is_sent = !server->clients.being_answered ||
                         clock_seconds() > server->last_answer + server->clients.patience;
    if (must_drain && !server->unanswered && is_sent)
        event_base_loopbreak(server->base);
}

/* Out of descriptors, it would otherwise try again at once. The next tick resumes it. */
static void pause_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    evconnlistener_disable(listener);
}

static void *speak_http(void *server)
{
    cpus_unpin_this_thread();
    event_base_dispatch(((struct server *)server)->base);
    return NULL;
}

static enum status start_listening(struct server *server, const struct server_settings *settings,
                                   struct error *error)
{
    struct addrinfo *found;
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_STREAM};
    const char *address =
        strcmp(settings->address, "localhost") == 0 ? "127.0.0.1" : settings->address;
    if (getaddrinfo(address, format_phrase("%d", settings->port).text, &hints, &found) != 0)
        return FAIL(error, ST_INVALID, "--listen: '%s' is not an address, such as 0.0.0.0 or ::1",
                    address);
    struct evconnlistener *listener = evconnlistener_new_bind(
        server->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        BACKLOG, found->ai_addr, (int)found->ai_addrlen);
    const int cause = errno;
    char port[NI_MAXSERV] = "";
    if (listener &&
        getsockname(evconnlistener_get_fd(listener), found->ai_addr, &found->ai_addrlen) == 0)
        getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    server->url = format_phrase(found->ai_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s",
                                address, port);
    freeaddrinfo(found);
    if (!listener)
        return FAIL(error, ST_INVALID, "cannot listen on --port %d of %s: %s", settings->port,
                    address, strerror(cause));
    evconnlistener_set_error_cb(listener, pause_accepting);
    server->listening = evhttp_bind_listener(server->http, listener);
    return ST_OK;
}

enum status server_open(struct server *server, struct served *served,
                        const struct server_settings *settings, struct error *error)
{
    const size_t most_body = most_body_bytes(served);
    const struct timeval interval = timeval_of(TICK_SECONDS);
    *server = (struct server){served, .base = http_new_base(),
                              .clients = {settings->patience, MAX(LEAST_HELD_BYTES, 2 * most_body)},
                              .lock = PTHREAD_MUTEX_INITIALIZER, .batcher = {settings->batching}};
    clock_condition_init(&server->has_work);

    server->http = evhttp_new(server->base);
    evhttp_set_max_headers_size(server->http, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, (ev_ssize_t)most_body);
    evhttp_set_allowed_methods(server->http, UINT16_MAX);
    evhttp_set_default_content_type(server->http, "application/json");
    evhttp_set_gencb(server->http, server_route, server);
    clients_attach(&server->clients, server->http);
    server->tick = event_new(server->base, -1, EV_PERSIST, tick, server);
    server->bell = event_new(server->base, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                             EV_READ | EV_PERSIST, answer_computed, server);
    TRY(start_listening(server, settings, error));
    server->has_thread = event_add(server->tick, &interval) == 0 &&
                         event_add(server->bell, NULL) == 0 &&
                         pthread_create(&server->thread, NULL, speak_http, server) == 0;
    return server->has_thread ? ST_OK : FAIL(error, ST_IO, "cannot start the server's thread");
}

/* With the lock held. NULL once it has drained. */
static struct ticket *await_batch(struct server *server)
{
    for (;;) {
        const double due = batcher_due(&server->batcher);
        if (isfinite(due) && (server->must_drain || due <= clock_seconds()))
            return served_take(server->served, &server->batcher);
        if (server->must_drain)
            return NULL;
        if (isinf(due))
            pthread_cond_wait(&server->has_work, &server->lock);
        else
            clock_wait_until(&server->has_work, &server->lock, due);
    }
}

void server_admit(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    server->is_ready = true;
    pthread_mutex_unlock(&server->lock);
}

enum status server_run(struct server *server, struct error *error)
{
    const int bell = event_get_fd(server->bell);
    enum status status = ST_OK;
    pthread_mutex_lock(&server->lock);
    for (struct ticket *batch; (batch = await_batch(server));) {
        pthread_mutex_unlock(&server->lock);
        /* After a fault of the device, requests go back without an output. */
        if (status == ST_OK)
            status = served_run(server->served, batch, error);
        pthread_mutex_lock(&server->lock);
        struct ticket **end = &server->computed;
        while (*end)
            end = &(*end)->next;
        *end = batch;
        server->batches += status == ST_OK;
        server->must_drain |= status != ST_OK;
        pthread_mutex_unlock(&server->lock);
        eventfd_write(bell, 1);
        pthread_mutex_lock(&server->lock);
    }
    pthread_mutex_unlock(&server->lock);
    return status;
}

void server_close(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    server->must_drain = true;
    pthread_mutex_unlock(&server->lock);
    if (server->has_thread)
        pthread_join(server->thread, NULL);
    const int bell = event_get_fd(server->bell);
    event_free(server->bell);
    close(bell);
    event_free(server->tick);
    evhttp_free(server->http);
    event_base_free(server->base);
    clients_release(&server->clients);
    pthread_cond_destroy(&server->has_work);
}
