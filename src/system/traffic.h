/* The bytes that the whole host has sent and received. Linux does not count them by process.
 * `root` is put before /proc and /sys: "" outside tests. */
#pragma once

double infiniband_sent_bytes(const char *root);

/* Without loopback. Of what bypasses the kernel, there is only what InfiniBand has sent. */
struct host_traffic {
    double received, sent;
};
struct host_traffic host_traffic_read(const char *root);
