/* What limits a watched job, and what to do about it. docs/watch.md gives the rules. */
#include "watch/watch.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>

static const double STRAGGLER_FACTOR = 1.2, STRAGGLER_WAIT_SHARE = 0.1;
static const double BUSY = 0.7, BLOCKED = 0.5, NETWORK_RATE = 10e6;

struct judgement {
    const char *verdict;
    struct phrase finding, advice;
};

static double percent(const json_t *record, const char *metric)
{
    return 100 * record_value(record, metric);
}

/* A series' mean from the first step to the last, so that a long start does not sway the verdict.
 * With too few steps, it is the whole job's. */
static double at_work(const json_t *record, const char *name)
{
    const json_t *series = json_at(record, "series"), *seconds = json_at(series, "seconds");
    double sum = 0, start = NAN, before = 0, mean = record_value(record, name);
    if (!json_at(series, name))
        return mean;
    FOR_EACH (rate, json_at(series, "step_rate")) {
        const double now = json_number_value(json_array_get(seconds, rate_index)),
                     value = json_number_value(json_array_get(json_at(series, name), rate_index));
        sum += isnan(start) ? 0 : value * (now - before);
        before = now;
        if (json_number_value(rate) > 0 && isnan(start))
            start = now;
        else if (json_number_value(rate) > 0)
            mean = sum / (now - start);
    }
    return mean;
}

static double share_of_cores(const json_t *record)
{
    return fmin(at_work(record, "cpu_cores") / record_value(record, "usable_cores"), 1);
}

static struct judgement of_storage(const json_t *record)
{
    return (struct judgement){
        "storage",
        format_phrase("The job waits for storage %.0f%% of the time, and reads %s/s.",
                      100 * at_work(record, "blocked_share"),
                      format_bytes(at_work(record, "read_rate")).text),
        {"Move the data to a local disk, or pack small files into shards ('trainmark data pack'). "
         "'trainmark probe storage' shows what the storage can give."}};
}

static struct judgement of_loader(const json_t *record, const json_t *rank)
{
    const double workers = number_at(rank, "workers");
    if (at_work(record, "blocked_share") >= BLOCKED)
        return of_storage(record);
    struct judgement result = {"input",
                               format_phrase("Waiting for the loader takes %.0f%% of a step.",
                                             percent(record, "loader_share"))};
    if (share_of_cores(record) >= BUSY)
        result.advice = (struct phrase){
            "The cores are busy, so more loader workers will gain little. Give the job more cores, "
            "or make each sample cheaper, as by storing the images smaller."};
    else
        result.advice = format_phrase(
            "Give the DataLoader more workers: it has %.0f, and the job uses %.0f%% of the cores. "
            "Try num_workers=%.0f, with persistent_workers=True.",
            fmax(workers, 0), 100 * share_of_cores(record), fmax(2 * workers, 2));
    return result;
}

static double own_seconds(const json_t *rank)
{
    return number_at(rank, "step_seconds") - number_at(rank, "phases.communication");
}

/* The slowest rank, against the median one. No verdict unless the others wait for it. */
static struct judgement of_straggler(const json_t *ranks)
{
    json_t *rows = json_deep_copy(ranks);
    FOR_EACH (row, rows)
        record_set(row, "own", json_number(own_seconds(row)));
    json_t *sorted = json_sorted_values(rows, "own");
    const json_t *slow = json_array_get(sorted, 0),
                 *usual = json_array_get(sorted, json_array_size(sorted) / 2);
    const char *phase = NULL;
    double most = 0;
    for (int i = 0; i < STEP_PHASES; i++) {
        const double more = number_at(json_at(slow, "phases"), step_phases[i]) -
                            number_at(json_at(usual, "phases"), step_phases[i]);
        phase = more > most ? step_phases[i] : phase;
        most = fmax(most, more);
    }
    const double waits =
        number_at(usual, "phases.communication") / number_at(usual, "step_seconds");
    struct judgement result = {0};
    if (phase && own_seconds(slow) >= STRAGGLER_FACTOR * own_seconds(usual) &&
        waits >= STRAGGLER_WAIT_SHARE)
        result = (struct judgement){
            "straggler",
            format_phrase(
                "Rank %.0f works for %s in a step where the others take %s, and they wait "
                "for it.",
                number_at(slow, "rank"), format_seconds(own_seconds(slow)).text,
                format_seconds(own_seconds(usual)).text),
            format_phrase("Most of the difference is in its %s phase. Look for work that only it "
                          "does, such as logging, for larger samples, and at its cores or GPU.",
                          phase)};
    json_decref(sorted);
    json_decref(rows);
    return result;
}

