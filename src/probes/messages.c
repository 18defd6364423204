#include "probes/messages.h"

#include "base/clock.h"
#include "base/memory.h"
#include "comm/link.h"
#include "system/host_memory.h"

#include <math.h>

/* Whole numbers this small add exactly in any order. A prime period shows a misplaced slice. */
enum { PERIOD = 251, RANK_MARKS = 13, EMPTY = -1 };

static const double DEVICE_RUN_SECONDS = 10e-3;
enum { MOST_REPEATS = 1000 };

static size_t device_bytes(const struct mailbox *box)
{
    return 2 * align_bytes(box->bytes) + BUFFER_ALIGNMENT;
}

enum status mailbox_init(struct mailbox *box, struct team *team, size_t bytes, struct error *error)
{
    const size_t available = host_memory_available() / (size_t)team->seating.on_machine;
    struct device *device = team->device;
    *box = (struct mailbox){team, bytes};
    if (bytes > available)
        return FAIL(error, ST_NO_MEMORY,
                    "messages of %s do not fit in the %s of memory that each rank has: see "
                    "--max-size",
                    format_bytes((double)bytes).text, format_bytes((double)available).text);
    box->host = xcalloc(bytes, 1);
    if (!device)
        return ST_OK;
    if (device->backend->allocate(device, device_bytes(box), (void **)&box->outgoing, error) !=
        ST_OK)
        return error_prefix(error, "messages of %s (see --max-size)",
                            format_bytes((double)bytes).text);
    box->incoming = box->outgoing + align_bytes(bytes);
    box->ping = box->incoming + align_bytes(bytes);
    return ST_OK;
}

void mailbox_release(struct mailbox *box)
{
    struct device *device = box->team->device;
    if (box->outgoing)
        device->backend->deallocate(device, box->outgoing, device_bytes(box));
    free(box->host);
}

static bool takes_part(const struct messages *messages)
{
    const int rank = messages->box->team->rank;
    return messages->shape.kind != TRANSFER || rank == messages->shape.root ||
           rank == messages->shape.target;
}

/* A run of floats that each hold `copies` times the pattern, plus `marks`. */
struct stretch {
    size_t first, end;
    int64_t copies, marks;
};

static struct stretch block_of(const struct messages *messages, int rank)
{
    struct operation shape = messages->shape;
    shape.ranks = messages->box->team->size;
    const size_t all = shape.bytes / sizeof(float),
                 each = operation_block_bytes(&shape) / sizeof(float);
    return (struct stretch){MIN((size_t)rank * each, all), MIN((size_t)(rank + 1) * each, all), 1,
                            rank % RANK_MARKS};
}

static struct stretch whole_of(const struct messages *messages, int rank)
{
    return (struct stretch){0, messages->shape.bytes / sizeof(float), 1, rank % RANK_MARKS};
}

/* Writes the stretch in each message, or else returns whether all of them hold it. */
static bool visit(const struct messages *messages, struct stretch stretch, bool writes)
{
    float period[2 * PERIOD];
    bool holds = true;
    for (int i = 0; i < 2 * PERIOD; i++)
        period[i] = (float)(stretch.copies * (i % PERIOD) + stretch.marks);
    for (int message = 0; message < messages->count; message++) {
        float *data =
            (float *)((char *)messages->box->host + (size_t)message * messages->shape.bytes);
        const float *pattern =
            period + (stretch.first + (size_t)(messages->salt + message)) % PERIOD;
        for (size_t at = stretch.first; at < stretch.end; at += PERIOD) {
            const size_t bytes = MIN(stretch.end - at, PERIOD) * sizeof(float);
            if (writes)
                memcpy(data + at, pattern, bytes);
            else
                holds &= memcmp((const char *)(data + at), (const char *)pattern, bytes) == 0;
        }
    }
    return holds;
}

