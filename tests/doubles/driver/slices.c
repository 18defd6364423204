/* The state of MIG, and the daemon of MPS, which all processes share through files. */
#include "driver/driver.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

static const char *state_path(void)
{
    return getenv("GPU_DOUBLE_MIG_STATE");
}

static bool read_numbers(FILE *file, int *const *numbers, int count)
{
    char line[128], *at = fgets(line, sizeof line, file);
    for (int i = 0; at && i < count; i++)
        *numbers[i] = (int)strtol(at, &at, 10);
    return at;
}

bool double_mig_read(struct double_mig *mig)
{
    FILE *file = state_path() ? fopen(state_path(), "re") : NULL;
    *mig = (struct double_mig){0};
    if (!file)
        return false;
    read_numbers(file, (int *const[]){&mig->mode, &mig->pending}, 2);
    for (struct double_instance next;
         mig->count < DOUBLE_MAX_INSTANCES &&
         read_numbers(file, (int *const[]){&next.slice, &next.part, &next.profile, &next.start},
                      4);)
        mig->instances[mig->count++] = next;
    fclose(file);
    return true;
}

void double_mig_write(const struct double_mig *mig)
{
    char next[PATH_MAX];
    snprintf(next, sizeof next, "%s.next", state_path());
    FILE *file = fopen(next, "we");
    if (!file)
        abort();
    fprintf(file, "%d %d\n", mig->mode, mig->pending);
    for (const struct double_instance *it = mig->instances; it < mig->instances + mig->count; it++)
        fprintf(file, "%d %d %d %d\n", it->slice, it->part, it->profile, it->start);
    fclose(file);
    rename(next, state_path());
}

struct double_gpu double_mig_device(const struct double_instance *instance)
{
    struct double_gpu gpu = double_machine()->gpus[0];
    gpu.uuid.bytes[14] = (char)instance->slice;
    gpu.uuid.bytes[15] = (char)instance->part;
    snprintf(gpu.uuid_text, sizeof gpu.uuid_text, "MIG%.33s%02x%02x",
             double_machine()->gpus[0].uuid_text + 3, (uint8_t)instance->slice,
             (uint8_t)instance->part);
    return gpu;
}

static int open_hold(int slice)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.held.%d", state_path(), slice);
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

bool double_mig_is_held(int slice)
{
    const int hold = open_hold(slice);
    const bool is_held = flock(hold, LOCK_EX | LOCK_NB) != 0;
    close(hold);
    return is_held;
}

bool slice_take(const char *visible, struct double_gpu *device)
{
    struct double_mig mig;
    double_mig_read(&mig);
    const bool is_named =
        visible && strncmp(visible, "MIG-", 4) == 0 && !double_fault("other-slice", 0);
    for (const struct double_instance *it = mig.instances; it < mig.instances + mig.count; it++) {
        *device = double_mig_device(it);
        if (it->part >= 0 &&
            (!is_named || strncmp(visible, device->uuid_text, strcspn(visible, ",")) == 0))
            return flock(open_hold(it->slice), LOCK_SH) == 0;
    }
    return false;
}

bool mps_join(void)
{
    char path[PATH_MAX];
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    snprintf(path, sizeof path, "%s/control", folder ? folder : "");
    if (!folder || access(path, F_OK) != 0 || double_fault("mps-unreachable", -1))
        return double_fault("mps-everywhere", -1);
    snprintf(path, sizeof path, "%s/client-%d", folder, (int)getpid());
    return close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) == 0;
}
