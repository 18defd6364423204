#include "system/mig/geometry.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* The profiles of `nvidia-smi mig -lgip` and -lgipp. Where drivers differ in a slice's GiB, this is
 * the least. Nobody has published H200's placements or its 7g, so those follow H100's. */
enum { SIZES = 7 };
static const struct shape_of_profile {
    int id, compute, span;
    unsigned starts;
    int most;
    const char *suffix;
} of_seven[SIZES] = {{19, 1, 1, 0x7f, 7, ""}, {20, 1, 1, 0x7f, 1, "+me"}, {15, 1, 2, 0x55, 4, ""},
                     {14, 2, 2, 0x15, 3, ""}, {9, 3, 4, 0x11, 2, ""},     {5, 4, 4, 0x01, 1, ""},
                     {0, 7, 8, 0x01, 1, ""}},
  of_four[SIZES] = {{14, 1, 1, 0x0f, 4, ""},
                    {21, 1, 1, 0x0f, 1, "+me"},
                    {5, 2, 2, 0x05, 2, ""},
                    {6, 2, 2, 0x05, 1, "+me"},
                    {0, 4, 4, 0x01, 1, ""}};

/* clang-format off */
static const struct table {
    const char *kind, *chip;
    const char *marks[2]; /* a card's name has one of them, if there are any */
    const struct shape_of_profile *shapes;
    int named_gb[SIZES], multiprocessors[SIZES];
    double gib[SIZES];
} tables[] = {
    {"a30", "a30", {0}, of_four,
     {6, 6, 12, 12, 24}, {14, 14, 28, 28, 56}, {5.81, 5.81, 11.69, 11.69, 23.44}},
    {"a100-40gb", "a100", {"40gb"}, of_seven, {5, 5, 10, 10, 20, 20, 40},
     {14, 14, 14, 28, 42, 56, 98}, {4.75, 4.75, 9.62, 9.62, 19.5, 19.5, 39.25}},
    {"a100-80gb", "a100", {"80gb"}, of_seven, {10, 10, 20, 20, 40, 40, 80},
     {14, 14, 14, 28, 42, 56, 98}, {9.5, 9.5, 19.5, 19.5, 39.25, 39.25, 79}},
    {"h100-80gb", "h100", {"80gb", "sxm"}, of_seven, {10, 10, 20, 20, 40, 40, 80},
     {16, 16, 26, 32, 60, 64, 132}, {9.75, 9.75, 19.62, 19.62, 39.5, 39.5, 79.25}},
    {"h200", "h200", {0}, of_seven, {18, 18, 35, 35, 71, 71, 141},
     {16, 16, 26, 32, 60, 64, 132}, {16, 16, 32.25, 32.25, 69.5, 69.5, 139}},
};
/* clang-format on */

/* So that an A30 is no A3000, and an H200 no GH200. */
static bool has_word(const char *text, const char *word)
{
    const char *at = strcasestr(text, word);
    return at && (at == text || !isalnum((unsigned char)at[-1])) &&
           !isalnum((unsigned char)at[strlen(word)]);
}

static bool is_of_table(const struct table *table, const char *name)
{
    /* The name of a slice of a 80 GB card can hold "40gb". */
    const char *slice = strstr(name, " MIG ");
    const struct phrase card =
        format_phrase("%.*s", slice ? (int)(slice - name) : (int)strlen(name), name);
    bool is_marked = !table->marks[0] || strcasecmp(card.text, "h100") == 0;
    for (size_t i = 0; i < COUNT_OF(table->marks) && table->marks[i]; i++)
        is_marked |= strcasestr(card.text, table->marks[i]) != NULL;
    return is_marked && has_word(card.text, table->chip);
}

bool mig_geometry_for(const char *name, struct mig_geometry *geometry)
{
    const struct table *table = tables;
    while (table < tables + COUNT_OF(tables) && !is_of_table(table, name))
        table++;
    *geometry = (struct mig_geometry){0};
    if (table == tables + COUNT_OF(tables))
        return false;
    geometry->kind = table->kind;
    for (int i = 0; i < SIZES && table->shapes[i].compute; i++) {
        const struct shape_of_profile *shape = &table->shapes[i];
        struct mig_profile *profile = &geometry->profiles[geometry->count++];
        *profile = (struct mig_profile){"",
                                        shape->id,
                                        shape->compute,
                                        shape->span,
                                        shape->starts,
                                        shape->most,
                                        table->multiprocessors[i],
                                        table->gib[i] * 0x1p30};
        text_append(profile->name, sizeof profile->name, "%dg.%dgb%s", shape->compute,
                    table->named_gb[i], shape->suffix);
    }
    return true;
}

struct phrase mig_known_kinds(void)
{
    struct phrase kinds = {""};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        text_append(kinds.text, sizeof kinds.text, "%s%s", i ? ", " : "", tables[i].kind);
    return kinds;
}

static int by_size(const void *first, const void *second)
{
    const struct mig_profile *a = first, *b = second;
    return a->compute != b->compute ? a->compute - b->compute : strverscmp(a->name, b->name);
}

void mig_sort_profiles(struct mig_geometry *geometry)
{
    qsort(geometry->profiles, (size_t)geometry->count, sizeof *geometry->profiles, by_size);
}

int mig_memory_units(const struct mig_geometry *geometry)
{
    int units = 0;
    for (int i = 0; i < geometry->count; i++)
        units = MAX(units, geometry->profiles[i].span);
    return units;
}

bool mig_is_plain(const struct mig_profile *profile)
{
    return ends_with(profile->name, "gb");
}

const struct mig_profile *mig_find_profile(const struct mig_geometry *geometry, const char *name)
{
    for (const struct mig_profile *profile = geometry->profiles;
         profile < geometry->profiles + geometry->count; profile++)
        if (strcasecmp(profile->name, name) == 0 ||
            strcmp(format_phrase("%d", profile->id).text, name) == 0 ||
            (mig_is_plain(profile) &&
             strcasecmp(format_phrase("%dg", profile->compute).text, name) == 0))
            return profile;
    return NULL;
}

json_t *mig_describe_profiles(const struct mig_geometry *geometry)
{
    json_t *all = json_array();
    for (const struct mig_profile *profile = geometry->profiles;
         profile < geometry->profiles + geometry->count; profile++) {
        json_t *starts = json_array();
        for (int start = 0; start < MOST_SLICES; start++)
            if (profile->starts >> start & 1)
                json_array_append_new(starts, json_integer(start));
        json_array_append_new(all, json_pack("{s:o, s:i, s:i, s:i, s:f, s:o, s:i}", "name",
                                             json_text(profile->name), "id", profile->id, "most",
                                             profile->most, "multiprocessors",
                                             profile->multiprocessors, "memory", profile->memory,
                                             "starts", starts, "span", profile->span));
    }
    return all;
}