static void copy_all(const struct messages *messages, void *to, const void *from)
{
    struct team *team = messages->box->team;
    team->device->backend->copy(team->device, STREAM_COMMUNICATION, to, from,
                                (size_t)messages->count * messages->shape.bytes);
    link_wait(team);
}

void messages_fill(struct messages *messages)
{
    const enum collective kind = messages->shape.kind;
    const int rank = messages->box->team->rank;
    struct stretch own = whole_of(messages, rank);
    messages->salt++;
    if (kind != ALL_REDUCE && kind != REDUCE_SCATTER &&
        (kind == ALL_GATHER || rank != messages->shape.root))
        own = (struct stretch){0, own.end, 0, EMPTY};
    if (takes_part(messages))
        visit(messages, own, true);
    if (kind == ALL_GATHER)
        visit(messages, block_of(messages, rank), true);
    if (takes_part(messages) && messages->box->outgoing) {
        copy_all(messages, messages->box->outgoing, messages->box->host);
        copy_all(messages, messages->box->incoming, messages->box->outgoing);
    }
}

void messages_run(const struct messages *messages)
{
    const struct mailbox *box = messages->box;
    for (int i = 0; i < messages->repeats * messages->count && takes_part(messages); i++) {
        struct operation operation = messages->shape;
        const size_t offset = (size_t)(i % messages->count) * operation.bytes;
        operation.data = (box->incoming ? box->incoming : (char *)box->host) + offset;
        if (box->incoming)
            link_start(box->team, &operation, box->outgoing + offset);
        else
            team_run(box->team, &operation);
    }
    if (box->incoming)
        link_wait(box->team);
}

void messages_pace(struct messages *messages)
{
    struct team *team = messages->box->team;
    messages->repeats = 1;
    if (!team->device || !takes_part(messages))
        return;
    /* The first run may have to connect. */
    messages_run(messages);
    const double start = clock_seconds();
    messages_run(messages);
    messages->repeats =
        (int)fmin(ceil(DEVICE_RUN_SECONDS / (clock_seconds() - start)), MOST_REPEATS);
    team_run(team, &(struct operation){messages->shape.kind == TRANSFER ? TRANSFER : BROADCAST,
                                       &messages->repeats, sizeof messages->repeats,
                                       messages->shape.root, messages->shape.target});
}

static bool is_right(const struct messages *messages)
{
    const enum collective kind = messages->shape.kind;
    const struct team *team = messages->box->team;
    if (kind == BROADCAST || kind == TRANSFER)
        return visit(messages, whole_of(messages, messages->shape.root), false);
    struct stretch sum =
        kind == ALL_REDUCE ? whole_of(messages, 0) : block_of(messages, team->rank);
    sum.copies = team->size;
    sum.marks = 0;
    for (int rank = 0; rank < team->size; rank++) {
        sum.marks += rank % RANK_MARKS;
        if (kind == ALL_GATHER && !visit(messages, block_of(messages, rank), false))
            return false;
    }
    return kind == ALL_GATHER || visit(messages, sum, false);
}

enum status messages_verify(const struct messages *messages, struct error *error)
{
    if (takes_part(messages) && messages->box->incoming)
        copy_all(messages, messages->box->host, messages->box->incoming);
    if (!takes_part(messages) || is_right(messages))
        return ST_OK;
    return FAIL(error, ST_WRONG_RESULT, "a message of %s arrived with other data than was sent",
                format_bytes((double)messages->shape.bytes).text);
}

double ping_pong(const struct mailbox *box, int from, int to)
{
    uint64_t word = 0;
    void *data = box->ping ? (void *)box->ping : &word;
    struct operation there = {TRANSFER, data, sizeof word, from, to},
                     back = {TRANSFER, data, sizeof word, to, from};
    const double start = clock_seconds();
    if (box->ping) {
        link_start(box->team, &there, data);
        link_start(box->team, &back, data);
        link_wait(box->team);
    } else {
        team_run(box->team, &there);
        team_run(box->team, &back);
    }
    return (clock_seconds() - start) / 2;
}
