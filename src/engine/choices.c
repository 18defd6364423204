#include "engine/choices.h"

#include "base/clock.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A challenger must win by more than timing noise, or runs would differ for no reason. */
static const double CLEAR_WIN = 0.92;

/* A kernel quicker than this is timed twice, since its first run is mostly cold caches. */
static const double SHORT_SECONDS = 1e-3;

void choices_release(struct choices *choices)
{
    for (int i = 0; i < choices->count; i++) {
        kernel_release(&choices->all[i]->kernel);
        free(choices->all[i]->rejections);
        free(choices->all[i]);
    }
    free(choices->all);
    if (choices->workspace)
        choices->device->backend->deallocate(choices->device, choices->workspace,
                                             choices->workspace_bytes);
    *choices = (struct choices){0};
}

bool choice_is_plain(const struct choice *choice)
{
    return choice->kernel.def == choice->kernel.device->plain;
}

static bool prepare_next_candidate(struct device *device, struct choice *choice,
                                   struct kernel *kernel)
{
    while (device->candidates[choice->untried]) {
        const struct kernel_def *def = device->candidates[choice->untried++];
        if (def->op == choice->op && kernel_prepare(kernel, def, device, choice->op, &choice->call))
            return true;
    }
    return false;
}

static void take_next_candidate(struct device *device, struct choice *choice)
{
    kernel_release(&choice->kernel);
    if (!prepare_next_candidate(device, choice, &choice->kernel) &&
        !kernel_prepare(&choice->kernel, device->plain, device, choice->op, &choice->call))
        BUG("the plain kernel declined %s", choice->op->name);
}

struct choice *choices_add_use(struct choices *choices, const struct op_def *op,
                               const struct call *call)
{
    for (int i = 0; i < choices->count; i++) {
        struct choice *known = choices->all[i];
        if (known->op == op && memcmp(&known->call, call, sizeof *call) == 0) {
            known->uses++;
            return known;
        }
    }
    struct choice *choice = xcalloc(1, sizeof *choice);
    *choice = (struct choice){.op = op, .call = *call, .uses = 1};
    take_next_candidate(choices->device, choice);
    APPEND(choices->all, choices->count, choice);
    return choice;
}

size_t choices_scratch_needed(const struct choices *choices)
{
    size_t bytes = 0;
    for (int i = 0; i < choices->count; i++)
        bytes = MAX(bytes, trial_bytes(choices->all[i]->op, &choices->all[i]->call));
    return bytes;
}

size_t choices_workspace_needed(const struct choices *choices)
{
    size_t bytes = 0;
    for (int i = 0; i < choices->count; i++)
        bytes = MAX(bytes, kernel_trial_workspace(&choices->all[i]->kernel));
    return bytes;
}

static enum status resize_workspace(struct choices *choices, size_t bytes, struct error *error)
{
    struct device *device = choices->device;
    if (choices->workspace && bytes == choices->workspace_bytes)
        return ST_OK;
    if (choices->workspace)
        device->backend->deallocate(device, choices->workspace, choices->workspace_bytes);
    choices->workspace = NULL;
    choices->workspace_bytes = bytes;
    return device->backend->allocate(device, bytes, &choices->workspace, error);
}

static enum status fail_kernel(const struct kernel *kernel, const char *how,
                               const struct trial_result *result, struct error *error)
{
    return FAIL(error, ST_WRONG_RESULT,
                "the %s kernel for %s (%s) %s: %s. This is how faulty hardware shows", kernel->name,
                call_name(kernel->op, kernel->call).text, call_shapes(kernel->call).text, how,
                result->mismatch.text);
}

/* A result that is not correct on return was wrong twice in the same way. */
static enum status examine(struct choices *choices, const struct trial *trial,
                           const struct kernel *kernel, struct trial_result *result,
                           struct error *error)
{
    TRY(resize_workspace(choices, MAX(choices->workspace_bytes, kernel_trial_workspace(kernel)),
                         error));
    TRY(trial_run(trial, kernel, choices->workspace, false, result, error));
    /* A GPU loads a kernel when it is first launched, which can take longer than the kernel. */
    const bool was_cold = !choices->device->backend->uses_host_memory;
    if (result->correct && result->seconds > SHORT_SECONDS && !was_cold)
        return ST_OK;

    struct trial_result again;
    const bool replays = result->correct && trial_can_replay(choices->device);
    TRY(trial_run(trial, kernel, choices->workspace, replays, &again, error));
    if (replays && again.was_refused)
        *result = again;
    if (result->correct != again.correct || (!again.correct && result->digest != again.digest))
        return fail_kernel(kernel, "gave a wrong result that varies from run to run",
                           result->correct ? &again : result, error);
    result->seconds = fmin(result->seconds, again.seconds);
    return ST_OK;
}

static void reject(struct choice *choice, const struct kernel *kernel,
                   const struct trial_result *result)
{
    struct rejection rejection = {.seconds = result->seconds,
                                  .mismatch = result->mismatch,
                                  .was_refused = result->was_refused};
    memcpy(rejection.name, kernel->name, sizeof rejection.name);
    APPEND(choice->rejections, choice->rejection_count, rejection);
}

