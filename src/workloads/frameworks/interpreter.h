/* Which Python runs a framework, and in what environment. */
#pragma once

#include "base/words.h"
#include "workloads/job/job.h"

/* From --python, which is a path or a list such as "pytorch=PATH,jax=PATH". To be freed. */
enum status interpreter_find(const struct job_config *, char **python, struct error *);

/* Adds to the error's text how to get the framework. `python` is NULL if none could be run. */
void interpreter_advise(const struct job *, const char *python, struct error *);

/* Ours, with what must be set before the framework is loaded. Those go into `added` too. */
struct words interpreter_environment(const struct job *, json_t *added);
