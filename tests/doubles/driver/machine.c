/* The pretend machine, and its faults, as the environment describes them. */
#include "doubles.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct double_machine machine;
static _Thread_local char latest_violation[512];

void *double_allocate(size_t bytes)
{
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (!memory)
        abort();
    return memory;
}

long double_setting(const char *name, long otherwise)
{
    char variable[64], *end;
    snprintf(variable, sizeof variable, "GPU_DOUBLE_%s", name);
    const char *text = getenv(variable);
    if (!text || !*text)
        return otherwise;
    const long value = strtol(text, &end, 10);
    return *end ? VIOLATION(otherwise, "%s is not a number", variable) : value;
}

long double_fault(const char *name, int gpu)
{
    const char *item = getenv("GPU_DOUBLE_FAULTS");
    if (!item || (gpu >= 0 && double_setting("FAULTY_GPU", gpu) != gpu))
        return 0;
    for (; *item; item += strcspn(item, ","), item += *item == ',') {
        const size_t length = strcspn(item, "=,");
        if (length == strlen(name) && strncmp(item, name, length) == 0)
            return item[length] == '=' ? strtol(item + length + 1, NULL, 10) : 1;
    }
    return 0;
}

void double_violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(latest_violation, sizeof latest_violation, format, arguments);
    va_end(arguments);
    fprintf(stderr, "test double: %s\n", latest_violation);
}

const char *double_take_violation(void)
{
    static _Thread_local char taken[sizeof latest_violation];
    memcpy(taken, latest_violation, sizeof taken);
    *latest_violation = 0;
    return taken;
}

static void describe_gpu(struct double_gpu *gpu, int index)
{
    *gpu = (struct double_gpu){"test double", .capability = (int)double_setting("CAPABILITY", 90),
                               .multiprocessors = (int)double_setting("MULTIPROCESSORS", 2),
                               .l2_bytes = (int)double_setting("L2_KIB", 256) << 10,
                               .memory = (size_t)double_setting("MEMORY_MIB", 4096) << 20};
    snprintf(gpu->bus_id, sizeof gpu->bus_id, "0000:%02x:00.0", (uint8_t)(0xe0 + index));
    char *text = stpcpy(gpu->uuid_text, "GPU-");
    for (int i = 0; i < LENGTH(gpu->uuid.bytes); i++) {
        const uint8_t byte = (uint8_t)(0xd0 + index + 37 * i);
        gpu->uuid.bytes[i] = (char)byte;
        text += snprintf(text, 4, i == 3 || i == 5 || i == 7 || i == 9 ? "%02x-" : "%02x", byte);
    }
}

static void describe_machine(void)
{
    const long count = double_setting("COUNT", 2);
    machine.count = count < DOUBLE_MAX_GPUS ? (int)count : DOUBLE_MAX_GPUS;
    machine.driver_version = (int)double_setting("DRIVER_VERSION", 13000);
    for (int i = 0; i < machine.count; i++)
        describe_gpu(&machine.gpus[i], i);
}

const struct double_machine *double_machine(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_machine);
    return &machine;
}
