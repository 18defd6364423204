#include "comm/hosts.h"

#include "base/memory.h"
#include "base/text_list.h"
#include "record/record.h"

#include <ctype.h>
#include <strings.h>

/* Launchers hand host names to ssh, and some do so through a shell. */
static bool is_host_name(const char *name, size_t length)
{
    enum { LONGEST = 253 };
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)name[i]) && (i == 0 || !strchr(".-_@", name[i])))
            return false;
    return length > 0 && length <= LONGEST;
}

static enum status parse_slots(const char *text, int *slots, struct error *error)
{
    char *end;
    const long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > MAX_RANKS)
        return FAIL(error, ST_INVALID, "'%s' is not a number of ranks from 1 to %d", text,
                    MAX_RANKS);
    *slots = (int)number;
    return ST_OK;
}

/* `text` is NAME or NAME:SLOTS. */
static enum status add_host(struct hosts *hosts, const char *text, int slots, struct error *error)
{
    const size_t length = strcspn(text, ":");
    if (!is_host_name(text, length))
        return FAIL(error, ST_INVALID, "'%s' is not a host's name", text);
    if (text[length])
        TRY(parse_slots(text + length + 1, &slots, error));
    const struct host host = {format_phrase("%.*s", (int)length, text), slots};
    hosts->places = hosts->places ? hosts->places : json_object();
    const json_t *place = json_object_get(hosts->places, host.name.text);
    if (++hosts->mentions > MAX_RANKS)
        return FAIL(error, ST_INVALID, "hosts are named over %d times", MAX_RANKS);
    if (place) {
        struct host *known = &hosts->all[json_integer_value(place)];
        known->slots = MIN(MAX(known->slots, 1) + MAX(slots, 1), MAX_RANKS);
        return ST_OK;
    }
    if (hosts->count == MAX_HOSTS)
        return FAIL(error, ST_INVALID, "there are more than %d hosts", MAX_HOSTS);
    record_set(hosts->places, host.name.text, json_integer(hosts->count));
    APPEND(hosts->all, hosts->count, host);
    return ST_OK;
}

/* As Slurm writes them: node[01-04,09], or rack[1-2]-gpu[1-8]. */
static enum status add_hosts(struct hosts *hosts, const char *text, int slots, struct error *error)
{
    enum { MOST_DIGITS = 9 };
    const char *open = strchr(text, '['), *close = open ? strchr(open, ']') : NULL;
    if (!close || strlen(text) >= sizeof(struct phrase))
        return add_host(hosts, text, slots, error);
    for (const char *at = open; at < close;) {
        char *end;
        const int width = (int)strspn(at + 1, "0123456789");
        const long first = strtol(at + 1, &end, 10),
                   last = *end == '-' && isdigit((unsigned char)end[1]) ? strtol(end + 1, &end, 10)
                                                                        : first;
        if (!width || width > MOST_DIGITS || last < first || last - first >= MAX_HOSTS ||
            (end != close && *end != ','))
            return FAIL(error, ST_INVALID, "'%s' has no range such as [01-08,12]", text);
        for (long number = first; number <= last; number++)
            TRY(add_hosts(
                hosts,
                format_phrase("%.*s%0*ld%s", (int)(open - text), text, width, number, close + 1)
                    .text,
                slots, error));
        at = end;
    }
    return ST_OK;
}

enum status hosts_parse(struct hosts *hosts, const char *list, struct error *error)
{
    for (const char *start = list, *end = list; *start; start = end += *end != '\0') {
        for (bool in_range = false; *end && (in_range || !strchr(", \n", *end)); end++)
            in_range = *end == '[' || (in_range && *end != ']');
        char *name = xformat("%.*s", (int)(end - start), start);
        const enum status status = *name ? add_hosts(hosts, name, 0, error) : ST_OK;
        free(name);
        TRY(status);
    }
    return hosts->count ? ST_OK : FAIL(error, ST_INVALID, "no host is named");
}

/* Open MPI writes "name slots=4", MPICH "name:4", and a spreadsheet "name,4". */
static enum status add_row(struct hosts *hosts, const struct text_list *list, struct error *error)
{
    int slots = 0;
    for (int i = 1; i < list->count && *list->fields[i] != '#'; i++) {
        const char *field = list->fields[i];
        if (strncasecmp(field, "slots=", strlen("slots=")) == 0)
            TRY(parse_slots(field + strlen("slots="), &slots, error));
        else if (i == 1 && !field[strspn(field, "0123456789")])
            TRY(parse_slots(field, &slots, error));
        else if (strncasecmp(field, "max", strlen("max")) != 0 || !strchr(field, '='))
            return FAIL(
                error, ST_INVALID,
                "'%s' is not slots=N. Give one host on each line, and start a title with '#'",
                field);
    }
    return add_hosts(hosts, list->fields[0], slots, error);
}

enum status hosts_read(struct hosts *hosts, const char *path, struct error *error)
{
    struct text_list list;
    enum status status = text_list_open(&list, path, error);
    while (status == ST_OK && text_list_next(&list))
        if (add_row(hosts, &list, error) != ST_OK)
            status = error_prefix(error, "%s:%ld", path, list.line);
    text_list_release(&list);
    if (status == ST_OK && hosts->count == 0)
        status = FAIL(error, ST_INVALID, "%s names no host", path);
    return status == ST_OK ? ST_OK : (error->status = ST_INVALID);
}

void hosts_release(struct hosts *hosts)
{
    free(hosts->all);
    json_decref(hosts->places);
    *hosts = (struct hosts){0};
}
