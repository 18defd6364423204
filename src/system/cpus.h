#pragma once

struct cpus {
    char model[128];
    int present;      /* logical CPUs of the machine */
    int usable;       /* logical CPUs that this process may run on */
    int usable_cores; /* the physical cores that those belong to */
    double quota;     /* in CPUs; infinite without one */
    int threads;      /* the default: one for each usable core, within the quota */
};

void cpus_detect(struct cpus *);

/* With OMP_PROC_BIND or OMP_PLACES set, OpenMP pins the main thread before main() starts, and a
 * child or a new thread would inherit that one core. This undoes it. */
void cpus_unpin_this_thread(void);
