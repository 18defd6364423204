#include "system/mig/change.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/interruption.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static const double LOCK_SECONDS = 15;
enum { SAVED_SCHEMA = 1, LOCK_POLL_MICROSECONDS = 50000 };

static char *saved_path(const struct card *card)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    return state && *state
               ? xformat("%s/trainmark/mig/%s.json", state, card->uuid)
               : xformat("%s/.local/state/trainmark/mig/%s.json", home ? home : "", card->uuid);
}

static enum status read_saved(const char *path, json_t **saved, struct error *error)
{
    json_t *file = json_load_file(path, 0, NULL);
    const bool is_sound =
        number_at(file, "schema") == SAVED_SCHEMA && json_is_array(json_at(file, "saved"));
    *saved = is_sound ? json_incref(json_at(file, "saved")) : json_array();
    json_decref(file);
    return is_sound || access(path, F_OK) != 0
               ? ST_OK
               : FAIL(error, ST_INVALID, "%s holds no saved layouts that this version can read",
                      path);
}

static json_t *latest_of(const json_t *saved)
{
    return json_array_get(saved, json_array_size(saved) - 1);
}

int mig_saved_count(const struct card *card, bool *is_unfinished)
{
    char *path = saved_path(card);
    struct error ignored;
    json_t *saved;
    read_saved(path, &saved, &ignored);
    const int count = (int)json_array_size(saved);
    *is_unfinished = json_is_false(json_at(latest_of(saved), "finished"));
    json_decref(saved);
    free(path);
    return count;
}

static enum status write_saved(const struct mig_change *change, struct error *error)
{
    struct atomic_file file;
    if (change->is_dry)
        return ST_OK;
    TRY(atomic_file_open(&file, change->path, error));
    json_t *all = json_pack("{s:i, s:O}", "schema", SAVED_SCHEMA, "saved", change->saved);
    json_dumpf(all, file.stream, JSON_INDENT(1));
    json_decref(all);
    return atomic_file_commit(&file, error);
}

