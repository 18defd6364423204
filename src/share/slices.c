#include "share/slices.h"

static struct phrase visible_entry(int number)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        return format_phrase("%d", number);
    for (; number > 0 && *list; number--) {
        list += strcspn(list, ",");
        list += *list == ',';
    }
    return format_phrase("%.*s", (int)strcspn(list, ","), list);
}

static bool is_named(const struct card *card, const char *entry)
{
    struct mig_device devices[MOST_MIG_DEVICES];
    struct error ignored;
    int count = 0;
    bool is_named = strcmp(entry, format_phrase("%d", card->index).text) == 0 ||
                    (starts_with(entry, "GPU-") && starts_with(card->uuid, entry));
    if (starts_with(entry, "MIG-"))
        card_devices(card, devices, &count, &ignored);
    for (int i = 0; i < count; i++)
        is_named |= starts_with(devices[i].uuid, entry);
    return is_named;
}

/* CUDA numbers the fastest card first, and NVML goes by the bus. */
static bool numbers_agree(int count)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    struct card first, card;
    struct error ignored;
    if (!getenv("CUDA_VISIBLE_DEVICES") || (order && strcmp(order, "PCI_BUS_ID") == 0) ||
        card_open(0, &first, &ignored) != ST_OK)
        return true;
    for (int i = 1; i < count; i++)
        if (card_open(i, &card, &ignored) == ST_OK && strcmp(card.name, first.name) != 0)
            return false;
    return true;
}

enum status find_card(int number, struct card *card, struct error *error)
{
    const struct phrase entry = visible_entry(number);
    int count;
    TRY(card_count(&count, error));
    if (*entry.text && !entry.text[strspn(entry.text, "0123456789")])
        return numbers_agree(count)
                   ? card_open((int)MIN(strtol(entry.text, NULL, 10), INT16_MAX), card, error)
                   : FAIL(error, ST_UNSUPPORTED,
                          "the GPUs differ, so the numbers in CUDA_VISIBLE_DEVICES are ambiguous. "
                          "Put UUIDs there, or set CUDA_DEVICE_ORDER=PCI_BUS_ID");
    for (int i = 0; i < count; i++)
        if (card_open(i, card, error) == ST_OK && is_named(card, entry.text))
            return ST_OK;
    return FAIL(error, ST_UNSUPPORTED, "CUDA_VISIBLE_DEVICES names no GPU %d", number);
}

/* A scheduler that hands out slices lists them there. */
static bool is_held_to_slices(void)
{
    return starts_with(visible_entry(0).text, "MIG-");
}

static bool is_ours(const struct mig_device *device)
{
    bool is_listed = !is_held_to_slices();
    for (int i = 0; !is_listed && *visible_entry(i).text; i++)
        is_listed = starts_with(device->uuid, visible_entry(i).text);
    return is_listed;
}

/* Where all tenants share one slice, the most that any asks for. */
static struct tenant_config needs_of(const struct slicing *slicing, int slice)
{
    struct tenant_config needs = slicing->tenants->all[slice].config;
    for (int i = 1; slicing->count == 1 && i < slicing->tenants->count; i++) {
        const struct tenant_config *other = &slicing->tenants->all[i].config;
        if (other->slice && (!needs.slice || strverscmp(other->slice, needs.slice) > 0))
            needs.slice = other->slice;
        needs.memory = MAX(needs.memory, other->memory);
    }
    return needs;
}

static bool suits(const struct mig_device *device, const struct tenant_config *needs,
                  const struct mig_geometry *geometry)
{
    const struct mig_profile *named =
        needs->slice ? mig_find_profile(geometry, needs->slice) : NULL;
    return is_ours(device) && device->profile.memory >= (double)needs->memory &&
           (!needs->slice ||
            strcasecmp(device->profile.name, named ? named->name : needs->slice) == 0);
}

