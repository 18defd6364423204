#include "system/traffic.h"

#include "base/file.h"

#include <glob.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

double infiniband_sent_bytes(const char *root)
{
    enum { BYTES_PER_COUNT = 4 }; /* the specification counts octets divided by four */
    glob_t found = {0};
    double total = 0, count;
    glob(format_phrase("%s/sys/class/infiniband/*/ports/*/counters/port_xmit_data", root).text, 0,
         NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        total += read_keyed_number(found.gl_pathv[i], "", &count) ? BYTES_PER_COUNT * count : 0;
    globfree(&found);
    return total;
}

static void add_columns(struct host_traffic *traffic, char *columns, bool adds_sent)
{
    enum { COLUMNS_OF_RECEIVING = 8 };
    traffic->received += strtod(columns, &columns);
    for (int column = 1; column < COLUMNS_OF_RECEIVING; column++)
        (void)strtod(columns, &columns);
    traffic->sent += adds_sent ? strtod(columns, NULL) : 0;
}

/* A bond, a VLAN or a bridge counts again what its ports have. A container has no port. */
struct host_traffic host_traffic_read(const char *root)
{
    const double infiniband = infiniband_sent_bytes(root);
    struct host_traffic of_ports = {.sent = infiniband}, of_others = of_ports;
    bool has_port = false;
    FILE *stream = fopen(format_phrase("%s/proc/net/dev", root).text, "re");
    for (char line[512]; stream && fgets(line, sizeof line, stream);) {
        char *columns = line + strspn(line, " ");
        const char *name = strsep(&columns, ":");
        if (!columns || strcmp(name, "lo") == 0)
            continue;
        const struct phrase folder = format_phrase("%s/sys/class/net/%s", root, name);
        const bool is_port = access(format_phrase("%s/device", folder.text).text, F_OK) == 0;
        double type = 0;
        read_keyed_number(format_phrase("%s/type", folder.text).text, "", &type);
        /* What IP sends over InfiniBand is in that counter too. */
        add_columns(is_port ? &of_ports : &of_others, columns,
                    type != ARPHRD_INFINIBAND || !infiniband);
        has_port |= is_port;
    }
    if (stream)
        fclose(stream);
    return has_port ? of_ports : of_others;
}
