#include "probes/messages.h"

#include "base/clock.h"
#include "base/memory.h"

/* Whole numbers this small add exactly in any order. A prime period shows a misplaced slice. */
enum { PERIOD = 251, RANK_MARKS = 13, EMPTY = -1 };

static bool takes_part(const struct messages *messages)
{
    const int rank = messages->team->rank;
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
    shape.ranks = messages->team->size;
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
            (float *)((char *)messages->shape.data + (size_t)message * messages->shape.bytes);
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

void messages_fill(struct messages *messages)
{
    const enum collective kind = messages->shape.kind;
    const int rank = messages->team->rank;
    struct stretch own = whole_of(messages, rank);
    messages->salt++;
    if (kind != ALL_REDUCE && kind != REDUCE_SCATTER &&
        (kind == ALL_GATHER || rank != messages->shape.root))
        own = (struct stretch){0, own.end, 0, EMPTY};
    if (takes_part(messages))
        visit(messages, own, true);
    if (kind == ALL_GATHER)
        visit(messages, block_of(messages, rank), true);
}

void messages_run(const struct messages *messages)
{
    for (int message = 0; message < messages->count && takes_part(messages); message++) {
        struct operation operation = messages->shape;
        operation.data = (char *)operation.data + (size_t)message * operation.bytes;
        team_run(messages->team, &operation);
    }
}

static bool is_right(const struct messages *messages)
{
    const enum collective kind = messages->shape.kind;
    const struct team *team = messages->team;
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
    if (!takes_part(messages) || is_right(messages))
        return ST_OK;
    return FAIL(error, ST_WRONG_RESULT, "a message of %s arrived with other data than was sent",
                format_bytes((double)messages->shape.bytes).text);
}

double ping_pong(struct team *team, int from, int to)
{
    uint64_t word = 0;
    const double start = clock_seconds();
    team_run(team, &(struct operation){TRANSFER, &word, sizeof word, from, to});
    team_run(team, &(struct operation){TRANSFER, &word, sizeof word, to, from});
    return (clock_seconds() - start) / 2;
}
