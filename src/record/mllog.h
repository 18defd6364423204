#pragma once

#include "record/quality.h"
#include "record/record.h"

/* What the lines of MLPerf's logs start with. */
#define MLLOG_MARK ":::MLLOG "

struct logged_run {
    const json_t *record; /* with the series of its tests */
    enum quality goal;
    double started_ago; /* seconds since its first step */
    double global_batch, steps_per_epoch;
};

enum status mllog_write(const char *path, const struct logged_run *, struct error *);