static enum status find_correct(struct choices *choices, struct choice *choice,
                                struct scratch *scratch, struct error *error)
{
    struct trial trial;
    struct trial_result result;
    TRY(trial_init(&trial, scratch, choice->op, &choice->call, error));
    for (;;) {
        TRY(examine(choices, &trial, &choice->kernel, &result, error));
        choice->seconds = result.seconds;
        if (result.correct)
            return ST_OK;
        if (choice_is_plain(choice))
            return fail_kernel(&choice->kernel, "disagrees with itself", &result, error);
        reject(choice, &choice->kernel, &result);
        take_next_candidate(choices->device, choice);
    }
}

/* Leaves the loser in `challenger`. */
static enum status duel(struct choices *choices, struct choice *choice, const struct trial *trial,
                        struct kernel *challenger, struct error *error)
{
    struct trial_result result, defence;
    TRY(examine(choices, trial, challenger, &result, error));
    if (result.correct && result.seconds < CLEAR_WIN * choice->seconds) {
        /* The holder may only have been disturbed the first time. */
        TRY(examine(choices, trial, &choice->kernel, &defence, error));
        if (!defence.correct)
            return fail_kernel(&choice->kernel, "passed its check and then failed it", &defence,
                               error);
        choice->seconds = fmin(choice->seconds, defence.seconds);
    }
    if (!result.correct || result.seconds >= CLEAR_WIN * choice->seconds) {
        reject(choice, challenger, &result);
        return ST_OK;
    }
    const struct kernel loser = choice->kernel;
    reject(choice, &loser, &(struct trial_result){choice->seconds});
    choice->kernel = *challenger;
    choice->seconds = result.seconds;
    *challenger = loser;
    return ST_OK;
}

static enum status challenge(struct choices *choices, struct choice *choice,
                             struct scratch *scratch, double deadline, struct error *error)
{
    struct device *device = choices->device;
    struct kernel challenger;
    enum status status = ST_OK;
    while (status == ST_OK && clock_seconds() + 2 * choice->seconds < deadline &&
           prepare_next_candidate(device, choice, &challenger)) {
        struct trial trial;
        const size_t bytes = kernel_trial_workspace(&challenger);
        if (bytes <= choices->workspace_bytes ||
            bytes <= device->backend->available_bytes(device) / 2) {
            status = trial_init(&trial, scratch, choice->op, &choice->call, error);
            if (status == ST_OK)
                status = duel(choices, choice, &trial, &challenger, error);
        }
        kernel_release(&challenger);
    }
    return status;
}

/* What a perfect challenger would save, as a multiple of what trying one costs. */
static double promise(const struct choice *choice, double best_flop_rate)
{
    const double ideal = call_flops(choice->op, &choice->call) / best_flop_rate;
    const double preparation_seconds = 0.01;
    return choice->uses * (choice->seconds - ideal) / (choice->seconds + preparation_seconds);
}

static int most_promising_first(const void *a, const void *b, void *best_flop_rate)
{
    const double first = promise(*(struct choice *const *)a, *(double *)best_flop_rate);
    const double second = promise(*(struct choice *const *)b, *(double *)best_flop_rate);
    return (first < second) - (first > second);
}

static enum status tune(struct choices *choices, struct scratch *scratch, double deadline,
                        struct error *error)
{
    const size_t count = (size_t)choices->count;
    struct choice **order = xcalloc(count, sizeof(struct choice *));
    double best_flop_rate = 1;
    for (size_t i = 0; i < count; i++) {
        const struct choice *choice = order[i] = choices->all[i];
        best_flop_rate =
            fmax(best_flop_rate, call_flops(choice->op, &choice->call) / choice->seconds);
    }
    qsort_r(order, count, sizeof(struct choice *), most_promising_first, &best_flop_rate);

    enum status status = ST_OK;
    for (size_t i = 0; i < count && status == ST_OK; i++)
        status = challenge(choices, order[i], scratch, deadline, error);
    free(order);
    return status;
}

enum status choices_settle(struct choices *choices, struct scratch *scratch, double tune_seconds,
                           struct error *error)
{
    const double deadline = clock_seconds() + tune_seconds;
    TRY(resize_workspace(choices, choices_workspace_needed(choices), error));
    for (int i = 0; i < choices->count; i++)
        TRY(find_correct(choices, choices->all[i], scratch, error));
    TRY(tune(choices, scratch, deadline, error));
    return resize_workspace(choices, choices_workspace_needed(choices), error);
}

enum status choices_recheck(struct choices *choices, struct scratch *scratch, struct error *error)
{
    for (int i = 0; i < choices->count; i++) {
        const struct choice *choice = choices->all[i];
        struct trial trial;
        struct trial_result result;
        TRY(trial_init(&trial, scratch, choice->op, &choice->call, error));
        TRY(trial_run(&trial, &choice->kernel, choices->workspace, false, &result, error));
        if (!result.correct)
            return fail_kernel(&choice->kernel, "was right before timing and is wrong after it",
                               &result, error);
    }
    return ST_OK;
}
