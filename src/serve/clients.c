#include "serve/clients.h"

#include "base/clock.h"
#include "base/memory.h"

#include <event2/bufferevent.h>
#include <sys/socket.h>

/* The callbacks of a buffer have one argument, which must be its socket's channel. A process has
 * one server. */
static struct clients *attached;

static struct client *client_of(struct clients *clients, struct bufferevent *channel)
{
    const size_t socket = (size_t)MAX(bufferevent_getfd(channel), 0);
    while (clients->room <= socket)
        APPEND(clients->by_socket, clients->room, (struct client){0});
    return &clients->by_socket[socket];
}

static void forget_request(struct clients *clients, struct client *client)
{
    clients->held -= client->held;
    client->held = 0;
    client->began = 0;
}

/* With a reset: after a plain close, a sender that has filled its window would wait a minute. */
static void cut_off(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    shutdown(socket, SHUT_RDWR);
}

static void count_bytes(struct evbuffer *input, const struct evbuffer_cb_info *change,
                        void *channel)
{
    (void)input;
    struct clients *clients = attached;
    if (!change->n_added)
        return;
    struct client *client = client_of(clients, channel);
    const double now = clock_seconds(), too_early = now - clients->patience;
    client->began = client->began > 0 ? client->began : now;
    client->held += change->n_added;
    clients->held += change->n_added;
    /* Nothing tells of a connection that was dropped halfway. */
    for (size_t i = 0; clients->held > clients->most_bytes && i < clients->room; i++)
        if (&clients->by_socket[i] != client &&
            clients->by_socket[i].began < too_early - clients->patience)
            forget_request(clients, &clients->by_socket[i]);
    if (client->began >= too_early && clients->held <= clients->most_bytes)
        return;
    forget_request(clients, client);
    cut_off(bufferevent_getfd(channel));
}

static void count_first_bytes(struct evbuffer *input, const struct evbuffer_cb_info *change,
                              void *channel)
{
    forget_request(attached, client_of(attached, channel));
    evbuffer_remove_cb(input, count_first_bytes, channel);
    evbuffer_add_cb(input, count_bytes, channel);
    count_bytes(input, change, channel);
}

static struct bufferevent *new_channel(struct event_base *base, void *unused)
{
    (void)unused;
    struct bufferevent *channel = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (channel)
        evbuffer_add_cb(bufferevent_get_input(channel), count_first_bytes, channel);
    return channel;
}

void clients_attach(struct clients *clients, struct evhttp *http)
{
    const struct timeval patience = timeval_of(clients->patience);
    attached = clients;
    evhttp_set_timeout_tv(http, &patience);
    evhttp_set_bevcb(http, new_channel, NULL);
}

void clients_release(struct clients *clients)
{
    free(clients->by_socket);
}

void clients_note_arrival(struct clients *clients, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    forget_request(clients, client_of(clients, evhttp_connection_get_bufferevent(connection)));
}

static void note_close(struct evhttp_connection *connection, void *context)
{
    struct clients *clients = context;
    struct client *client = client_of(clients, evhttp_connection_get_bufferevent(connection));
    clients->being_answered -= client->is_being_answered;
    client->is_being_answered = false;
}

static void note_sent(struct evhttp_request *request, void *clients)
{
    note_close(evhttp_request_get_connection(request), clients);
}

void clients_answer(struct clients *clients, struct evhttp_request *request, int code)
{
    /* NULL if the client has left, and libevent then only frees the request. */
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    if (connection) {
        struct client *client = client_of(clients, evhttp_connection_get_bufferevent(connection));
        clients->being_answered += !client->is_being_answered;
        client->is_being_answered = true;
        evhttp_connection_set_closecb(connection, note_close, clients);
        evhttp_request_set_on_complete_cb(request, note_sent, clients);
        http_hasten(connection);
    }
    evhttp_send_reply(request, code, NULL, NULL);
}
