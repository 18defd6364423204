/* What the server and the load generator share of HTTP and the Open Inference Protocol. */
#pragma once

#include "base/text.h"
#include "record/record.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>

/* With binary tensors, the length of the JSON that comes before them. */
#define HEADER_LENGTH_FIELD "Inference-Header-Content-Length"

/* With exact timers. Also lets the process open as many sockets as it may. */
struct event_base *http_new_base(void);
/* How many that is. */
int64_t http_most_sockets(void);

struct timeval timeval_of(double seconds);

/* Sends what is written at once, and in large pieces. */
void http_hasten(struct evhttp_connection *);

/* Parsed, an empty list or object takes many times its bytes, so they are counted first. */
struct json_room {
    size_t commas, lists, others;
};

/* The JSON at the start of a message that was received, and the `*tail_size` bytes after it.
 * With no room, it may have MAX_JSON_VALUES. */
enum status http_read_json(struct evhttp_request *, const struct json_room *, json_t **,
                           const uint8_t **tail, size_t *tail_size, struct error *);
