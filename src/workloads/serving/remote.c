/* Finds a server, and learns what its model takes. */
#include "workloads/serving/remote.h"

#include <netdb.h>

const char *const tensor_encoding_names[] = {"binary", "json", NULL};

enum { MOST_HEADER_BYTES = 1 << 16, MOST_METADATA_BYTES = 1 << 22 };

/* People paste the whole route, whose model and version then count. */
static enum status read_route(struct remote *remote, const char *route, const char *model,
                              struct error *error)
{
    char named[256] = "", version[64] = "";
    sscanf(route, "/v2/models/%255[^/]/versions/%63[^/]", named, version);
    char *name = evhttp_uriencode(model, -1, false);
    const bool is_other = *named && strcmp(named, name) != 0 && strcmp(named, model) != 0;
    remote->model_path = xformat("%s/models/%s%s%s", remote->prefix.text, name,
                                 *version ? "/versions/" : "", version);
    free(name);
    return is_other ? FAIL(error, ST_INVALID, "--url names the model %s, and the command %s", named,
                           model)
                    : ST_OK;
}

static enum status read_url(struct remote *remote, const struct evhttp_uri *uri, const char *url,
                            const char *model, struct error *error)
{
    const char *host = uri ? evhttp_uri_get_host(uri) : NULL;
    if (!host || !*host || evhttp_uri_get_query(uri) || evhttp_uri_get_userinfo(uri) ||
        strlen(url) >= sizeof remote->prefix.text)
        return FAIL(error, ST_INVALID, "--url: '%s' is not of the form http://HOST:PORT", url);
    if (strcasecmp(evhttp_uri_get_scheme(uri), "http") != 0)
        return FAIL(error, ST_INVALID, "--url %s: only plain http is spoken", url);
    const char *path = evhttp_uri_get_path(uri), *route = strstr(path, "/v2/");
    size_t length =
        route ? (size_t)(route - path) : strlen(path) - (ends_with(path, "/v2") ? 3 : 0);
    while (length && path[length - 1] == '/')
        length--;
    remote->prefix = format_phrase("%.*s/v2", (int)length, path);
    remote->host = format_phrase("%s", host);
    remote->port = evhttp_uri_get_port(uri) < 0 ? 80 : evhttp_uri_get_port(uri);
    return read_route(remote, route ? route : "", model, error);
}

enum status remote_init(struct remote *remote, const char *url, const char *model, double patience,
                        struct error *error)
{
    *remote = (struct remote){{remote_bear}, patience};
    char *whole = xformat("%s%s", strstr(url, "://") ? "" : "http://", url);
    struct evhttp_uri *uri = evhttp_uri_parse(whole);
    const enum status status =
        read_url(remote, uri && evhttp_uri_get_scheme(uri) ? uri : NULL, url, model, error);
    free(whole);
    if (uri)
        evhttp_uri_free(uri);
    return status;
}

void remote_release(struct remote *remote)
{
    if (remote->base)
        event_base_free(remote->base);
    free(remote->model_path);
    free(remote->body);
}

struct evhttp_connection *remote_connect(const struct remote *remote)
{
    const struct timeval patience = timeval_of(remote->patience);
    struct evhttp_connection *connection = evhttp_connection_base_new(
        remote->base, NULL, remote->address.text, (uint16_t)remote->port);
    if (!connection)
        BUG("out of memory");
    evhttp_connection_set_timeout_tv(connection, &patience);
    evhttp_connection_set_max_headers_size(connection, MOST_HEADER_BYTES);
    evhttp_connection_set_max_body_size(connection, INT32_MAX);
    return connection;
}

struct evhttp_request *remote_new_request(const struct remote *remote,
                                          void (*done)(struct evhttp_request *, void *),
                                          void *context)
{
    struct evhttp_request *request = evhttp_request_new(done, context);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Host",
                      format_phrase("%.240s:%d", remote->host.text, remote->port).text);
    return request;
}

struct fetch {
    bool is_over, was_answered;
    json_t *json;
};

static void fetched(struct evhttp_request *request, void *context)
{
    struct fetch *fetch = context;
    const int code = request ? evhttp_request_get_response_code(request) : 0;
    const uint8_t *tail;
    size_t tail_size;
    struct error ignored;
    *fetch = (struct fetch){true, code != 0};
    if (code == HTTP_OK)
        http_read_json(request, NULL, &fetch->json, &tail, &tail_size, &ignored);
}

