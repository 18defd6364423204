#include "cli/together.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/scratch.h"
#include "system/host_memory.h"
#include "workloads/ranks/gpu_ranks.h"

#include <unistd.h>

struct noted_progress {
    struct progress progress;
    struct team *team;
    struct progress *next;
};

static void note_and_pass_on(struct progress *progress, const char *phase, double fraction,
                             const char *note)
{
    const struct noted_progress *noted = (struct noted_progress *)progress;
    team_note_phase(noted->team, phase);
    if (noted->team->rank == 0)
        noted->next->report(noted->next, phase, fraction, note);
}

void clear_footprint(struct footprint footprint, pid_t owner)
{
    if (footprint.output)
        atomic_file_clean_up(footprint.output, owner);
    for (size_t i = 0; i < COUNT_OF(footprint.scratch); i++) {
        char *scratch = footprint.scratch[i] ? scratch_name(footprint.scratch[i], owner) : NULL;
        if (scratch)
            remove_tree(scratch);
        free(scratch);
    }
}

enum status run_together(struct team *team, const struct joint_case *joint, json_t *record,
                         struct progress *progress, struct error *error)
{
    struct noted_progress noted = {{note_and_pass_on}, team, progress};
    team_note_phase(team, "starting");
    team_begin_case(team, joint->ranks);
    enum status status =
        ranks_take_seats(team, joint->workload->wish(joint->config).device, record, error);
    host_memory_forget_peak();
    scratch_set_owner(team->members[team->seating.host_leader].process);
    if (status == ST_OK)
        status = joint->workload->run_together(joint->config, team, record, &noted.progress, error);
    status = team_agree(team, status, error);
    clear_footprint(joint->workload->footprint(joint->config), getpid());
    scratch_set_owner(0);
    team_end_case(team);
    return status;
}
