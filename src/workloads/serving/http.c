#include "workloads/serving/http.h"

#include "base/memory.h"

#include <event2/bufferevent.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

/* Its warnings are about single connections, whose requests then fail by themselves. */
static void log_errors(int severity, const char *message)
{
    if (severity == EVENT_LOG_ERR)
        fprintf(stderr, "trainmark: libevent: %s\n", message);
}

int64_t http_most_sockets(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int64_t)MIN(limit.rlim_max, 1 << 20);
}

struct event_base *http_new_base(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = (rlim_t)http_most_sockets();
    setrlimit(RLIMIT_NOFILE, &limit);
    event_set_log_callback(log_errors);
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base)
        BUG("libevent cannot start");
    return base;
}

struct timeval timeval_of(double seconds)
{
    const int64_t microseconds = (int64_t)ceil(1e6 * fmax(seconds, 0));
    return (struct timeval){microseconds / 1000000, microseconds % 1000000};
}

void http_hasten(struct evhttp_connection *connection)
{
    struct bufferevent *channel = evhttp_connection_get_bufferevent(connection);
    bufferevent_set_max_single_write(channel, 1 << 22);
    setsockopt(bufferevent_getfd(channel), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static bool fits(const uint8_t *text, size_t length, const struct json_room *room)
{
    size_t counts[UINT8_MAX + 1] = {0};
    for (size_t i = 0; i < length; i++)
        counts[text[i]]++;
    return counts[','] <= room->commas && counts['['] <= room->lists &&
           counts['{'] + counts['"'] <= room->others;
}

enum status http_read_json(struct evhttp_request *message, const struct json_room *room,
                           json_t **json, const uint8_t **tail, size_t *tail_size,
                           struct error *error)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(message);
    const char *field =
        evhttp_find_header(evhttp_request_get_input_headers(message), HEADER_LENGTH_FIELD);
    const size_t size = evbuffer_get_length(body),
                 length = field ? strtoull(field, NULL, 10) : size;
    json_error_t problem;
    *json = NULL;
    if (field && (!*field || field[strspn(field, "0123456789")] || length > size))
        return FAIL(error, ST_INVALID,
                    HEADER_LENGTH_FIELD " is '%.40s', and the body has %zu bytes", field, size);
    const uint8_t *bytes = size ? evbuffer_pullup(body, -1) : (const uint8_t *)"";
    if (room && !fits(bytes, length, room))
        return FAIL(error, ST_INVALID, "the JSON has more parts than the largest request");
    if (!room && json_is_too_large((const char *)bytes, length))
        return FAIL(error, ST_INVALID, "the JSON has over %d values", MAX_JSON_VALUES);
    *json = json_loadb((const char *)bytes, length, 0, &problem);
    *tail = bytes + length;
    *tail_size = size - length;
    return *json ? ST_OK
                 : FAIL(error, ST_INVALID, "the body is not JSON: %s, at byte %d", problem.text,
                        problem.position);
}
