#include "comm/transport.h"

#include "record/record.h"
#include "system/sysfs.h"
#include "system/traffic.h"

#include <dirent.h>
#include <ifaddrs.h>
#include <linux/tcp.h>
#include <netinet/in.h>

bool infiniband_is_up(const char *root)
{
    json_t *ports = sysfs_infiniband_ports(root);
    bool is_up = false;
    FOR_EACH (port, ports)
        is_up |= strcmp(text_at(port, "state"), "ACTIVE") == 0;
    json_decref(ports);
    return is_up;
}

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static bool is_same_address(const union address *a, const union address *b)
{
    if (!b || a->any.sa_family != b->any.sa_family)
        return false;
    return a->any.sa_family == AF_INET
               ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
               : memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, sizeof a->v6.sin6_addr) == 0;
}

static struct phrase interface_of(int socket)
{
    struct phrase name = {""};
    union address own = {0};
    socklen_t size = sizeof own;
    struct ifaddrs *all;
    if (getsockname(socket, &own.any, &size) != 0 || getifaddrs(&all) != 0)
        return name;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (is_same_address(&own, (const union address *)entry->ifa_addr))
            name = format_phrase("%s", entry->ifa_name);
    freeifaddrs(all);
    return name;
}

/* Returns -1 after the last. */
static int next_tcp_socket(DIR *descriptors, struct tcp_info *facts)
{
    for (const struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
        const int socket = (int)strtol(entry->d_name, NULL, 10);
        socklen_t size = sizeof *facts;
        *facts = (struct tcp_info){0};
        if (*entry->d_name != '.' && getsockopt(socket, IPPROTO_TCP, TCP_INFO, facts, &size) == 0)
            return socket;
    }
    if (descriptors)
        closedir(descriptors);
    return -1;
}

struct traffic_counters traffic_counters_read(const char *root)
{
    struct traffic_counters counters = {.infiniband = infiniband_sent_bytes(root)};
    DIR *descriptors = opendir("/proc/self/fd");
    struct tcp_info facts;
    double most = 0;
    for (int socket; (socket = next_tcp_socket(descriptors, &facts)) >= 0;) {
        counters.tcp += (double)facts.tcpi_bytes_acked;
        if ((double)facts.tcpi_bytes_acked > most) {
            most = (double)facts.tcpi_bytes_acked;
            counters.interface = interface_of(socket);
        }
    }
    return counters;
}

struct phrase transport_name(const struct traffic_counters *before,
                             const struct traffic_counters *after, double bytes, bool is_local)
{
    /* Small collectives have other partners than the ring's, so not every byte goes one way. */
    const double most = bytes / 2;
    const char *interface = after->interface.text;
    if (after->tcp - before->tcp > most)
        return format_phrase("tcp%s%s", *interface ? ":" : "", interface);
    if (is_local)
        return (struct phrase){"shared memory"};
    return format_phrase("%s",
                         after->infiniband - before->infiniband > most ? "infiniband" : "unknown");
}
