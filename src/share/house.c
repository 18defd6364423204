#include "share/house.h"

#include "backend/cuda/cuda_backend.h"
#include "base/statistics.h"
#include "bench/supervisor.h"
#include "bench/worker.h"
#include "share/channel.h"
#include "share/mps.h"
#include "system/cpus.h"
#include "system/topology.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* In the arrangement. NULL on a CPU. */
static const json_t *house_seat(const struct house *house, int resident)
{
    return json_array_get(json_at(house->arrangement, "seats"), (size_t)resident);
}

/* Gives a resident its CPUs, and the number of threads that suits them. */
static int64_t seat_on_cpus(struct house *house, int number, const struct cpus *cpus)
{
    struct resident *resident = &house->residents[number];
    const bool is_apart = house->mode == MODE_CORES;
    int portions[MOST_TENANTS] = {0}, first = 0;
    tenants_portions(house->tenants, portions);
    const int all = is_apart ? apportion(portions, house->tenants->count, cpus->usable_cores) : 1,
              own = is_apart ? portions[number] : 1;
    for (int i = 0; i < number && is_apart; i++)
        first += portions[i];
    struct topology topology;
    topology_init(&topology);
    hwloc_bitmap_t usable = hwloc_bitmap_dup(topology.usable);
    resident->cpus = hwloc_bitmap_alloc();
    for (int share = first; share < first + own; share++) {
        hwloc_bitmap_copy(topology.usable, usable);
        topology_keep_share(&topology, share, all);
        hwloc_bitmap_or(resident->cpus, resident->cpus, topology.usable);
    }
    hwloc_bitmap_free(usable);
    topology_release(&topology);
    struct phrase list;
    const int cores = cpus->usable_cores / all * own;
    hwloc_bitmap_list_snprintf(list.text, sizeof list.text, resident->cpus);
    record_set(resident->entry, "seat", json_pack("{s:s, s:i}", "cpus", list.text, "cores", cores));
    return (int64_t)fmax(fmin(cores, floor(cpus->quota * own / all)), 1);
}

static bool has_portions(const struct tenants *tenants)
{
    for (int i = 0; i < tenants->count; i++)
        if (tenants->all[i].config.portion != UNSET)
            return true;
    return false;
}

static void seat_on_gpu(struct house *house, int number)
{
    const struct resident *resident = &house->residents[number];
    json_t *seat = json_deep_copy(house_seat(house, number));
    if (house->mode == MODE_MPS && has_portions(house->tenants))
        record_set(seat, "thread_percentage",
                   json_integer(MAX(100 * tenant_portion(resident->tenant) /
                                        tenants_total_portions(house->tenants),
                                    1)));
    record_set(resident->entry, "seat", seat);
}

static void take_seat(const struct house *house, const struct resident *resident)
{
    const json_t *percentage = json_at(resident->entry, "seat.thread_percentage");
    if (!house->is_on_gpu) {
        struct topology topology;
        topology_init(&topology);
        hwloc_set_cpubind(topology.machine, resident->cpus, HWLOC_CPUBIND_THREAD);
        topology_release(&topology);
        return;
    }
    setenv("CUDA_VISIBLE_DEVICES", text_at(resident->entry, "seat.uuid"), 1);
    mps_choose_daemon(json_string_value(json_at(house->arrangement, "mps_folder")));
    if (percentage)
        setenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
               format_phrase("%.0f", json_number_value(percentage)).text, 1);
}

/* The driver keeps green contexts apart only within one process. */
static void host_threads(const struct house *house, struct lease *leases)
{
    const struct gpu_part *parts[MOST_TENANTS] = {0};
    int portions[MOST_TENANTS], started = 0;
    pthread_t threads[MOST_TENANTS];
    struct error error;
    tenants_portions(house->tenants, portions);
    enum status status = cuda_split(portions, house->tenants->count, parts, &error);
    while (status == ST_OK && started < house->tenants->count) {
        leases[started].part = parts[started];
        if (pthread_create(&threads[started], NULL, tenant_work, &leases[started]) == 0)
            started++;
        else
            status = FAIL(&error, ST_IO, "cannot start a thread");
    }
    for (json_t *order; status != ST_OK && (order = channel_receive(leases[started].channel));
         json_decref(order))
        channel_reply(leases[started].channel, json_object(), status, &error);
    while (started-- > 0)
        pthread_join(threads[started], NULL);
}

static _Noreturn void move_in(const struct house *house, int number, struct lease *leases,
                              pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(1);
    /* Whoever waits for one of these to close must not wait for this process. */
    close(WORKER_CHANNEL);
    close(house->caretaker.channel);
    for (int i = 0; i < house->count; i++) {
        close(house->residents[i].channel);
        if (i > number && house->mode != MODE_GREEN)
            close(leases[i].channel);
    }
    take_seat(house, &house->residents[number]);
    if (house->mode == MODE_GREEN)
        host_threads(house, leases);
    else
        tenant_work(&leases[number]);
    _exit(0);
}

