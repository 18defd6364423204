/* Finding MPI at run time, and telling it and NCCL which network to use. */
#pragma once

#include "base/error.h"
#include "comm/mpi/module.h"

/* Opens the file that TRAINMARK_MPI_MODULE names, or else trainmark-mpi.so beside the program or in
 * ../lib/trainmark. It stays open. ST_UNSUPPORTED says what is missing. */
enum status mpi_load(const struct mpi_module **, struct error *);

/* The mpirun that belongs to the module's library, unless TRAINMARK_MPIRUN names one. */
enum status mpi_find_mpirun(const struct mpi_module *, char **path, struct error *);

/* The first program of that name on the PATH, to be freed, or NULL. */
char *find_program(const char *name);

/* `network` is --network, or NULL. */
enum status network_check_name(const char *network, struct error *);
/* Before MPI starts. On one host, "tcp" is used between all ranks; on several, only across hosts.
 */
enum status network_select(const char *network, bool is_one_host, struct error *);
