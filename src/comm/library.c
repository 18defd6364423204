#include "comm/library.h"

#include "base/file.h"
#include "base/memory.h"
#include "comm/transport.h"

#include <dlfcn.h>
#include <net/if.h>
#include <unistd.h>

static char *module_path(void)
{
    const char *named = getenv("TRAINMARK_MPI_MODULE");
    if (named)
        return real_name(named);
    char *program = real_name("/proc/self/exe"), *folder = folder_of(program);
    char *path = xformat("%s/trainmark-mpi.so", folder);
    if (access(path, F_OK) != 0) {
        free(path);
        path = xformat("%s/../lib/trainmark/trainmark-mpi.so", folder);
    }
    free(folder);
    free(program);
    return path;
}

static enum status open_module(const char *path, const struct mpi_module **mpi, struct error *error)
{
    if (access(path, F_OK) != 0)
        return FAIL(
            error, ST_UNSUPPORTED,
            "several ranks need the MPI module, and %s is missing. With your MPI's mpicc on "
            "the PATH, run trainmark-build-mpi, or in a checkout scripts/build",
            path);
    /* UCX would take over SIGHUP and the signals of a crash as soon as it is loaded. */
    setenv("UCX_HANDLE_ERRORS", "none", false);
    setenv("UCX_DEBUG_SIGNO", "0", false);
    /* Older Open MPIs load plug-ins that expect the library's symbols to be global. */
    void *handle = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!handle || !(*mpi = dlsym(handle, MPI_MODULE_SYMBOL)))
        return FAIL(error, ST_UNSUPPORTED, "the MPI module cannot be loaded: %s", dlerror());
    if ((*mpi)->version != MPI_MODULE_VERSION)
        return FAIL(error, ST_UNSUPPORTED,
                    "%s belongs to another version of trainmark. Build it again", path);
    return ST_OK;
}

enum status mpi_load(const struct mpi_module **mpi, struct error *error)
{
    char *path = module_path();
    const enum status status = open_module(path, mpi, error);
    free(path);
    return status;
}

char *find_program(const char *name)
{
    if (strchr(name, '/'))
        return access(name, X_OK) == 0 ? xstrdup(name) : NULL;
    const char *path = getenv("PATH");
    char *folders = xstrdup(path ? path : "/usr/bin:/bin"), *rest = folders, *found = NULL;
    for (const char *folder; !found && (folder = strsep(&rest, ":"));) {
        char *candidate = xformat("%s/%s", *folder ? folder : ".", name);
        found = find_program(candidate);
        free(candidate);
    }
    free(folders);
    return found;
}

enum status mpi_find_mpirun(const struct mpi_module *mpi, char **path, struct error *error)
{
    const char *named = getenv("TRAINMARK_MPIRUN");
    if (named)
        return (*path = find_program(named))
                   ? ST_OK
                   : FAIL(error, ST_UNSUPPORTED, "TRAINMARK_MPIRUN: %s is not a program", named);
    /* A site's MPI has its own prefix. Debian's two share one, and plain mpirun may be either's. */
    char *folder = folder_of(mpi->library_path()), *beside = xformat("%s/../bin/mpirun", folder);
    const char *const names[] = {beside, mpi->is_open_mpi ? "mpirun.openmpi" : "mpirun.mpich",
                                 "mpirun", "mpiexec"};
    *path = NULL;
    for (size_t i = 0; i < COUNT_OF(names) && !*path; i++)
        *path = find_program(names[i]);
    free(beside);
    free(folder);
    return *path ? ST_OK
                 : FAIL(error, ST_UNSUPPORTED,
                        "mpirun was not found. Put it on the PATH, or name it in TRAINMARK_MPIRUN");
}

enum status network_check_name(const char *network, struct error *error)
{
    if (!network || strcmp(network, "ib") == 0 || strcmp(network, "tcp") == 0 ||
        (starts_with(network, "tcp:") && network[strlen("tcp:")]))
        return ST_OK;
    return FAIL(error, ST_INVALID, "--network: '%s' is not ib, tcp or tcp:INTERFACE", network);
}

/* NCCL takes a name for a prefix unless it starts with "=". */
static void select_tcp_for_gpus(const char *interface, bool is_one_host)
{
    setenv("NCCL_NET", "Socket", true);
    setenv("NCCL_IB_DISABLE", "1", true);
    setenv("NCCL_MNNVL_ENABLE", "0", true);
    if (interface || is_one_host)
        setenv("NCCL_SOCKET_IFNAME", format_phrase("=%s", interface ? interface : "lo").text, true);
    if (!is_one_host)
        return;
    setenv("NCCL_P2P_DISABLE", "1", true);
    setenv("NCCL_SHM_DISABLE", "1", true);
    setenv("NCCL_NVLS_ENABLE", "0", true);
}

/* Each library reads its own variables, so all are set. */
static enum status select_tcp(const char *interface, bool is_one_host, struct error *error)
{
    if (interface && !if_nametoindex(interface))
        return FAIL(error, ST_UNSUPPORTED, "--network: this host has no interface '%s'", interface);
    select_tcp_for_gpus(interface, is_one_host);
    setenv("OMPI_MCA_pml", "ob1", true);
    setenv("OMPI_MCA_btl", is_one_host ? "self,tcp" : "self,vader,tcp", true);
    setenv("UCX_TLS", is_one_host ? "self,tcp" : "self,sm,tcp", true);
    setenv("FI_PROVIDER", "tcp", true);
    if (is_one_host)
        setenv("MPIR_CVAR_NOLOCAL", "1", true);
    if (!interface && !is_one_host)
        return ST_OK;
    unsetenv("OMPI_MCA_btl_tcp_if_exclude");
    static const char *const names[] = {"OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES",
                                        "FI_TCP_IFACE"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        setenv(names[i], interface ? interface : "lo", true);
    return ST_OK;
}

enum status network_select(const char *network, bool is_one_host, struct error *error)
{
    if (network && starts_with(network, "tcp"))
        return select_tcp(strchr(network, ':') ? strchr(network, ':') + 1 : NULL, is_one_host,
                          error);
    if (network && !infiniband_is_up(""))
        return FAIL(error, ST_UNSUPPORTED, "--network ib: this host has no active InfiniBand port");
    if (is_one_host)
        setenv("NCCL_SOCKET_IFNAME", "=lo", false);
    if (network) {
        setenv("NCCL_NET", "IB", true);
        setenv("NCCL_IB_DISABLE", "0", true);
        setenv("OMPI_MCA_btl", "^tcp", true);
        setenv("UCX_TLS", "^tcp", true);
    } else if (is_one_host && !getenv("OMPI_MCA_pml") && !getenv("OMPI_MCA_btl")) {
        /* Looking for fabrics takes time, and on one host finds nothing better. */
        setenv("OMPI_MCA_pml", "ob1", true);
        setenv("OMPI_MCA_btl", "self,vader", true);
    }
    return ST_OK;
}
