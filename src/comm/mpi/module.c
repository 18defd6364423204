#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: for dladdr, where a site builds this file by itself */
#endif

#include "comm/mpi/module.h"

#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(struct request), "MPI's request must fit in ours");

static const char *name(void)
{
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';
    for (char *tab; (tab = strchr(text, '\t'));)
        *tab = ' ';
    return text;
}

static const char *library_path(void)
{
    Dl_info place;
    return dladdr((void *)PMPI_Init, &place) ? place.dli_fname : "";
}

/* When a peer dies, Open MPI 4 has mpirun print a notice, and waits for that. But mpirun is then
 * busy killing the job, so the call never returns, and the rank cannot say what happened. The
 * variable is set only now because notices from the start are worth having. */
static void silence_notices(void)
{
    bool *is_quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet");
    if (is_quiet)
        *is_quiet = true;
}

static bool start(int *rank, int *size)
{
    int provided;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS)
        return false;
    silence_notices();
    return provided >= MPI_THREAD_SERIALIZED &&
           MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN) == MPI_SUCCESS &&
           MPI_Comm_rank(MPI_COMM_WORLD, rank) == MPI_SUCCESS &&
           MPI_Comm_size(MPI_COMM_WORLD, size) == MPI_SUCCESS;
}

static void finish(void)
{
    MPI_Finalize();
}

static void abort_all(int exit_code)
{
    MPI_Abort(MPI_COMM_WORLD, exit_code);
}

static bool start_send(const void *data, int bytes, int to, int tag, struct request *request)
{
    return MPI_Isend(data, bytes, MPI_BYTE, to, tag, MPI_COMM_WORLD, (MPI_Request *)request) ==
           MPI_SUCCESS;
}

static bool start_receive(void *data, int bytes, int from, int tag, struct request *request)
{
    return MPI_Irecv(data, bytes, MPI_BYTE, from == MPI_MODULE_ANY_RANK ? MPI_ANY_SOURCE : from,
                     tag, MPI_COMM_WORLD, (MPI_Request *)request) == MPI_SUCCESS;
}

static bool test(struct request *request, bool *is_done)
{
    int flag = 0;
    const int outcome = MPI_Test((MPI_Request *)request, &flag, MPI_STATUS_IGNORE);
    *is_done = flag;
    return outcome == MPI_SUCCESS;
}

const struct mpi_module trainmark_mpi_module = {
    .version = MPI_MODULE_VERSION,
#ifdef OPEN_MPI
    .is_open_mpi = true,
#endif
    .name = name,
    .library_path = library_path,
    .start = start,
    .finish = finish,
    .abort_all = abort_all,
    .send = start_send,
    .receive = start_receive,
    .test = test,
};
