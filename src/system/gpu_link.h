/* What a GPU is connected by, and the most that this could carry. */
#pragma once

#include "system/nvml.h"

struct gpu_link {
    struct phrase name; /* "PCIe 5 x16", "18 NVLinks"; or why the rate is unknown */
    double rate;        /* nominal, in one direction; NaN if unknown */
};

struct gpu_link link_unknown(const char *reason);

/* As it is now, which tells something only under load, and as it could be in this machine. */
struct gpu_link current_pcie_link(struct monitor *);
struct gpu_link top_pcie_link(struct monitor *);

/* These are NVLink if there is any between the two, and otherwise `pcie`. */
struct gpu_link link_to_host(struct monitor *, struct gpu_link pcie);
struct gpu_link link_to_peer(struct monitor *, struct monitor *peer, const char *peer_bus_id,
                             struct gpu_link pcie);
