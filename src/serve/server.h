/* The inference server. A thread of its own speaks HTTP, while the caller's computes. */
#pragma once

#include "serve/clients.h"
#include "serve/counters.h"
#include "serve/protocol.h"

#include <pthread.h>

struct server_settings {
    const char *address;
    int port; /* 0 for any that is free */
    double patience;
    struct batching batching;
};

/* It must not move. */
struct server {
    struct served *served;
    struct phrase url;

    /* The network thread's. */
    struct event_base *base;
    struct evhttp *http;
    struct evhttp_bound_socket *listening; /* NULL once it drains */
    struct event *tick, *bell;
    struct clients clients;
    struct counters counters;
    int64_t unanswered;
    double last_answer;

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_work;
    struct batcher batcher;
    struct ticket *computed; /* for the network thread to answer */
    int64_t batches;
    bool is_ready, must_drain;
};

/* For a model that is open. It answers from now on, as not yet ready. Close it even if this fails.
 */
enum status server_open(struct server *, struct served *, const struct server_settings *,
                        struct error *);
/* Once the model has started: takes requests from now on. */
void server_admit(struct server *);
/* Computes until the process is interrupted and the queue is empty. */
enum status server_run(struct server *, struct error *);
/* Waits for the last answers to leave. The counters can then be read. */
void server_close(struct server *);

/* For the files of this folder, on the network thread. */
void server_route(struct evhttp_request *, void *server);
void server_answer(struct server *, struct query *);
