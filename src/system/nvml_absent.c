/* Stands in for nvml.c in a build without NVIDIA's headers. No monitor is ever opened. */
#include "system/nvml.h"

#include <math.h>

static const char REASON[] = "this trainmark was built without NVML";

enum status monitor_open(const char *uuid, const char *bus_id, struct monitor **monitor,
                         struct error *error)
{
    (void)uuid, (void)bus_id;
    *monitor = NULL;
    return FAIL(error, ST_UNSUPPORTED, "%s", REASON);
}

void monitor_close(struct monitor *monitor)
{
    (void)monitor;
}

double monitor_read(struct monitor *monitor, enum gauge gauge)
{
    (void)monitor, (void)gauge;
    return NAN;
}

struct phrase monitor_obstacle(const struct monitor *monitor, enum gauge gauge)
{
    (void)monitor, (void)gauge;
    return format_phrase("%s", REASON);
}

void monitor_mark(struct monitor *monitor)
{
    (void)monitor;
}

bool monitor_is_lost(const struct monitor *monitor)
{
    (void)monitor;
    return false;
}

int monitor_count_nvlinks(struct monitor *monitor, const char *far_end)
{
    (void)monitor, (void)far_end;
    return 0;
}

json_t *monitor_survey(struct monitor *monitor)
{
    (void)monitor;
    return json_array();
}

json_t *nvml_describe(void)
{
    return NULL;
}

struct phrase nvml_driver_version(void)
{
    return (struct phrase){""};
}