static enum status take_lock(struct mig_change *change, struct error *error)
{
    char *folder = folder_of(change->path), *name = xformat("%s.lock", change->path);
    enum status status = make_folders(folder, error);
    if (status == ST_OK && (change->lock = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        status = FAIL(error, ST_IO, "cannot write %s: %s", name, strerror(errno));
    free(folder);
    free(name);
    const double deadline = clock_seconds() + LOCK_SECONDS;
    while (status == ST_OK && flock(change->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (clock_seconds() > deadline || interruption_requested())
            return FAIL(error, ST_DEVICE, "another trainmark is changing GPU %d",
                        change->card->index);
        usleep(LOCK_POLL_MICROSECONDS);
    }
    return status;
}

enum status mig_visible_layout(const struct card *card, struct mig_layout *layout,
                               struct error *error)
{
    struct mig_device devices[MOST_MIG_DEVICES];
    int count;
    const enum status status = card_layout(card, layout, error);
    if (status != ST_UNSUPPORTED)
        return status;
    TRY(card_devices(card, devices, &count, error));
    *layout = (struct mig_layout){card->is_on};
    for (int i = 0; i < MIN(count, MOST_SLICES); i++) {
        mig_add_slice(layout, &devices[i].profile);
        layout->slices[i].id = devices[i].slice_id;
    }
    return ST_OK;
}

enum status mig_change_begin(struct mig_change *change, struct error *error)
{
    struct card *card = change->card;
    change->lock = -1;
    change->path = saved_path(card);
    if (!card->has_mig)
        return FAIL(error, ST_UNSUPPORTED, "GPU %d (%s) has no MIG", card->index, card->name);
    if (!change->is_dry)
        TRY(take_lock(change, error));
    TRY(card_open(card->index, card, error));
    TRY(read_saved(change->path, &change->saved, error));
    return (change->is_dry ? mig_visible_layout : card_layout)(card, &change->before, error);
}

void mig_change_release(struct mig_change *change)
{
    if (change->path && change->lock >= 0)
        close(change->lock);
    free(change->path);
    json_decref(change->saved);
    change->path = NULL;
    change->saved = NULL;
}

struct course {
    struct mig_change *change;
    struct mig_layout now;
    bool heeds_signals; /* a way back must be gone to its end */
};

static enum status begin_step(const struct course *course, struct phrase step, struct error *error)
{
    if (course->heeds_signals && interruption_requested())
        return FAIL(error, ST_INTERRUPTED, "interrupted");
    if (course->change->steps)
        json_array_append_new(course->change->steps, json_text(step.text));
    return ST_OK;
}

static enum status set_mode(struct course *course, bool is_on, struct error *error)
{
    struct card *card = course->change->card;
    if (course->now.is_on == is_on && card->will_be_on == card->is_on)
        return ST_OK;
    TRY(begin_step(course, format_phrase("turn MIG %s", is_on ? "on" : "off"), error));
    course->now.is_on = is_on;
    if (course->change->is_dry || card_set_mode(card, is_on, error) == ST_OK)
        return ST_OK;
    return error_prefix(error, "cannot turn MIG %s", is_on ? "on" : "off");
}

static enum status alter(const struct course *course, bool creates, const struct mig_slice *slice,
                         const struct mig_part *part, struct error *error)
{
    const struct phrase step = format_phrase(
        "%s %s%s%s", creates ? "create" : "destroy", part ? "a compute instance in " : "",
        slice->profile.name, slice->start < 0 ? "" : format_phrase(" at %d", slice->start).text);
    TRY(begin_step(course, step, error));
    if (course->change->is_dry ||
        (creates ? card_create : card_destroy)(course->change->card, slice, part, error) == ST_OK)
        return ST_OK;
    return error_prefix(error, "cannot %s", step.text);
}

static const struct mig_slice *same_slice(const struct mig_layout *layout,
                                          const struct mig_slice *slice)
{
    for (int i = 0; i < layout->count; i++)
        if (layout->slices[i].profile.id == slice->profile.id &&
            layout->slices[i].start == slice->start)
            return &layout->slices[i];
    return NULL;
}

static bool has_part(const struct mig_slice *slice, const struct mig_part *part)
{
    for (int i = 0; slice && i < slice->part_count; i++)
        if (slice->parts[i].compute == part->compute && slice->parts[i].start == part->start)
            return true;
    return false;
}

/* Creates or destroys what `these` have and `those` lack. The rest is left alone, so a rollback
 * does not stumble over the step that has just failed. */
static enum status alter_difference(const struct course *course, bool creates,
                                    const struct mig_layout *these, const struct mig_layout *those,
                                    struct error *error)
{
    for (const struct mig_slice *slice = these->slices; slice < these->slices + these->count;
         slice++) {
        const struct mig_slice *other = same_slice(those, slice);
        if (!other && creates)
            TRY(alter(course, true, slice, NULL, error));
        for (int i = 0; i < slice->part_count; i++)
            if (!has_part(other, &slice->parts[i]))
                TRY(alter(course, creates, slice, &slice->parts[i], error));
        if (!other && !creates)
            TRY(alter(course, false, slice, NULL, error));
    }
    return ST_OK;
}

static enum status go_to(struct course *course, const struct mig_layout *wanted,
                         struct error *error)
{
    if (wanted->is_on)
        TRY(set_mode(course, true, error));
    TRY(alter_difference(course, false, &course->now, wanted, error));
    TRY(alter_difference(course, true, wanted, &course->now, error));
    return set_mode(course, wanted->is_on, error);
}

static enum status go_back_to(struct mig_change *change, const struct mig_layout *saved,
                              struct error *error)
{
    struct course course = {change, change->before};
    TRY(card_open(change->card->index, change->card, error));
    if (!change->is_dry)
        TRY(card_layout(change->card, &course.now, error));
    TRY(go_to(&course, saved, error));
    change->after = *saved;
    json_array_remove(change->saved, json_array_size(change->saved) - 1);
    return write_saved(change, error);
}

static enum status check_idle(const struct mig_change *change, struct error *error)
{
    int users = 0;
    const enum status status = card_count_users(change->card, &users, error);
    if (users)
        return FAIL(error, ST_DEVICE,
                    "GPU %d is in use by %d process%s, which nvidia-smi lists. Nothing was changed",
                    change->card->index, users, users > 1 ? "es" : "");
    return change->is_dry ? ST_OK : status;
}

static enum status place(const struct mig_change *change, const struct mig_wish *wish,
                         struct mig_layout *layout, struct error *error)
{
    struct mig_geometry geometry;
    TRY(card_geometry(change->card, &geometry, error));
    if (wish->count && !mig_memory_units(&geometry))
        return FAIL(error, ST_UNSUPPORTED,
                    "only root can ask where the slices of a %s may lie, and only with MIG on",
                    change->card->name);
    return mig_wish_place(wish, &geometry, layout, error);
}

static enum status carry_out(struct mig_change *change, const struct mig_wish *wish,
                             struct error *error)
{
    struct course course = {change, change->before, true};
    /* Only then is the card sure to say what it has. */
    if (wish->is_on)
        TRY(set_mode(&course, true, error));
    TRY(place(change, wish, &change->after, error));
    return go_to(&course, &change->after, error);
}

static enum status roll_back(struct mig_change *change, struct error *error)
{
    struct error second;
    if (change->is_dry)
        return error->status;
    if (go_back_to(change, &change->before, &second) == ST_OK) {
        text_append(error->text, sizeof error->text, ". The layout is as it was: %s",
                    mig_layout_name(&change->before).text);
        return error->status;
    }
    text_append(error->text, sizeof error->text,
                ". Going back failed too: %.600s. 'trainmark mig restore' tries that again",
                second.text);
    return error->status = ST_DEVICE;
}

static bool is_plainly_same(const struct mig_layout *now, const struct mig_layout *wanted)
{
    bool is_same =
        now->is_on == wanted->is_on && mig_contains(now, wanted) && mig_contains(wanted, now);
    for (int i = 0; i < now->count; i++)
        is_same &= now->slices[i].part_count == 1 &&
                   now->slices[i].parts[0].compute == now->slices[i].profile.compute;
    return is_same;
}

enum status mig_apply(struct mig_change *change, const struct mig_wish *wish, bool is_lasting,
                      struct error *error)
{
    const struct card *card = change->card;
    const enum status placed = place(change, wish, &change->after, error);
    if (placed != ST_OK && (placed != ST_UNSUPPORTED || card->is_on || change->is_dry))
        return placed;
    if (json_is_false(json_at(latest_of(change->saved), "finished")))
        return FAIL(error, ST_DEVICE,
                    "an earlier change of GPU %d did not finish: run 'trainmark mig restore' first",
                    card->index);
    if (card->will_be_on != card->is_on)
        return FAIL(error, ST_DEVICE, "GPU %d waits for a reset to change its MIG mode",
                    card->index);
    if (is_lasting && placed == ST_OK && is_plainly_same(&change->before, &change->after)) {
        change->after = change->before;
        return ST_OK;
    }
    TRY(check_idle(change, error));
    json_t *entry = json_pack("{s:o, s:b}", "layout", mig_describe_layout(&change->before, 0),
                              "finished", false);
    json_array_append_new(change->saved, entry);
    TRY(write_saved(change, error));
    if (carry_out(change, wish, error) != ST_OK)
        return roll_back(change, error);
    record_set(entry, "finished", json_boolean(is_lasting));
    return write_saved(change, error) == ST_OK ? ST_OK : roll_back(change, error);
}

enum status mig_restore(struct mig_change *change, struct error *error)
{
    struct mig_layout saved;
    json_t *entry = latest_of(change->saved);
    if (!entry)
        return FAIL(error, ST_INVALID, "there is nothing to restore: %s holds no layout of GPU %d",
                    change->path, change->card->index);
    if (!mig_layout_from(json_at(entry, "layout"), &saved))
        return FAIL(error, ST_INVALID, "the latest layout in %s is damaged", change->path);
    TRY(check_idle(change, error));
    record_set(entry, "finished", json_false());
    TRY(write_saved(change, error));
    return go_back_to(change, &saved, error);
}
