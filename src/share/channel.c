#include "share/channel.h"

#include "base/memory.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum status channel_open(int ends[2], struct error *error)
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0
               ? ST_OK
               : FAIL(error, ST_IO, "cannot make a socket: %s", strerror(errno));
}

void channel_send(int end, json_t *message)
{
    char *text = json_line(message);
    if (TEMP_FAILURE_RETRY(send(end, text, strlen(text), MSG_NOSIGNAL)) < 0)
        shutdown(end, SHUT_WR);
    free(text);
    json_decref(message);
}

json_t *channel_receive(int end)
{
    const ssize_t size = TEMP_FAILURE_RETRY(recv(end, NULL, 0, MSG_PEEK | MSG_TRUNC));
    if (size <= 0)
        return NULL;
    char *text = xcalloc((size_t)size, 1);
    json_t *message =
        recv(end, text, (size_t)size, 0) == size ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
    free(text);
    return message;
}

bool channel_is_ready(int end, double seconds)
{
    return poll(&(struct pollfd){end, POLLIN}, 1, (int)ceil(1e3 * fmax(seconds, 0))) > 0;
}

void channel_reply(int end, json_t *message, enum status status, const struct error *error)
{
    record_set(message, "failure",
               status == ST_OK ? json_null()
                               : json_pack("{s:i, s:o}", "status", (int)status, "text",
                                           json_text(error->text)));
    channel_send(end, message);
}

enum status reply_status(const json_t *message, struct error *error)
{
    const enum status status = (enum status)json_integer_value(json_at(message, "failure.status"));
    return status == ST_OK ? ST_OK : FAIL(error, status, "%s", text_at(message, "failure.text"));
}
