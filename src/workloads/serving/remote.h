/* Requests for a server that speaks the Open Inference Protocol over HTTP. */
#pragma once

#include "workloads/job/job.h"
#include "workloads/serving/http.h"
#include "workloads/serving/trial.h"

enum tensor_encoding { TENSORS_BINARY, TENSORS_JSON };
extern const char *const tensor_encoding_names[];

/* It must not move. */
struct remote {
    struct target target;
    double patience; /* for one answer */
    struct phrase host, address, prefix;
    int port;
    char *model_path;
    struct event_base *base;

    /* The one request that is sent again and again. */
    char *body;
    size_t body_size, json_size;
};

/* Reads the URL, and sends nothing. Release the remote even if this fails. */
enum status remote_init(struct remote *, const char *url, const char *model, double patience,
                        struct error *);
/* Finds the server, and makes a request that suits its model. `encoding` may be UNSET. */
enum status remote_open(struct remote *, const struct job_config *, int encoding, json_t *record,
                        struct error *);
void remote_release(struct remote *);

/* For the files of this folder. */
struct evhttp_connection *remote_connect(const struct remote *);
struct evhttp_request *remote_new_request(const struct remote *,
                                          void (*done)(struct evhttp_request *, void *), void *);
/* NULL unless the server answers 200 with JSON. */
json_t *remote_get(const struct remote *, const char *path, bool *was_answered);
enum status remote_bear(struct target *, struct load_trial *, struct error *);
/* `inputs` are as in a model's metadata. */
enum status remote_make_body(struct remote *, const json_t *inputs, const struct job_config *,
                             bool is_binary, json_t *record, struct error *);
