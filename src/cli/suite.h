/* A suite: YAML that lists cases. docs/suites.md describes the format. */
#pragma once

#include "cli/cases.h"
#include "cli/suite_text.h"

struct suite {
    struct phrase name, summary;
    double seconds;                 /* what it says that it takes, or NaN */
    bool can_shrink, has_node_step; /* some case is for every node */
    double node_seconds;            /* the most that those may take, without --timeout */
    struct settings for_runner;     /* repeat and timeout */
};

struct suite_request {
    const struct suite_text *text;
    bool small;
    const struct settings *overrides; /* from the command line */
    const struct option_def *runner_options;
    int nodes;         /* to start a step on. With any, the cases for every node are left out */
    bool is_node_step; /* only those are taken */
};

/* Adds the cases that are sound, and every mistake with its line. Release `for_runner` after. */
void suite_read(struct suite *, const struct suite_request *, struct cases *, json_t *mistakes);
