/* Stands in for nvml.c and nvml_cards.c in a build without NVIDIA's headers. No monitor or card is
 * ever opened. */
#include "system/mig/card.h"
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

void monitor_claim_card(struct monitor *monitor)
{
    (void)monitor;
}

enum status nvml_start(struct error *error)
{
    return FAIL(error, ST_UNSUPPORTED, "%s", REASON);
}

enum status card_count(int *count, struct error *error)
{
    *count = 0;
    return nvml_start(error);
}

enum status card_open(int index, struct card *card, struct error *error)
{
    (void)index, (void)card;
    return nvml_start(error);
}

enum status card_geometry(const struct card *card, struct mig_geometry *geometry,
                          struct error *error)
{
    (void)card, (void)geometry;
    return nvml_start(error);
}

enum status card_devices(const struct card *card, struct mig_device *devices, int *count,
                         struct error *error)
{
    (void)card, (void)devices, (void)count;
    return nvml_start(error);
}

enum status card_layout(const struct card *card, struct mig_layout *layout, struct error *error)
{
    (void)card, (void)layout;
    return nvml_start(error);
}

enum status card_count_users(const struct card *card, int *processes, struct error *error)
{
    (void)card, (void)processes;
    return nvml_start(error);
}

enum status card_set_mode(struct card *card, bool is_on, struct error *error)
{
    (void)card, (void)is_on;
    return nvml_start(error);
}

enum status card_create(const struct card *card, const struct mig_slice *slice,
                        const struct mig_part *part, struct error *error)
{
    (void)card, (void)slice, (void)part;
    return nvml_start(error);
}

enum status card_destroy(const struct card *card, const struct mig_slice *slice,
                         const struct mig_part *part, struct error *error)
{
    (void)card, (void)slice, (void)part;
    return nvml_start(error);
}
