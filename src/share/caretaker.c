#include "share/caretaker.h"

#include "base/clock.h"
#include "share/channel.h"
#include "share/mps.h"
#include "share/slices.h"
#include "system/gpus.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The driver takes a while to let go of what a killed process held. */
static const double RESTORE_SECONDS = 15;
enum { RETRY_MICROSECONDS = 200000 };

struct care {
    const struct share_config *config;
    const struct tenants *tenants;
    struct card card;
    struct mig_change change;
    bool has_changed;
    struct mps mps;
};

static bool names_slice(const struct tenants *tenants, bool whole)
{
    for (int i = 0; i < tenants->count; i++)
        if (tenants->all[i].config.slice &&
            (strcasecmp(tenants->all[i].config.slice, "whole") == 0) == whole)
            return true;
    return false;
}

static enum status repartition(struct care *care, const struct slicing *slicing,
                               struct error *error)
{
    struct mig_wish wish;
    TRY(wish_slices(slicing, &care->card, &wish, error));
    care->change.card = &care->card;
    TRY(mig_change_begin(&care->change, error));
    TRY(mig_apply(&care->change, &wish, false, error));
    care->has_changed = true;
    return ST_OK;
}

static enum status seat_in_slices(struct care *care, bool is_apart, json_t *arrangement,
                                  struct error *error)
{
    struct slicing slicing = {care->tenants, is_apart ? care->tenants->count : 1};
    if (care->config->reconfigures)
        TRY(repartition(care, &slicing, error));
    TRY(choose_slices(&slicing, &care->card, error));
    for (int i = 0; i < care->tenants->count; i++) {
        const struct mig_device *device = &slicing.chosen[is_apart ? i : 0];
        json_array_append_new(json_at(arrangement, "seats"),
                              json_pack("{s:o, s:o, s:b, s:b}", "uuid", json_text(device->uuid),
                                        "slice", json_text(device->profile.name), "fills_slice",
                                        device->fills_slice, "is_shared",
                                        slicing.count < care->tenants->count));
    }
    json_object_set_new(arrangement, "layout", describe_slicing(&slicing, &care->card));
    return ST_OK;
}

static enum status arrange_gpu(struct care *care, json_t *arrangement, struct error *error)
{
    const struct card *card = &care->card;
    const bool wants_whole = names_slice(care->tenants, true),
               wants_slice = names_slice(care->tenants, false);
    const int mode = care->config->mode != UNSET                    ? care->config->mode
                     : wants_slice || (card->is_on && !wants_whole) ? MODE_MIG
                                                                    : MODE_TIMESLICE;
    record_set(arrangement, "mode", json_integer(mode));
    record_set(arrangement, "card", json_text(card->name));
    record_set(arrangement, "seats", json_array());
    if ((mode == MODE_MIG || wants_slice) && !card->is_on)
        return FAIL(error, ST_UNSUPPORTED, "GPU %d (%s) %s", card->index, card->name,
                    card->has_mig ? "has MIG off. As root, 'trainmark mig apply' turns it on"
                                  : "has no MIG");
    if (wants_whole && card->is_on)
        return FAIL(error, ST_UNSUPPORTED, "GPU %d is not whole: it has MIG on", card->index);
    if (card->is_on)
        TRY(seat_in_slices(care, mode == MODE_MIG, arrangement, error));
    for (int i = 0; !card->is_on && i < care->tenants->count; i++)
        json_array_append_new(json_at(arrangement, "seats"),
                              json_pack("{s:o}", "uuid", json_text(card->uuid)));
    if (mode != MODE_MPS)
        return ST_OK;
    TRY(mps_start(&care->mps, text_at(json_array_get(json_at(arrangement, "seats"), 0), "uuid"),
                  error));
    record_set(arrangement, "mps_folder", json_string(care->mps.folder.text));
    return ST_OK;
}

static enum status arrange(struct care *care, json_t *arrangement, struct error *error)
{
    const int mode = care->config->mode;
    const char *device = care->config->tenant.job.device.name;
    const bool is_auto = strcmp(device, "auto") == 0 && mode != MODE_CORES;
    error_set(error, ST_UNSUPPORTED, "--device is %s", device);
    if (is_auto || device_names_gpu(device)) {
        if (find_card((int)MIN(MAX(device_gpu_number(device), 0), INT16_MAX), &care->card, error) ==
            ST_OK)
            return arrange_gpu(care, arrangement, error);
        if (!is_auto || nvidia_gpu_count() > 0)
            return error->status;
        error_set(error, ST_UNSUPPORTED,
                  "no NVIDIA GPU was found. On a CPU the modes are cores and timeslice");
    }
    record_set(arrangement, "mode", json_integer(mode == UNSET ? MODE_CORES : mode));
    if (mode != UNSET && mode < MODE_TIMESLICE)
        return error_prefix(error, "--mode %s needs a GPU", share_mode_names[mode]);
    return names_slice(care->tenants, false) ? error_prefix(error, "a slice needs a GPU") : ST_OK;
}

static enum status put_back(struct care *care, struct error *error)
{
    mps_stop(&care->mps);
    const double deadline = clock_seconds() + RESTORE_SECONDS;
    while (care->has_changed && mig_restore(&care->change, error) != ST_OK) {
        if (clock_seconds() > deadline)
            return error_prefix(error,
                                "the layout was not put back, which 'trainmark mig restore' does");
        usleep(RETRY_MICROSECONDS);
    }
    return ST_OK;
}

static _Noreturn void take_care(struct care *care, int channel)
{
    struct error error;
    json_t *arrangement = json_object();
    /* A scheduler signals every process of a job, and this one must be the last. */
    setsid();
    signal(SIGTERM, SIG_IGN);
    channel_reply(channel, arrangement, arrange(care, arrangement, &error), &error);
    channel_receive(channel);
    const enum status status = put_back(care, &error);
    if (status != ST_OK)
        fprintf(stderr, "trainmark: %s\n", error.text);
    channel_reply(channel, json_object(), status, &error);
    _exit(0);
}

static enum status hear(const struct caretaker *caretaker, json_t **reply, struct error *error)
{
    *reply = channel_receive(caretaker->channel);
    return *reply ? reply_status(*reply, error)
                  : FAIL(error, ST_CRASHED,
                         "the process that keeps the device died. 'trainmark mig list' shows what "
                         "it left");
}

enum status caretaker_start(struct caretaker *caretaker, const struct share_config *config,
                            const struct tenants *tenants, json_t **arrangement,
                            struct error *error)
{
    int ends[2];
    *arrangement = NULL;
    TRY(channel_open(ends, error));
    const pid_t child = fork();
    close(ends[child == 0 ? 0 : 1]);
    if (child == 0)
        take_care(&(struct care){config, tenants}, ends[1]);
    if (child < 0) {
        close(ends[0]);
        return FAIL(error, ST_IO, "cannot start a process: %s", strerror(errno));
    }
    *caretaker = (struct caretaker){child, ends[0]};
    return hear(caretaker, arrangement, error);
}

enum status caretaker_dismiss(struct caretaker *caretaker, struct error *error)
{
    json_t *reply;
    if (!caretaker->process)
        return ST_OK;
    shutdown(caretaker->channel, SHUT_WR);
    const enum status status = hear(caretaker, &reply, error);
    json_decref(reply);
    close(caretaker->channel);
    waitpid(caretaker->process, NULL, 0);
    return status;
}
