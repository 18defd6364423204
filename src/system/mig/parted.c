/* The configuration files of nvidia-mig-parted, which Kubernetes' GPU operator reads too. */
#include "base/options.h"
#include "record/document.h"
#include "system/mig/wish.h"

#include <string.h>

/* A setting that may be one number or a list of them. */
static bool lists_number(struct document *file, const yaml_node_t *node, unsigned long number,
                         int base)
{
    bool is_listed = false;
    for (size_t i = 0; i < (scalar_of(node) ? 1 : item_count(node)); i++) {
        const char *text = scalar_of(scalar_of(node) ? node : item_at(file, node, i));
        char *end = NULL;
        is_listed |= text && strtoul(text, &end, base) == number;
        if (!text || end == text || *end)
            COMPLAIN(file, node, "expected a number, or a list of them");
    }
    return is_listed;
}

static bool is_for_card(struct document *file, const yaml_node_t *entry,
                        const struct parted_request *request)
{
    const yaml_node_t *devices = value_named(file, entry, "devices"),
                      *filter = value_named(file, entry, "device-filter");
    if (!devices)
        COMPLAIN(file, entry, "an entry needs 'devices: all', or a list such as [0, 1]");
    return devices && (!filter || lists_number(file, filter, request->pci_id, 16)) &&
           (strcmp(key_of(devices).text, "all") == 0 ||
            lists_number(file, devices, (unsigned long)request->index, 10));
}

static void read_entry(struct document *file, const yaml_node_t *entry, struct mig_wish *wish)
{
    static const struct option_def enabled = {"mig-enabled", .type = OPTION_SWITCH},
                                   count = {"mig-devices", .type = OPTION_INT, .max = MOST_SLICES};
    const yaml_node_t *mode = value_named(file, entry, enabled.name),
                      *slices = value_named(file, entry, count.name);
    struct error error;
    int64_t number;
    if (!scalar_of(mode) || option_parse(&enabled, scalar_of(mode), &wish->is_on, &error) != ST_OK)
        COMPLAIN(file, mode ? mode : entry, "mig-enabled must be true or false");
    if (wish->is_on && (!slices || slices->type != YAML_MAPPING_NODE))
        COMPLAIN(file, slices ? slices : entry,
                 "expected mig-devices, with lines such as '1g.10gb: 7'");
    for (size_t i = 0; i < pair_count(slices) && wish->is_on; i++) {
        const yaml_node_t *value = value_at(file, slices, i);
        if (option_parse(&count, scalar_of(value) ? scalar_of(value) : "", &number, &error) !=
                ST_OK ||
            mig_wish_add(wish, key_of(key_at(file, slices, i)).text, number, &error) != ST_OK)
            COMPLAIN(file, value, "%s", error.text + strspn(error.text, "-"));
    }
}

static const yaml_node_t *find_config(struct document *file, const yaml_node_t *root,
                                      const char *name)
{
    const yaml_node_t *configs = value_named(file, root, "mig-configs");
    char names[1024] = "";
    for (size_t i = 0; i < pair_count(configs); i++) {
        const char *key = scalar_of(key_at(file, configs, i));
        if (name ? key && strcmp(key, name) == 0 : pair_count(configs) == 1)
            return value_at(file, configs, i);
        text_append(names, sizeof names, "%s%s", i ? ", " : "", key ? key : "");
    }
    if (*names)
        COMPLAIN(file, configs, "--config must name one of %s", names);
    else
        COMPLAIN(file, root, "there is no 'mig-configs:'. %s", file->example);
    return NULL;
}

enum status parted_read(const struct parted_request *request, struct mig_wish *wish,
                        struct error *error)
{
    struct document file = {request->path, "file of mig-parted", "'trainmark mig plan' writes one",
                            json_object()};
    const yaml_node_t *root = document_read_file(&file),
                      *entries = root ? find_config(&file, root, request->config) : NULL;
    int matches = 0;
    *wish = (struct mig_wish){0};
    for (size_t i = 0; i < item_count(entries) && !mistakes_are_full(file.mistakes); i++) {
        const yaml_node_t *entry = item_at(&file, entries, i);
        if (!is_for_card(&file, entry, request))
            continue;
        if (matches++)
            COMPLAIN(&file, entry, "this is a second entry for GPU %d", request->index);
        else
            read_entry(&file, entry, wish);
    }
    if (entries && !matches)
        COMPLAIN(&file, entries, "no entry is for GPU %d", request->index);
    const enum status status = mistakes_report(file.mistakes, error);
    document_release(&file);
    json_decref(file.mistakes);
    return status;
}

enum status parted_write(const char *path, const struct mig_layout *layout, int index,
                         struct error *error)
{
    struct atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    json_t *counts = json_object(), *count;
    const char *name;
    for (int i = 0; i < layout->count; i++)
        json_add(json_row(counts, layout->slices[i].profile.name), "count", 1);
    fprintf(file.stream,
            "version: v1\nmig-configs:\n  trainmark:\n    - devices: %s\n      mig-enabled: true\n"
            "      mig-devices:\n",
            index < 0 ? "all" : format_phrase("[%d]", index).text);
    json_object_foreach (counts, name, count)
        fprintf(file.stream, "        \"%s\": %.0f\n", name, number_at(count, "count"));
    json_decref(counts);
    return atomic_file_commit(&file, error);
}
