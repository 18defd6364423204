/*
 * All that trainmark needs of MPI. MPI libraries share no binary interface, so this sits in a
 * module of its own, which a site builds against its library:
 *
 *   mpicc -shared -fPIC -Isrc -o trainmark-mpi.so src/comm/mpi/module.c
 */
#pragma once

#include <stdbool.h>

#define MPI_MODULE_SYMBOL "trainmark_mpi_module"
enum { MPI_MODULE_VERSION = 1, MPI_MODULE_ANY_RANK = -1 };

/* Holds an MPI_Request, which is a pointer or an int. */
struct request {
    void *handle;
};

/* Those that return bool give false on an error. Any thread may call them, but one at a time. */
struct mpi_module {
    int version;
    bool is_open_mpi; /* else it is taken for MPICH or one of its descendants */

    /* These two need no start. */
    const char *(*name)(void);
    const char *(*library_path)(void);

    bool (*start)(int *rank, int *size);
    void (*finish)(void);
    void (*abort_all)(int exit_code);

    bool (*send)(const void *, int bytes, int to, int tag, struct request *);
    bool (*receive)(void *, int bytes, int from, int tag, struct request *);
    bool (*test)(struct request *, bool *is_done);
};
