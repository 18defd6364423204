#include "system/process_tree.h"

#include "base/file.h"
#include "base/memory.h"

#include <ctype.h>
#include <dirent.h>
#include <math.h>
#include <unistd.h>

struct process {
    pid_t id, parent;
    char state;
    double ticks, resident_pages;
};

static bool read_process(pid_t id, struct process *process)
{
    /* As proc(5) numbers them. */
    enum { PARENT = 4, FIRST_TIME = 14, LAST_TIME = 17, RESIDENT = 24 };
    char line[1024];
    if (!read_first_line(format_phrase("/proc/%d/stat", (int)id).text, line, sizeof line))
        return false;
    /* The name, in brackets, may itself hold brackets and spaces. */
    char *rest = strrchr(line, ')');
    if (!rest || strlen(rest) < strlen(") S "))
        return false;
    *process = (struct process){id, .state = rest[2]};
    rest += strlen(") S");
    for (int field = PARENT; field <= RESIDENT; field++) {
        const long long value = strtoll(rest, &rest, 10);
        process->parent = field == PARENT ? (pid_t)value : process->parent;
        process->ticks += field >= FIRST_TIME && field <= LAST_TIME ? (double)value : 0;
        process->resident_pages = (double)value;
    }
    return true;
}

static int by_id(const void *first, const void *second)
{
    return ((const struct process *)first)->id - ((const struct process *)second)->id;
}

static size_t list_processes(struct process **all)
{
    DIR *folder = opendir("/proc");
    size_t count = 0;
    *all = NULL;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct process process;
        if (isdigit((unsigned char)*entry->d_name) &&
            read_process((pid_t)strtol(entry->d_name, NULL, 10), &process))
            APPEND(*all, count, process);
    }
    if (folder)
        closedir(folder);
    if (count)
        qsort(*all, count, sizeof **all, by_id);
    return count;
}

static bool descends(const struct process *process, pid_t root, const struct process *all,
                     size_t count)
{
    /* The list is not of one instant, so ids that were used again could form a circle. */
    for (size_t hops = 0; process && process->id != root && hops < count; hops++)
        process = bsearch(&(struct process){process->parent}, all, count, sizeof *all, by_id);
    return process && process->id == root;
}

static bool is_among(pid_t id, const pid_t *list)
{
    while (list && *list && *list != id)
        list++;
    return list && *list;
}

static double number_in(pid_t id, const char *file, const char *key)
{
    double value;
    return read_keyed_number(format_phrase("/proc/%d/%s", (int)id, file).text, key, &value) ? value
                                                                                            : 0;
}

struct tree_use process_tree_use(pid_t root, const pid_t *left_out, unsigned extras)
{
    struct process *all;
    const size_t count = list_processes(&all);
    struct tree_use use = {0};
    for (size_t i = 0; i < count; i++) {
        const struct process *process = &all[i];
        if (is_among(process->id, left_out) || !descends(process, root, all, count))
            continue;
        use.cpu_seconds += process->ticks / (double)sysconf(_SC_CLK_TCK);
        if (extras & TREE_WITH_STORAGE) {
            use.read_bytes += number_in(process->id, "io", "read_bytes:");
            use.written_bytes += number_in(process->id, "io", "write_bytes:");
        }
        if (process->id == root || process->state == 'Z')
            continue;
        use.processes++;
        use.blocked += process->state == 'D';
        use.largest_resident =
            fmax(use.largest_resident, process->resident_pages * (double)sysconf(_SC_PAGESIZE));
        if (extras & TREE_WITH_MEMORY)
            use.memory += 1024 * number_in(process->id, "smaps_rollup", "Pss:");
    }
    free(all);
    return use;
}
