/* Inference requests and their answers, as the Open Inference Protocol writes them. */
#pragma once

#include "workloads/serving/http.h"
#include "workloads/serving/served.h"

/* It must not move. */
struct query {
    struct ticket request;
    struct evhttp_request *message;
    void *input;
    int64_t *lengths;
    int64_t length; /* of its sequences, which may be shorter than the model's */
    float *output;
    json_t *id;
    bool wants_binary;
};

/* Fill in `message`. Bad input for whatever the model cannot take. Release the query either way. */
enum status query_read(struct query *, const struct served *, struct error *);
/* Fills the message's reply, once the query has its output. */
enum status query_write(struct query *, const struct served *, struct error *);
void query_release(struct query *);

json_t *describe_served(const struct served *);
/* Of the largest request, with its numbers written out in JSON. */
size_t most_body_bytes(const struct served *);
