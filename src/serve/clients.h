/* Closes the connections that send too slowly or hold too much. libevent's own timeouts notice
 * only silence, and a byte every few seconds would keep a request open for ever. */
#pragma once

#include "workloads/serving/http.h"

/* It must not move. */
struct clients {
    double patience;   /* for a whole request to arrive */
    size_t most_bytes; /* of all requests that are arriving */

    struct client {
        double began; /* its present request; 0 between requests */
        size_t held;
        bool is_being_answered;
    } * by_socket;
    size_t room, held;
    int64_t being_answered;
};

/* Fill in the first group of members. */
void clients_attach(struct clients *, struct evhttp *);
/* After evhttp_free. */
void clients_release(struct clients *);

/* Call for each request, as it is handled. */
void clients_note_arrival(struct clients *, struct evhttp_request *);
/* Sends the request's output buffer, and counts it in `being_answered` until that has left. */
void clients_answer(struct clients *, struct evhttp_request *, int code);