static enum status lack_slice(const struct tenant *tenant, const struct tenant_config *needs,
                              const struct card *card, struct error *error)
{
    struct mig_layout layout;
    TRY(mig_visible_layout(card, &layout, error));
    return FAIL(
        error, ST_UNSUPPORTED, "no %s%sslice%s is left for %s on GPU %d, whose layout is %s. %s",
        needs->slice ? needs->slice : "", needs->slice ? " " : "",
        needs->memory > 0 ? format_phrase(" of %s", format_bytes((double)needs->memory).text).text
                          : "",
        tenant->name.text, card->index, mig_layout_name(&layout).text,
        is_held_to_slices() ? "Only those in CUDA_VISIBLE_DEVICES are used"
                            : "As root, --reconfigure makes it for the run");
}

enum status choose_slices(struct slicing *slicing, const struct card *card, struct error *error)
{
    struct mig_device devices[MOST_MIG_DEVICES];
    struct mig_geometry geometry;
    bool is_taken[MOST_MIG_DEVICES] = {0};
    int count;
    TRY(card_geometry(card, &geometry, error));
    TRY(card_devices(card, devices, &count, error));
    /* Those that name a slice go first, then those that need memory. Each takes the largest. */
    for (int turn = 0; turn < 3 * slicing->count; turn++) {
        const int slice = turn % slicing->count;
        const struct tenant_config needs = needs_of(slicing, slice);
        int best = -1;
        if (turn / slicing->count != (needs.slice ? 0 : needs.memory > 0 ? 1 : 2))
            continue;
        for (int i = 0; i < count; i++)
            if (!is_taken[i] && suits(&devices[i], &needs, &geometry) &&
                (best < 0 ||
                 devices[i].profile.multiprocessors > devices[best].profile.multiprocessors))
                best = i;
        if (best < 0 || slice >= MOST_MIG_DEVICES)
            return lack_slice(&slicing->tenants->all[slice], &needs, card, error);
        is_taken[best] = true;
        slicing->chosen[slice] = devices[best];
    }
    return ST_OK;
}

enum status wish_slices(const struct slicing *slicing, const struct card *card,
                        struct mig_wish *wish, struct error *error)
{
    struct mig_geometry geometry;
    struct mig_layout layout;
    if (is_held_to_slices())
        return FAIL(error, ST_UNSUPPORTED,
                    "--reconfigure needs a whole GPU, and CUDA_VISIBLE_DEVICES names slices");
    TRY(card_geometry(card, &geometry, error));
    error_set(error, ST_UNSUPPORTED, "no slice of GPU %d has the memory that is asked for",
              card->index);
    for (int k = geometry.count; k-- > 0;) {
        const struct mig_profile *equal = &geometry.profiles[k];
        bool is_sound = mig_is_plain(equal);
        *wish = (struct mig_wish){true};
        for (int i = 0; i < slicing->count && is_sound; i++) {
            const struct tenant_config needs = needs_of(slicing, i);
            is_sound =
                (needs.slice || equal->memory >= (double)needs.memory) &&
                mig_wish_add(wish, needs.slice ? needs.slice : equal->name, 1, error) == ST_OK;
        }
        if (is_sound && mig_wish_place(wish, &geometry, &layout, error) == ST_OK)
            return ST_OK;
    }
    /* Another card may have such slices, and a suite goes on. */
    return error->status = ST_UNSUPPORTED;
}

json_t *describe_slicing(const struct slicing *slicing, const struct card *card)
{
    struct mig_geometry geometry;
    struct mig_layout layout;
    struct error ignored;
    if (card_geometry(card, &geometry, &ignored) != ST_OK ||
        mig_visible_layout(card, &layout, &ignored) != ST_OK)
        return NULL;
    json_t *described = mig_describe_layout(&layout, mig_memory_units(&geometry));
    FOR_EACH (slice, json_at(described, "slices"))
        for (int i = 0; i < slicing->count; i++)
            if (layout.slices[slice_index].id == slicing->chosen[i].slice_id)
                record_set(slice, "tenant",
                           json_text(slicing->count == slicing->tenants->count
                                         ? slicing->tenants->all[i].name.text
                                         : "all tenants"));
    return described;
}
