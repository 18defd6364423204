#include "probes/probe.h"
#include "cli/commands.h"
#include "cli/runner.h"

static enum status probe_all(struct runner *runner, struct error *error)
{
    if (!settings_get(&runner->session->settings, "probe"))
        return FAIL(error, ST_INVALID,
                    "probe needs a part of the machine: compute, memory or storage");
    return runner_run_sweep(runner, &probe_workload, error);
}

static enum exit_code probe(const struct session *session)
{
    return run_with_runner(session, probe_all);
}

const struct command probe_command = {
    .name = "probe",
    .arguments = "PART [PATH]",
    .summary = "Measure the ceiling of one part: compute, memory or storage",
    .examples = "  trainmark probe compute\n"
                "  trainmark probe compute --soak 600\n"
                "  trainmark probe memory --threads 1,2\n"
                "  trainmark probe storage /scratch\n",
    .options =
        (const struct option_def *const[]){probe_options, runner_options, output_options, NULL},
    .run = probe,
};