static void run_out(evutil_socket_t unused, short events, void *fetch)
{
    (void)unused, (void)events;
    ((struct fetch *)fetch)->is_over = true;
}

json_t *remote_get(const struct remote *remote, const char *path, bool *was_answered)
{
    struct fetch fetch = {0};
    const struct timeval patience = timeval_of(remote->patience);
    struct evhttp_connection *connection = remote_connect(remote);
    struct event *deadline = evtimer_new(remote->base, run_out, &fetch);
    evtimer_add(deadline, &patience);
    evhttp_connection_set_max_body_size(connection, MOST_METADATA_BYTES);
    if (evhttp_make_request(connection, remote_new_request(remote, fetched, &fetch), EVHTTP_REQ_GET,
                            path) == 0)
        while (!fetch.is_over)
            event_base_loop(remote->base, EVLOOP_ONCE);
    event_free(deadline);
    evhttp_connection_free(connection);
    *was_answered = fetch.was_answered;
    return fetch.json;
}

/* Settles on the first of the host's addresses that answers, so that no request waits for DNS. */
static enum status find_server(struct remote *remote, json_t **about, struct error *error)
{
    const char *host = remote->host.text;
    const struct phrase bare =
        format_phrase("%.*s", (int)strcspn(host + (*host == '['), "]"), host + (*host == '['));
    struct addrinfo *found;
    const int problem =
        getaddrinfo(bare.text, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return FAIL(error, ST_IO, "--url: cannot find %s: %s", host, gai_strerror(problem));
    bool was_answered = false;
    for (const struct addrinfo *next = found; next && !was_answered; next = next->ai_next)
        if (getnameinfo(next->ai_addr, next->ai_addrlen, remote->address.text,
                        sizeof remote->address.text, NULL, 0, NI_NUMERICHOST) == 0)
            *about = remote_get(remote, remote->prefix.text, &was_answered);
    freeaddrinfo(found);
    return was_answered
               ? ST_OK
               : FAIL(error, ST_IO, "--url: no HTTP server answers at %s:%d", host, remote->port);
}

/* As `serve` has them, for a server that gives no metadata. NULL for a model that is not ours. */
static json_t *usual_inputs(const struct job_config *config)
{
    const struct model *model;
    struct error ignored;
    if (model_find(config->model, &model, &ignored) != ST_OK)
        return NULL;
    model = config->size && model->tiny ? model->tiny : model;
    const json_int_t side = config->image_size != UNSET ? config->image_size : model->image_size,
                     length = config->sequence != UNSET ? config->sequence : model->length;
    if (model->length)
        return json_pack("[{s:s, s:s, s:[iI]}]", "name", "input", "datatype", "INT64", "shape", 1,
                         length);
    return json_pack("[{s:s, s:s, s:[iiII]}]", "name", "input", "datatype", "FP32", "shape", 1,
                     model->channels, side, side);
}

enum status remote_open(struct remote *remote, const struct job_config *config, int encoding,
                        json_t *record, struct error *error)
{
    json_t *about = NULL;
    bool is_binary = encoding == TENSORS_BINARY, was_answered;
    remote->base = http_new_base();
    TRY(find_server(remote, &about, error));
    FOR_EACH (extension, json_at(about, "extensions"))
        is_binary |= encoding == UNSET && strcmp(string_of(extension), "binary_tensor_data") == 0;
    record_set_config(record, "tensors", json_string(tensor_encoding_names[!is_binary]));
    record_set(record, "server",
               json_pack("{s:o, s:o}", "name", json_text(text_at(about, "name")), "version",
                         json_text(text_at(about, "version"))));
    /* A server that describes itself would describe a model that it has. */
    const bool may_guess = !about;
    json_decref(about);

    json_t *metadata = remote_get(remote, remote->model_path, &was_answered);
    json_t *inputs = json_array_size(json_at(metadata, "inputs"))
                         ? json_incref(json_at(metadata, "inputs"))
                     : may_guess || metadata ? usual_inputs(config)
                                             : NULL;
    if (inputs && inputs != json_at(metadata, "inputs"))
        record_warn(
            record,
            "The server does not describe its model, so it gets the input of trainmark's %s.",
            config->model);
    const enum status status =
        inputs ? remote_make_body(remote, inputs, config, is_binary, record, error)
               : FAIL(error, ST_IO, "the server has no model called %s, or does not describe it",
                      config->model);
    json_decref(inputs);
    json_decref(metadata);
    return status;
}
