/* Requests for a model in this process. No thread sends them: before each batch, those that have
 * come due join the queue, which leaves it just as a sender would have. */
#pragma once

#include "workloads/serving/served.h"
#include "workloads/serving/trial.h"

struct local_target {
    struct target target;
    struct served *served;
    struct batching batching;
};

struct local_target local_target(struct served *, struct batching);
