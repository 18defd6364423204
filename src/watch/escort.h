/*
 * Runs somebody's command as if nothing stood between it and the shell. This process only passes on
 * signals and the exit code. The watching is done by another, whose failure cannot reach the job.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct watched {
    pid_t escort, job;
    pid_t ours[3]; /* the escort's other children; ends with 0 */
    int ready;
    int ending; /* gives the job's wait status, as an int, once there is one */
};

struct escort {
    char *const *command;
    const char *python_folder; /* goes first on PYTHONPATH; may be NULL */
    bool stays;                /* until the job ends, even if the watching is over */
    /* In a process of its own, which ends when this returns. It must call escort_await_job. */
    void (*watch)(const void *context, struct watched *);
    const void *context;
};

enum { JOB_LEFT_RUNNING = -1 };

/* Lets the job start, once the watcher has seen how things stand without it. */
void escort_await_job(struct watched *);

/* Ignores the signal in this process, but leaves it for a job as it was inherited. */
void ignore_signal_here(int signal_number);

/* Whether the job would be killed if this process left before it. */
bool escort_must_stay(void);

/* Gives the job's wait status, or JOB_LEFT_RUNNING. Fails only if it could not be started,
 * and then gives that of a shell. */
enum status escort_run(const struct escort *, int *wait_status, struct error *);

/* The exit code. If a signal ended the job, it ends this process too. */
int escort_pass_on(int wait_status);
