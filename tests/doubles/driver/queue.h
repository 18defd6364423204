/* Work waits in queues until the host waits for it. A stream has one, and a graph several. */
#pragma once

#include "doubles.h"

/* A point in a queue. */
struct mark {
    int references;
    struct queue *queue;
    bool is_reached;
    double seconds;
};

/* It waits for a mark, reaches one, or runs. */
struct step {
    struct step *next;
    long number;
    double enqueued_at;
    struct mark *awaits, *reaches;
    void (*run)(const void *arguments);
    max_align_t arguments[];
};

struct queue {
    CUcontext context;
    struct queue *sibling;
    struct step *first, *last, *pending;
    bool is_replayed;
    int backlog;
    double seconds; /* when its finished work would have ended, had none of it been put off */
};

struct step *step_running(void (*run)(const void *), const void *arguments, size_t size);
/* From within `run`: events show this time, whatever it really takes. */
void step_claim_seconds(double);
void queue_append(struct queue *, struct step *);
void queue_await(struct queue *, struct mark *);
/* The caller owns a reference. */
struct mark *queue_mark(struct queue *);
void mark_release(struct mark *);

/* Runs all of the queue, and whatever among `siblings` may overtake it. */
void queue_drain(struct queue *, struct queue *siblings);
void queue_rewind(struct queue *);
void queue_release(struct queue *);
