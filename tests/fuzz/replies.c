/* What `infer --url` reads from a server. Each line of the input is the next answer. */
#include "fuzz.h"

#include "workloads/serving/remote.h"

#include <event2/http_struct.h>
#include <math.h>
#include <string.h>

static char *answers;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses this name. */
int __wrap_evhttp_make_request(struct evhttp_connection *, struct evhttp_request *,
                               enum evhttp_cmd_type, const char *);

/* Answers at once, so nothing is ever connected. A line is a status, perhaps a slash and the length
 * of the JSON, and then the body. */
int __wrap_evhttp_make_request(struct evhttp_connection *connection, struct evhttp_request *request,
                               enum evhttp_cmd_type method, const char *path)
{
    (void)connection, (void)method, (void)path;
    char *body = answers ? strsep(&answers, "\n") : "";
    request->response_code = (int)strtol(body, &body, 10);
    if (*body == '/') {
        body++;
        evhttp_add_header(request->input_headers, HEADER_LENGTH_FIELD, strsep(&body, " "));
    }
    if (body)
        evbuffer_add(request->input_buffer, body, strlen(body));
    request->cb(request->response_code ? request : NULL, request->cb_arg);
    evhttp_request_free(request);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

enum { OPEN_LENGTH = 2, REQUESTS = 3 };

/* A request within the limit may still take seconds to make. */
static bool asks_for_much(const char *text)
{
    const char *line = strchr(text, '\n'), *brace = line ? strchr(line, '{') : NULL;
    json_t *metadata = brace ? json_loads(brace, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    bool is_much = false;
    FOR_EACH (input, json_at(metadata, "inputs")) {
        double elements = 1;
        FOR_EACH (axis, json_at(input, "shape"))
            elements *= json_integer_value(axis) > 0 ? json_number_value(axis) : OPEN_LENGTH;
        is_much |= elements > 0x1p12 && elements <= 0x1p27;
    }
    json_decref(metadata);
    return is_much;
}

void fuzz_replies(struct input input)
{
    if (asks_for_much(input.bytes))
        return;
    const struct job_config config = {.model = "convnet",
                                      .image_size = UNSET,
                                      .sequence = strstr(input.bytes, "INT") ? OPEN_LENGTH : UNSET};
    struct load_trial trial = {
        {NAN, .concurrency = 1, .samples = 1, INFINITY, .most = REQUESTS, NAN}};
    struct remote remote;
    struct error error = {0};
    json_t *record = record_new("infer");
    answers = input.bytes;
    EXPECT(remote_init(&remote, "127.0.0.1", config.model, 60, &error) == ST_OK);
    if (is_accepted(remote_open(&remote, &config, UNSET, record, &error), &error) &&
        is_accepted(remote_bear(&remote.target, &trial, &error), &error)) {
        EXPECT(trial.served + trial.failed == REQUESTS);
        is_accepted(trial_record(&trial, record, &error), &error);
    }
    expect_sane_figures(record);
    trial_release(&trial);
    remote_release(&remote);
    json_decref(record);
}
