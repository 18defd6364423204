#include "comm/launcher.h"

#include "base/file.h"
#include "base/memory.h"
#include "comm/library.h"

#include <unistd.h>

static void add_each(struct words *words, const char *spaced)
{
    for (size_t length; (length = strcspn(spaced, " "));
         spaced += length + (spaced[length] != '\0'))
        words_add(words, "%.*s", (int)length, spaced);
}

/* One argument holds 128 KiB at most, which is some 10,000 hosts. */
static void add_host_list(struct words *command, const struct placement *placement)
{
    char *list;
    size_t size;
    FILE *stream = open_memstream(&list, &size);
    if (!stream)
        BUG("out of memory");
    for (int i = 0; i < placement->hosts.count; i++)
        fprintf(stream, "%s%s:%d", i ? "," : "", placement->hosts.all[i].name.text,
                placement->hosts.all[i].slots);
    fclose(stream);
    words_add(command, "%s", list);
    free(list);
}

static bool starts_with_any(const char *entry, const char *const *prefixes)
{
    while (*prefixes && !starts_with(entry, *prefixes))
        prefixes++;
    return *prefixes != NULL;
}

/* Ranks split the cores themselves, so no launcher may bind them. Nor should one end the job when a
 * rank dies, where it can be told not to: the others still have to say which it was. */
static void add_mpirun_flags(struct words *command, const struct placement *placement,
                             bool is_open_mpi)
{
    add_each(command, is_open_mpi
                          ? "--allow-run-as-root --oversubscribe --bind-to none --map-by slot"
                          : "-disable-auto-cleanup -bind-to none");
    /* MPICH passes on the whole environment, but Open MPI only its own variables. */
    static const char *const needed[] = {"LD_LIBRARY_PATH=",
                                         "TRAINMARK_NODE_STEP=",
                                         "TRAINMARK_MPI_MODULE=",
                                         "TRAINMARK_CUDA_PATH=",
                                         "NCCL_",
                                         NULL};
    for (char **entry = environ; is_open_mpi && *entry; entry++) {
        if (starts_with_any(*entry, needed)) {
            words_add(command, "-x");
            words_add(command, "%.*s", (int)strcspn(*entry, "="), *entry);
        }
    }
    if (placement->hosts.count) {
        words_add(command, is_open_mpi ? "--host" : "-hosts");
        add_host_list(command, placement);
    }
    words_add(command, "-n");
    words_add(command, "%d", placement->ranks);
}

static void add_srun_flags(struct words *command, const struct placement *placement,
                           bool is_open_mpi)
{
    add_each(command, "--cpu-bind=none --kill-on-bad-exit=0 --wait=0 --overcommit "
                      "--distribution=block --export=ALL");
    if (!getenv("SLURM_MPI_TYPE"))
        words_add(command, "--mpi=%s", is_open_mpi ? "pmix" : "pmi2");
    words_add(command, "--nodes=%d", placement->nodes);
    words_add(command, "--ntasks=%d", placement->ranks);
    words_add(command, "--ntasks-per-node=%d",
              placement->ranks_per_node ? placement->ranks_per_node
                                        : (int)divide_up(placement->ranks, placement->nodes));
}

enum status launcher_command(const struct placement *placement, struct words *command,
                             struct error *error)
{
    const struct mpi_module *mpi;
    char *launcher = NULL;
    TRY(mpi_load(&mpi, error));
    if (placement->starter == START_MPIRUN)
        TRY(mpi_find_mpirun(mpi, &launcher, error));
    else if (!(launcher = find_program("srun")))
        return FAIL(error, ST_UNSUPPORTED, "srun is not on the PATH");
    char *program = real_name("/proc/self/exe");
    words_add(command, "%s", launcher);
    (placement->starter == START_MPIRUN ? add_mpirun_flags : add_srun_flags)(command, placement,
                                                                             mpi->is_open_mpi);
    words_add(command, "%s", program);
    free(program);
    free(launcher);
    return ST_OK;
}

struct words launcher_environment(const struct placement *placement)
{
    static const char *const binding[] = {
        "OMP_PROC_BIND=", "OMP_PLACES=", "GOMP_CPU_AFFINITY=", "KMP_AFFINITY=", NULL};
    /* Inside a batch job, mpirun would spread over the job's nodes instead of staying here. */
    static const char *const schedulers[] = {"SLURM", "PBS_", "LSB_", "PMI_", "PMIX_", NULL};
    const bool stays_here = placement->starter == START_MPIRUN && placement->hosts.count == 0;
    struct words environment = {0};
    for (char **entry = environ; *entry; entry++)
        if (!starts_with_any(*entry, binding) &&
            !(stays_here && starts_with_any(*entry, schedulers)))
            words_add(&environment, "%s", *entry);
    if (stays_here && !getenv("OMPI_MCA_oob_tcp_if_include") &&
        !getenv("OMPI_MCA_oob_tcp_if_exclude"))
        words_add(&environment, "OMPI_MCA_oob_tcp_if_include=lo");
    return environment;
}
