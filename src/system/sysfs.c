#include "system/sysfs.h"

#include "base/file.h"
#include "base/text.h"
#include "record/record.h"

#include <ctype.h>
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each match, cut back to the folder that holds its last component. */
static glob_t folders_holding(const char *root, const char *pattern)
{
    glob_t found = {0};
    glob(format_phrase("%s/sys/%s", root, pattern).text, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        *strrchr(found.gl_pathv[i], '/') = '\0';
    return found;
}

static struct phrase line_in(const char *folder, const char *file)
{
    struct phrase line = {""};
    read_first_line(format_phrase("%s/%s", folder, file).text, line.text, sizeof line.text);
    return line;
}

static json_t *rate_in(const char *folder, const char *file, double bits_per_unit)
{
    const double units = strtod(line_in(folder, file).text, NULL);
    return json_number(units > 0 ? units * bits_per_unit / 8 : NAN);
}

json_t *sysfs_governor(const char *root)
{
    struct phrase names = {""};
    glob_t found = folders_holding(root, "devices/system/cpu/cpufreq/policy*/scaling_governor");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const struct phrase name = line_in(found.gl_pathv[i], "scaling_governor");
        if (!strstr(names.text, name.text))
            text_append(names.text, sizeof names.text, "%s%s", *names.text ? "," : "", name.text);
    }
    globfree(&found);
    return json_text(*names.text ? names.text : NULL);
}

json_t *sysfs_huge_pages(const char *root)
{
    const struct phrase line = line_in(root, "sys/kernel/mm/transparent_hugepage/enabled");
    const char *chosen = strchr(line.text, '[');
    return chosen ? json_stringn(chosen + 1, strcspn(chosen + 1, "]")) : json_null();
}

json_t *sysfs_network_ports(const char *root)
{
    json_t *ports = json_array();
    glob_t found = folders_holding(root, "class/net/*/device");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        json_array_append_new(
            ports, json_pack("{s:o, s:o, s:o, s:I}", "name", json_text(strrchr(folder, '/') + 1),
                             "state", json_text(line_in(folder, "operstate").text), "rate",
                             rate_in(folder, "speed", 1e6), "mtu",
                             (json_int_t)strtol(line_in(folder, "mtu").text, NULL, 10)));
    }
    globfree(&found);
    return ports;
}

json_t *sysfs_infiniband_ports(const char *root)
{
    json_t *ports = json_array();
    glob_t found = folders_holding(root, "class/infiniband/*/ports/*/state");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        const char *adapter = folder + strlen(root) + strlen("/sys/class/infiniband/");
        const struct phrase name =
            format_phrase("%.*s:%s", (int)strcspn(adapter, "/"), adapter, strrchr(folder, '/') + 1);
        /* The files read "4: ACTIVE" and "100 Gb/sec (4X EDR)". */
        const struct phrase state = line_in(folder, "state");
        json_array_append_new(
            ports, json_pack("{s:o, s:o, s:o, s:o}", "name", json_text(name.text), "state",
                             json_text(state.text + strspn(state.text, "0123456789: ")), "rate",
                             rate_in(folder, "rate", 1e9), "link_layer",
                             json_text(line_in(folder, "link_layer").text)));
    }
    globfree(&found);
    return ports;
}

struct phrase sysfs_pci_file(const char *root, const char *bus_id, const char *name)
{
    struct phrase id = format_phrase("%s", bus_id);
    for (char *at = id.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return format_phrase("%s/sys/bus/pci/devices/%s/%s", root, id.text, name);
}

int sysfs_pci_numa_node(const char *root, const char *bus_id)
{
    double node = -1;
    read_keyed_number(sysfs_pci_file(root, bus_id, "numa_node").text, "", &node);
    return (int)node;
}
