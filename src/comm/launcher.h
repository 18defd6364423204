/* The command and environment that start ranks through mpirun or srun. No shell sees either. */
#pragma once

#include "base/words.h"
#include "comm/placement.h"

/* The launcher and its flags, up to and including this program's path. */
enum status launcher_command(const struct placement *, struct words *command, struct error *);
/* Ours, without what would make the launcher or the ranks misplace themselves. */
struct words launcher_environment(const struct placement *);
