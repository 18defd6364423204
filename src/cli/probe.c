#include "probes/probe.h"
#include "cli/commands.h"
#include "cli/runner.h"

static enum exit_code probe(const struct session *session)
{
    return run_sweep(session, &probe_workload,
                     "probe needs a part of the machine: compute, memory, bus, storage or network");
}

const struct command probe_command = {
    .name = "probe",
    .arguments = "PART [PATH]",
    .summary = "Measure the ceiling of one part: compute, memory, bus, storage or network",
    .examples = "  trainmark probe compute\n"
                "  trainmark probe compute --soak 600\n"
                "  trainmark probe memory --threads 1,2\n"
                "  trainmark probe compute --device cuda --precision fp32,tf32,bf16\n"
                "  trainmark probe bus\n"
                "  trainmark probe storage /scratch\n"
                "  trainmark probe network --hosts node1,node2,node3 --pairs\n",
    .options =
        (const struct option_def *const[]){probe_options, runner_options, output_options, NULL},
    .run = probe,
};
