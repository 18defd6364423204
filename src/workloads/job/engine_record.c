#include "workloads/job/engine_record.h"

static const double PLAIN_SHARE_WARNING = 0.05;

void record_memory(json_t *record, const struct engine *engine)
{
    const struct memory_use use = engine_memory(engine);
    record_count(record, "planned_memory", (double)use.total, "B");
    for (int role = 0; role < ROLES; role++)
        record_count(record, format_phrase("memory_%s", role_names[role]).text,
                     (double)use.by_role[role], "B");
}

static json_t *describe_rejections(json_t *record, const struct choice *choice)
{
    json_t *list = json_array();
    for (int i = 0; i < choice->rejection_count; i++) {
        const struct rejection *rejection = &choice->rejections[i];
        const char *mismatch = rejection->mismatch.text;
        json_t *entry = json_pack("{s:s, s:s, s:f}", "kernel", rejection->name, "reason",
                                  rejection->was_refused ? "refused"
                                  : *mismatch            ? "wrong"
                                                         : "slower",
                                  "seconds", rejection->seconds);
        json_array_append_new(list, entry);
        if (!*mismatch)
            continue;
        record_set(entry, "detail", json_text(mismatch));
        if (rejection->was_refused)
            continue;
        record_warn(record,
                    "The %s kernel for %s (%s) was wrong in the same way twice (%s), and "
                    "was passed over.",
                    rejection->name, call_name(choice->op, &choice->call).text,
                    call_shapes(&choice->call).text, mismatch);
    }
    return list;
}

/* `plan` may be NULL. */
static double uses_in(const struct job *job, const struct plan *plan, const struct choice *choice)
{
    double uses = 0;
    for (int i = 0; plan && i < plan->graph.node_count; i++)
        if (plan->steps[i].choice == choice)
            uses += job_runs_in_step(job, plan, plan->graph.nodes[i]);
    return uses;
}

void record_kernels(json_t *record, const struct job *job, const struct engine *engine)
{
    const struct choices *choices = &engine->choices;
    const struct plan *timed = job_timed_plan(job, engine, job_bucket_count(job) - 1),
                      *side = job_side_plan(job, engine).plan;
    json_t *kernels = json_array();
    double seconds = 0, plain_seconds = 0;
    for (int i = 0; i < choices->count; i++) {
        const struct choice *choice = choices->all[i];
        const double uses = uses_in(job, timed, choice) + uses_in(job, side, choice);
        seconds += uses * choice->seconds;
        plain_seconds += choice_is_plain(choice) ? uses * choice->seconds : 0;
        json_t *entry =
            json_pack("{s:s, s:s, s:s, s:I, s:f}", "op", call_name(choice->op, &choice->call).text,
                      "shapes", call_shapes(&choice->call).text, "kernel", choice->kernel.name,
                      "uses", (json_int_t)uses, "seconds", choice->seconds);
        if (choice->rejection_count)
            record_set(entry, "rejected", describe_rejections(record, choice));
        json_array_append_new(kernels, entry);
    }
    record_set(record, "kernels", kernels);
    double wrong = 0;
    FOR_EACH (kernel, kernels)
        FOR_EACH (rejection, json_at(kernel, "rejected"))
            wrong += strcmp(text_at(rejection, "reason"), "wrong") == 0;
    record_count(record, "kernels_wrong", wrong, "1");

    const double share = plain_seconds / seconds;
    record_metric(record, "plain_share", share, "1");
    if (share > PLAIN_SHARE_WARNING)
        record_warn(record,
                    "Plain kernels take %.0f%% of a step, so this is not the speed that the "
                    "machine is capable of.",
                    100 * share);
}
