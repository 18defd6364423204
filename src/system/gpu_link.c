#include "system/gpu_link.h"

#include "base/memory.h"

#include <math.h>

struct gpu_link link_unknown(const char *reason)
{
    return (struct gpu_link){format_phrase("%s", reason), NAN};
}

static struct gpu_link pcie_link(struct monitor *monitor, enum gauge of_generation,
                                 enum gauge of_width)
{
    /* Bits a second on one lane, less what the line code takes. */
    static const double lanes[] = {2.5e9 * 8 / 10,   5e9 * 8 / 10,     8e9 * 128 / 130,
                                   16e9 * 128 / 130, 32e9 * 128 / 130, 64e9 * 242 / 256};
    const double generation = monitor_read(monitor, of_generation),
                 width = monitor_read(monitor, of_width);
    const size_t known = COUNT_OF(lanes);
    if (isnan(generation + width))
        return link_unknown(
            monitor_obstacle(monitor, isnan(width) ? of_width : of_generation).text);
    const struct phrase name = format_phrase("PCIe %.0f x%.0f", generation, width);
    if (generation < 1 || generation > (double)known || width < 1)
        return link_unknown(format_phrase("the rate of %s is not known", name.text).text);
    return (struct gpu_link){name, width * lanes[(int)generation - 1] / 8};
}

struct gpu_link current_pcie_link(struct monitor *monitor)
{
    return pcie_link(monitor, GAUGE_PCIE_GENERATION, GAUGE_PCIE_WIDTH);
}

struct gpu_link top_pcie_link(struct monitor *monitor)
{
    return pcie_link(monitor, GAUGE_TOP_PCIE_GENERATION, GAUGE_TOP_PCIE_WIDTH);
}

static struct gpu_link bundle(struct monitor *monitor, int count, enum gauge of_rate,
                              const char *kind)
{
    const double rate = count * monitor_read(monitor, of_rate);
    const struct phrase name = format_phrase("%d %s%s", count, kind, count == 1 ? "" : "s");
    if (!(rate > 0))
        return link_unknown(format_phrase("NVML gives no rate for its %s", name.text).text);
    return (struct gpu_link){name, rate};
}

struct gpu_link link_to_host(struct monitor *monitor, struct gpu_link pcie)
{
    const double on_module = monitor_read(monitor, GAUGE_C2C_LINKS);
    const int nvlinks = monitor_count_nvlinks(monitor, "host");
    if (on_module > 0)
        return bundle(monitor, (int)on_module, GAUGE_C2C_RATE, "C2C link");
    return nvlinks ? bundle(monitor, nvlinks, GAUGE_NVLINK_RATE, "NVLink") : pcie;
}

struct gpu_link link_to_peer(struct monitor *monitor, struct monitor *peer, const char *peer_bus_id,
                             struct gpu_link pcie)
{
    const int own = monitor_count_nvlinks(monitor, "switch"),
              theirs = monitor_count_nvlinks(peer, "switch");
    const int nvlinks = monitor_count_nvlinks(monitor, peer_bus_id) + MIN(own, theirs);
    return nvlinks ? bundle(monitor, nvlinks, GAUGE_NVLINK_RATE, "NVLink") : pcie;
}
