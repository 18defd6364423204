/* The server's routes, over loopback and on one thread. Zeros stand in for a model's answers. */
#include "fuzz.h"

#include "serve/server.h"

#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

enum { TURNS = 12 };

static void serve_model(struct served *served, const char *request)
{
    const char *name = strstr(request, "gpt2")         ? "gpt2"
                       : strstr(request, "distilbert") ? "distilbert"
                                                       : "convnet";
    struct error error;
    *served = (struct served){.job = {.batch = 2, .settings = {.vocabulary = 10}}};
    EXPECT(model_find(name, &served->job.model, &error) == ST_OK);
    const enum task task = served->job.model->task;
    served->input = task == TASK_IMAGES ? SHAPE(DT_F32, 1, 3, 2, 2) : SHAPE(DT_I64, 1, 4);
    served->output = task == TASK_CONTINUE ? SHAPE(DT_F32, 1, 4, 10) : SHAPE(DT_F32, 1, 3);
}

static void answer_all(struct server *server)
{
    while (server->batcher.requests) {
        struct ticket *ticket = batcher_take(&server->batcher, 1);
        *ticket->output = xcalloc((size_t)ticket->samples, shape_bytes(&server->served->output));
        server_answer(server, (struct query *)ticket);
    }
}

/* The lengths go last among the headers, so that a request's own come first and count. */
static void send_with_lengths(int client, struct input input)
{
    const char *blank = strstr(input.bytes, "\r\n\r\n"), *end = input.bytes + input.size;
    const char *body = blank ? blank + 4 : input.bytes;
    const char *tail = memchr(body, '\n', (size_t)(end - body));
    if (blank)
        dprintf(client, "%.*s\r\nContent-Length: %td\r\n%s\r\n", (int)(blank - input.bytes),
                input.bytes, end - body,
                tail ? format_phrase(HEADER_LENGTH_FIELD ": %td\r\n", tail + 1 - body).text : "");
    send(client, body, (size_t)(end - body), MSG_DONTWAIT);
}

void fuzz_requests(struct input input)
{
    static struct server server;
    static struct served served;
    static struct sockaddr_in address;
    serve_model(&served, input.bytes);
    if (!server.http) {
        server = (struct server){&served,
                                 .base = http_new_base(),
                                 .clients = {3600, 1 << 30},
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .has_work = PTHREAD_COND_INITIALIZER,
                                 .batcher = {{2, 2}},
                                 .is_ready = true};
        server.http = evhttp_new(server.base);
        evhttp_set_allowed_methods(server.http, UINT16_MAX);
        evhttp_set_gencb(server.http, server_route, &server);
        clients_attach(&server.clients, server.http);
        server.listening = evhttp_bind_socket_with_handle(server.http, "127.0.0.1", 0);
        EXPECT(getsockname(evhttp_bound_socket_get_fd(server.listening),
                           (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    }
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    /* A reset, or closed connections would use up the ports. */
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0}, sizeof(struct linger));
    send_with_lengths(client, input);
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn == TURNS / 2)
            close(client);
        event_base_loop(server.base, EVLOOP_NONBLOCK);
        answer_all(&server);
    }
    EXPECT(server.unanswered == 0 && server.clients.being_answered == 0);
}
