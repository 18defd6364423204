#include "comm/lanes.h"

#include "base/clock.h"
#include "base/memory.h"

void lanes_init(struct lanes *lanes, const struct mpi_module *mpi)
{
    *lanes = (struct lanes){mpi, .broken_peer = -1};
    for (int i = 0; i < LANES_IN_FLIGHT; i++)
        lanes->all[i] =
            (struct lane){.outbox = xcalloc(SLICE_BYTES, 1), .inbox = xcalloc(SLICE_BYTES, 1)};
}

void lanes_release(struct lanes *lanes)
{
    for (int i = 0; i < LANES_IN_FLIGHT; i++) {
        free(lanes->all[i].outbox);
        free(lanes->all[i].inbox);
    }
}

static void *data_of(const struct lane *lane, struct slice slice)
{
    return (char *)lane->operation->data + slice.offset;
}

static void post_round(struct lanes *lanes, struct lane *lane, int tag)
{
    const struct round *round = &lane->round;
    const enum compression compression = lane->operation->compression;
    const size_t shrink = compression ? 2 : 1, floats = round->send.bytes / sizeof(float);
    lane->is_receiving = round->receive.bytes > 0;
    lane->is_sending = round->send.bytes > 0;
    if (lane->is_receiving &&
        !lanes->mpi->receive(
            round->combines || compression ? lane->inbox : data_of(lane, round->receive),
            (int)(round->receive.bytes / shrink), round->receive.peer, tag, &lane->receive))
        lanes->broken_peer = round->receive.peer;
    if (!lane->is_sending)
        return;
    if (compression)
        wire_encode(compression, data_of(lane, round->send), lane->outbox, floats);
    if (compression && round->publishes)
        wire_decode(compression, lane->outbox, data_of(lane, round->send), floats);
    const size_t bytes = round->send.bytes / shrink;
    if (!lanes->mpi->send(compression ? lane->outbox : data_of(lane, round->send), (int)bytes,
                          round->send.peer, tag, &lane->send))
        lanes->broken_peer = round->send.peer;
    lanes->bytes_sent += (double)bytes;
}

static void take_in(const struct lane *lane)
{
    const struct slice slice = lane->round.receive;
    const enum compression compression = lane->operation->compression;
    uint8_t *data = data_of(lane, slice);
    if (lane->operation->kind == MERGE && lane->round.combines) {
        for (size_t i = 0; i < slice.bytes; i++)
            data[i] |= ((const uint8_t *)lane->inbox)[i];
    } else if (lane->round.combines) {
        wire_add(compression, lane->inbox, (float *)data, slice.bytes / sizeof(float));
    } else if (compression) {
        wire_decode(compression, lane->inbox, (float *)data, slice.bytes / sizeof(float));
    }
}

static void enter(struct lane *lane, struct operation *operation, int number)
{
    lane->operation = operation;
    lane->piece = number;
    lane->round_number = 0;
}

static void post_next(struct lanes *lanes, int number)
{
    struct lane *lane = &lanes->all[number];
    while (lane->operation && !lane->is_sending && !lane->is_receiving) {
        struct operation *operation = lane->operation;
        if (lane->piece >= operation_pieces(operation)) {
            enter(lane, operation->next, number);
            if (--operation->lanes_left > 0)
                continue;
            operation->finished = clock_seconds();
            lanes->last = lanes->last == operation ? NULL : lanes->last;
        } else if (lane->round_number == operation_rounds(operation)) {
            lane->piece += LANES_IN_FLIGHT;
            lane->round_number = 0;
        } else {
            lane->round = operation_round(operation, lane->piece, lane->round_number++);
            post_round(lanes, lane, number);
        }
    }
}

void lanes_add(struct lanes *lanes, struct operation *operation)
{
    operation->started = clock_seconds();
    operation->lanes_left = LANES_IN_FLIGHT;
    operation->next = NULL;
    if (lanes->last)
        lanes->last->next = operation;
    lanes->last = operation;
    for (int i = 0; i < LANES_IN_FLIGHT; i++) {
        if (!lanes->all[i].operation) {
            enter(&lanes->all[i], operation, i);
            post_next(lanes, i);
        }
    }
}

static bool is_pending(struct lanes *lanes, struct request *request, int peer)
{
    bool is_done;
    if (lanes->mpi->test(request, &is_done))
        return !is_done;
    lanes->broken_peer = peer;
    return true;
}

bool lanes_advance(struct lanes *lanes)
{
    bool moved = false;
    for (int i = 0; i < LANES_IN_FLIGHT && lanes->broken_peer < 0; i++) {
        struct lane *lane = &lanes->all[i];
        if (!lane->operation)
            continue;
        lane->is_receiving =
            lane->is_receiving && is_pending(lanes, &lane->receive, lane->round.receive.peer);
        lane->is_sending =
            lane->is_sending && is_pending(lanes, &lane->send, lane->round.send.peer);
        if (lane->is_receiving || lane->is_sending)
            continue;
        take_in(lane);
        post_next(lanes, i);
        moved = true;
    }
    return moved;
}

int lanes_awaited(const struct lanes *lanes)
{
    for (const struct lane *lane = lanes->all; lane < lanes->all + LANES_IN_FLIGHT; lane++)
        if (lane->operation)
            return lane->is_receiving ? lane->round.receive.peer : lane->round.send.peer;
    return -1;
}
