/* Sets of slices: placing, listing and naming them. */
#include "system/mig/geometry.h"

#include "base/memory.h"

#include <string.h>

void mig_add_slice(struct mig_layout *layout, const struct mig_profile *profile)
{
    layout->is_on = true;
    layout->slices[layout->count++] =
        (struct mig_slice){*profile, -1, 1, {{-1, profile->compute, 0, profile->compute}}};
}

static int count_of(const struct mig_layout *layout, const struct mig_profile *profile)
{
    int count = 0;
    for (int i = 0; i < layout->count; i++)
        count += strcmp(layout->slices[i].profile.name, profile->name) == 0;
    return count;
}

static bool place_from(struct mig_layout *layout, int next, unsigned taken)
{
    if (next == layout->count)
        return true;
    struct mig_slice *slice = &layout->slices[next];
    for (slice->start = 0; slice->start < MOST_SLICES; slice->start++) {
        const unsigned units = ((1U << slice->profile.span) - 1) << slice->start;
        if (slice->profile.starts >> slice->start & 1 && !(units & taken) &&
            place_from(layout, next + 1, taken | units))
            return true;
    }
    return false;
}

bool mig_place(struct mig_layout *layout)
{
    for (int i = 0; i < layout->count; i++)
        if (count_of(layout, &layout->slices[i].profile) > layout->slices[i].profile.most)
            return false;
    return place_from(layout, 0, 0);
}

static void extend(const struct mig_geometry *geometry, const struct mig_layout *layout,
                   int largest, struct mig_layout **all, int *count)
{
    for (int i = largest; i >= 0 && layout->count < MOST_SLICES; i--) {
        struct mig_layout longer = *layout;
        mig_add_slice(&longer, &geometry->profiles[i]);
        if (!mig_is_plain(&geometry->profiles[i]) || !mig_place(&longer))
            continue;
        APPEND(*all, *count, longer);
        extend(geometry, &longer, i, all, count);
    }
}

struct mig_layout *mig_all_layouts(const struct mig_geometry *geometry, int *count)
{
    struct mig_layout *all = NULL;
    *count = 0;
    extend(geometry, &(struct mig_layout){0}, geometry->count - 1, &all, count);
    return all;
}

bool mig_contains(const struct mig_layout *whole, const struct mig_layout *part)
{
    for (int i = 0; i < part->count; i++)
        if (count_of(part, &part->slices[i].profile) > count_of(whole, &part->slices[i].profile))
            return false;
    return true;
}

struct phrase mig_layout_name(const struct mig_layout *layout)
{
    struct mig_geometry kinds = {0};
    struct phrase name = {""};
    for (int i = 0; i < layout->count; i++)
        if (!mig_find_profile(&kinds, layout->slices[i].profile.name))
            kinds.profiles[kinds.count++] = layout->slices[i].profile;
    mig_sort_profiles(&kinds);
    for (int i = kinds.count; i-- > 0;) {
        const int count = count_of(layout, &kinds.profiles[i]);
        text_append(name.text, sizeof name.text, "%s%s%s", *name.text ? "," : "",
                    count > 1 ? format_phrase("%dx", count).text : "", kinds.profiles[i].name);
    }
    return layout->count ? name : format_phrase("%s", layout->is_on ? "empty" : "off");
}

json_t *mig_describe_layout(const struct mig_layout *layout, int memory_units)
{
    json_t *slices = json_array();
    for (const struct mig_slice *slice = layout->slices; slice < layout->slices + layout->count;
         slice++) {
        const struct mig_profile *profile = &slice->profile;
        json_t *parts = json_array();
        for (const struct mig_part *part = slice->parts; part < slice->parts + slice->part_count;
             part++)
            json_array_append_new(
                parts, json_pack("[iiii]", part->id, part->compute, part->start, part->span));
        json_array_append_new(
            slices,
            json_pack("{s:o, s:i, s:i, s:o, s:i, s:i, s:f, s:o}", "profile",
                      json_text(profile->name), "id", profile->id, "compute", profile->compute,
                      "start", slice->start < 0 ? json_null() : json_integer(slice->start), "span",
                      profile->span, "multiprocessors", profile->multiprocessors, "memory",
                      profile->memory, "parts", parts));
    }
    return json_pack("{s:o, s:b, s:i, s:o}", "name", json_text(mig_layout_name(layout).text), "on",
                     layout->is_on, "memory_units", memory_units, "slices", slices);
}

static bool slice_from(json_t *json, struct mig_slice *slice)
{
    struct mig_profile *profile = &slice->profile;
    const char *name;
    json_t *parts;
    if (json_unpack(json, "{s:s, s:i, s:i, s:i, s:i, s:i, s:F, s:o}", "profile", &name, "id",
                    &profile->id, "compute", &profile->compute, "start", &slice->start, "span",
                    &profile->span, "multiprocessors", &profile->multiprocessors, "memory",
                    &profile->memory, "parts", &parts) != 0 ||
        json_array_size(parts) > MOST_PARTS)
        return false;
    text_append(profile->name, sizeof profile->name, "%s", name);
    FOR_EACH (numbers, parts) {
        struct mig_part *part = &slice->parts[slice->part_count++];
        if (json_unpack(numbers, "[iiii]", &part->id, &part->compute, &part->start, &part->span) !=
            0)
            return false;
    }
    return true;
}

bool mig_layout_from(const json_t *json, struct mig_layout *layout)
{
    const json_t *slices = json_at(json, "slices");
    bool is_sound = json_is_boolean(json_at(json, "on")) && json_is_array(slices) &&
                    json_array_size(slices) <= MOST_SLICES;
    *layout = (struct mig_layout){json_is_true(json_at(json, "on"))};
    FOR_EACH (slice, slices)
        is_sound = is_sound && slice_from(slice, &layout->slices[layout->count++]);
    return is_sound;
}