static enum status check_room(const struct house *house, const struct cpus *cpus, json_t *record,
                              struct error *error)
{
    if (has_portions(house->tenants) && (house->mode == MODE_MIG || house->mode == MODE_TIMESLICE))
        record_warn(record,
                    "The tenants' portions were not used: they are for cores, mps and green.");
    if (json_is_true(json_at(house_seat(house, 0), "is_shared")) &&
        json_array_size(json_at(house->arrangement, "layout.slices")) > 1)
        record_warn(record,
                    "All tenants share one %s, and the other slices are idle. With --mode mig they "
                    "get more of the card.",
                    text_at(house_seat(house, 0), "slice"));
    if (house->is_on_gpu && house->tenants->count > cpus->usable)
        record_warn(
            record,
            "%d tenants share %d usable CPUs, so they may wait for those and not for the GPU.",
            house->tenants->count, cpus->usable);
    return house->mode == MODE_CORES && house->tenants->count > cpus->usable_cores
               ? FAIL(error, ST_UNSUPPORTED,
                      "the tenants need %d cores, and %d are usable. With --mode timeslice they "
                      "share them",
                      house->tenants->count, cpus->usable_cores)
               : ST_OK;
}

static enum status write_leases(struct house *house, struct lease *leases, json_t *record,
                                struct error *error)
{
    struct cpus cpus;
    cpus_detect(&cpus);
    TRY(check_room(house, &cpus, record, error));
    for (int i = 0; i < house->tenants->count; i++) {
        struct resident *resident = &house->residents[i];
        int ends[2];
        TRY(channel_open(ends, error));
        *resident =
            (struct resident){&house->tenants->all[i], .channel = ends[0],
                              .entry = json_array_get(json_at(record, "tenants"), (size_t)i)};
        leases[i] = (struct lease){resident->tenant->config, i, .channel = ends[1]};
        house->count++;
        struct device_config *device = &leases[i].config.job.device;
        device->name = house->is_on_gpu                    ? "cuda"
                       : strcmp(device->name, "auto") == 0 ? "cpu"
                                                           : device->name;
        if (house->is_on_gpu) {
            seat_on_gpu(house, i);
            continue;
        }
        const int64_t threads = seat_on_cpus(house, i, &cpus);
        device->threads = device->threads == UNSET ? threads : device->threads;
    }
    return ST_OK;
}

enum status house_fill(struct house *house, json_t *record, struct error *error)
{
    struct lease leases[MOST_TENANTS] = {0};
    const pid_t parent = getpid();
    enum status status = write_leases(house, leases, record, error);
    for (int i = 0; i < house->count; i++) {
        const pid_t child = status != ST_OK                  ? 0
                            : house->mode == MODE_GREEN && i ? house->residents[0].process
                                                             : fork();
        if (child == 0 && status == ST_OK)
            move_in(house, i, leases, parent);
        if (child < 0)
            status = FAIL(error, ST_IO, "cannot start a tenant: %s", strerror(errno));
        house->residents[i].process = MAX(child, 0);
        close(leases[i].channel);
    }
    return status;
}

/* Gives its wait status. */
static int reap(struct house *house, pid_t process)
{
    int wait_status = 0;
    waitpid(process, &wait_status, 0);
    for (int i = 0; i < house->count; i++)
        if (house->residents[i].process == process)
            house->residents[i].process = 0;
    return wait_status;
}

void house_empty(struct house *house, bool is_orderly)
{
    for (struct resident *resident = house->residents; resident < house->residents + house->count;
         resident++) {
        if (resident->process && !is_orderly)
            kill(resident->process, SIGKILL);
        close(resident->channel);
        hwloc_bitmap_free(resident->cpus);
        json_decref(resident->reply);
    }
    for (int i = 0; i < house->count; i++)
        if (house->residents[i].process)
            reap(house, house->residents[i].process);
}

void house_order(struct house *house, int first, int count, json_t *order)
{
    for (struct resident *resident = house->residents + first; count-- > 0; resident++) {
        channel_send(resident->channel, json_incref(order));
        resident->is_awaited = true;
    }
    json_decref(order);
}

static enum status hear(struct house *house, struct resident *resident, const char *phase,
                        struct error *error)
{
    json_decref(resident->reply);
    resident->reply = channel_receive(resident->channel);
    resident->is_awaited = false;
    if (resident->reply && reply_status(resident->reply, error) == ST_OK)
        return ST_OK;
    /* A process that has ended keeps its status. */
    if (!resident->reply && kill(resident->process, SIGKILL) == 0)
        explain_death(house->mode == MODE_GREEN ? "the process of all tenants" : "it",
                      reap(house, resident->process), phase, error);
    record_fail(resident->entry, error);
    return error_prefix(error, "tenant %s", resident->tenant->name.text);
}

enum status house_listen(struct house *house, double seconds, const char *phase, bool *is_done,
                         struct error *error)
{
    struct pollfd requests[MOST_TENANTS];
    for (int i = 0; i < house->count; i++)
        requests[i] = (struct pollfd){house->residents[i].channel, POLLIN};
    poll(requests, (nfds_t)house->count, isinf(seconds) ? -1 : (int)(1e3 * seconds));
    *is_done = true;
    for (int i = 0; i < house->count; i++) {
        if (requests[i].revents)
            TRY(hear(house, &house->residents[i], phase, error));
        *is_done &= !house->residents[i].is_awaited;
    }
    return ST_OK;
}

enum status house_ask(struct house *house, int first, int count, enum order order,
                      const char *phase, struct error *error)
{
    house_order(house, first, count, json_pack("{s:i}", "do", (int)order));
    for (bool is_done = false; !is_done;)
        TRY(house_listen(house, INFINITY, phase, &is_done, error));
    return ST_OK;
}