static struct judgement of_computing(const json_t *record, bool is_on_gpu)
{
    const double share = percent(record, "forward_share") + percent(record, "backward_share") +
                         percent(record, "optimizer_share");
    if (is_on_gpu && at_work(record, "gpu_busy") < BUSY)
        return (struct judgement){
            "host",
            format_phrase("The GPU is busy only %.0f%% of the time, since kernels are launched "
                          "more slowly than they run.",
                          100 * at_work(record, "gpu_busy")),
            {"Try a larger batch or torch.compile, and call .item() and .cpu() less often."}};
    return (struct judgement){
        "compute",
        format_phrase("The model and its optimiser take %.0f%% of a step.", share),
        {"Only faster arithmetic will gain much: try bf16 autocast, channels_last, a fused "
         "optimiser or torch.compile."}};
}

static struct judgement of_steps(const json_t *record, const json_t *ranks)
{
    static const char *const suspects[] = {"loader_share", "copy_share", "communication_share",
                                           "host_share"};
    enum { LOADER, COPY, COMMUNICATION, HOST };
    const json_t *first = json_array_get(ranks, 0);
    const bool is_on_gpu = json_is_true(json_at(first, "on_gpu"));
    const struct judgement straggling = of_straggler(ranks);
    size_t worst = 0;
    for (size_t i = 1; i < COUNT_OF(suspects); i++)
        worst =
            record_value(record, suspects[i]) > record_value(record, suspects[worst]) ? i : worst;
    const double share = percent(record, suspects[worst]);
    if (straggling.verdict)
        return straggling;
    if (share < 100 * LIMITING_SHARE)
        return of_computing(record, is_on_gpu);
    if (worst == LOADER)
        return of_loader(record, first);
    if (worst == COPY)
        return (struct judgement){
            is_on_gpu ? "bus" : "host", format_phrase("Copying takes %.0f%% of a step.", share),
            format_phrase("%s", !is_on_gpu ? "Have the loader give the type and layout that the "
                                             "model takes."
                                : json_is_true(json_at(first, "pins"))
                                    ? "Send bytes and not floats, on a stream of their own."
                                    : "Give the DataLoader pin_memory=True, and copy with "
                                      "non_blocking=True.")};
    if (worst == COMMUNICATION)
        return (struct judgement){
            "network",
            format_phrase("Waiting for communication takes %.0f%% of a step.", share),
            {"Try a larger batch, accumulation under no_sync(), or gradients in 16 bits. "
             "'trainmark probe network' shows what the links can give."}};
    if (at_work(record, "blocked_share") >= BLOCKED)
        return of_storage(record);
    return (struct judgement){
        "host",
        format_phrase("Python outside the loader, model and optimiser takes %.0f%% of a step.",
                      share),
        {"Log, test and save less often, and move the preparing of batches into the DataLoader. A "
         "profiler such as py-spy shows the lines."}};
}

static struct judgement of_resources(const json_t *record)
{
    const bool has_gpu = record_value(record, "gpus") > 0;
    const double cores = record_value(record, "cpu_cores"),
                 traffic = record_value(record, "receive_rate") + record_value(record, "send_rate");
    if (at_work(record, "gpu_busy") >= BUSY)
        return (struct judgement){
            "compute",
            format_phrase("The GPU is busy %.0f%% of the time.", 100 * at_work(record, "gpu_busy")),
            {"Only faster kernels, a lower precision or more GPUs will gain much."}};
    if (at_work(record, "blocked_share") >= BLOCKED)
        return of_storage(record);
    if (!has_gpu && cores >= BUSY)
        return (struct judgement){
            "compute", format_phrase("The job keeps %.1f cores busy.", cores),
            format_phrase("%s", share_of_cores(record) < BUSY
                                    ? "Other cores are idle, so more threads or processes may help."
                                    : "Only faster code, or more cores, will gain much.")};
    if (cores < BUSY && traffic >= NETWORK_RATE)
        return (struct judgement){
            "network",
            format_phrase("The job mostly waits, while the host's network carries %s/s.",
                          format_bytes(traffic).text),
            {"If that traffic is the job's, 'trainmark probe network' shows what the links can "
             "give."}};
    if (has_gpu)
        return (struct judgement){
            "host",
            format_phrase("The GPU is busy only %.0f%% of the time.",
                          100 * at_work(record, "gpu_busy")),
            {"Prepare its input in more processes, or give it larger batches."}};
    return (struct judgement){
        "host",
        format_phrase("The job mostly waits, and keeps only %.2f cores busy.", cores),
        {"Look for sleeps, locks and requests to other machines."}};
}

void judge_job(json_t *record)
{
    const json_t *ranks = json_at(record, "steps_by_rank");
    const struct judgement result = ranks ? of_steps(record, ranks) : of_resources(record);
    record_set(record, "verdict", json_string(result.verdict));
    record_set(record, "finding", json_string(result.finding.text));
    record_set(record, "advice", json_string(result.advice.text));
}
