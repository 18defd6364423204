#include "comm/link.h"

#include "base/clock.h"
#include "base/memory.h"

enum dtype wire_dtype(enum compression compression)
{
    return compression == COMPRESS_FP16 ? DT_F16 : compression == COMPRESS_BF16 ? DT_BF16 : DT_F32;
}

void link_start(struct team *team, const struct operation *operation, const void *from)
{
    struct device *device = team->device;
    const struct collectives *collectives = device->backend->collectives;
    const size_t count = operation->bytes / sizeof(float), block = count / (size_t)team->size;
    void *to = operation->data;
    /* Already here, since the first call of a kind waits for the other ranks to connect. */
    courier_await_device(&team->courier, true);
    team->linked_bytes += (double)(count * dtype_bytes(wire_dtype(operation->compression))) / 2;
    switch (operation->kind) {
    case ALL_REDUCE:
        collectives->all_reduce(device, to, from, count, wire_dtype(operation->compression));
        break;
    case REDUCE_SCATTER:
        collectives->reduce_scatter(device, to, from, block);
        break;
    case ALL_GATHER:
        collectives->all_gather(device, to, from, block);
        break;
    case BROADCAST:
        collectives->broadcast(device, to, from, operation->bytes, operation->root);
        break;
    case TRANSFER:
        if (team->rank == operation->root)
            collectives->send(device, from, operation->bytes, operation->target);
        else
            collectives->receive(device, to, operation->bytes, operation->root);
        break;
    case MERGE:
        BUG("devices do not merge");
    }
}

void link_wait(struct team *team)
{
    struct device *device = team->device;
    /* After a call that failed, the streams may never drain. */
    struct error error = device->error;
    if (error.status != ST_OK || device->backend->sync(device, &error) != ST_OK)
        courier_give_up(&team->courier, &error);
    courier_await_device(&team->courier, false);
}

void link_run(struct team *team, struct operation *operation)
{
    if (!team->device) {
        team_run(team, operation);
        return;
    }
    link_wait(team);
    operation->started = clock_seconds();
    if (operation->bytes)
        link_start(team, operation, operation->data);
    link_wait(team);
    operation->finished = clock_seconds();
}

static enum status check_device(void *context, struct error *error)
{
    struct device *device = context;
    return device->backend->collectives->check(device, error);
}

static void join(struct team *team, struct device *device, struct invitation *invitation)
{
    team_broadcast(team, invitation, sizeof *invitation);
    team->device = device;
    courier_await_device(&team->courier, true);
    device->backend->collectives->join(device, invitation, team->rank, team->size);
    link_wait(team);
    courier_watch_device(&team->courier, check_device, device);
}

/* Whole numbers this small add exactly in any order. */
enum { TRIAL_FLOATS = 1 << 18, TRIAL_PERIOD = 13 };

static enum status try_sum(struct team *team, float *on_device, float *on_host, struct error *error)
{
    const size_t bytes = TRIAL_FLOATS * sizeof *on_host;
    int marks = 0;
    for (int rank = 0; rank < team->size; rank++)
        marks += rank % 2;
    for (int i = 0; i < TRIAL_FLOATS; i++)
        on_host[i] = (float)(i % TRIAL_PERIOD + team->rank % 2);
    team->device->backend->copy(team->device, STREAM_COMMUNICATION, on_device, on_host, bytes);
    link_run(team, &(struct operation){ALL_REDUCE, on_device, bytes});
    TRY(device_copy_now(team->device, on_host, on_device, bytes, error));
    for (int i = 0; i < TRIAL_FLOATS; i++)
        if (on_host[i] != (float)(i % TRIAL_PERIOD * team->size + marks))
            return FAIL(error, ST_WRONG_RESULT,
                        "a trial all-reduce between the GPUs gave a wrong sum");
    return ST_OK;
}

/* This also has the library take the memory for its connections before a job counts what is free.
 */
static enum status verify(struct team *team, struct error *error)
{
    struct device *device = team->device;
    float *on_device = NULL, *on_host = xcalloc(TRIAL_FLOATS, sizeof *on_host);
    const size_t bytes = TRIAL_FLOATS * sizeof *on_host;
    enum status status = device->backend->allocate(device, bytes, (void **)&on_device, error);
    status = team_agree(team, status, error);
    if (status == ST_OK)
        status = team_agree(team, try_sum(team, on_device, on_host, error), error);
    device->backend->deallocate(device, on_device, bytes);
    free(on_host);
    return status;
}

enum status link_open(struct team *team, enum status status, struct device *device,
                      struct error *error)
{
    struct invitation invitation = {0};
    if (team_size(team) == 1)
        return status;
    TRY(team_agree(team, status, error));
    const struct collectives *collectives = device->backend->collectives;
    if (!collectives)
        return ST_OK;
    team_note_phase(team, "connecting the GPUs");
    TRY(team_agree(team, collectives->load(error), error));
    TRY(team_agree(team, team->rank == 0 ? collectives->invite(&invitation, error) : ST_OK, error));
    join(team, device, &invitation);
    return verify(team, error);
}

enum status link_close(struct team *team, enum status status, struct error *error)
{
    if (!team || !team->device)
        return status;
    status = team_agree(team, status, error);
    courier_watch_device(&team->courier, NULL, NULL);
    team->device->backend->collectives->leave(team->device, status == ST_OK);
    team->device = NULL;
    return status;
}
