#include "system/mig/wish.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum status mig_wish_add(struct mig_wish *wish, const char *name, long count, struct error *error)
{
    if (count < 0 || count > MOST_SLICES - wish->count)
        return FAIL(error, ST_INVALID, "no GPU has so many slices");
    while (count-- > 0)
        wish->names[wish->count++] = format_phrase("%s", name);
    return ST_OK;
}

static enum status add_word(struct mig_wish *wish, const char *word, struct error *error)
{
    char *end;
    const long count = strtol(word, &end, 10);
    const bool is_counted = end != word && *end && strchr("xX*", *end);
    /* nvidia-smi writes "MIG 3g.40gb". */
    if (!*word || strcasecmp(word, "mig") == 0)
        return ST_OK;
    if (!isdigit((unsigned char)(is_counted ? end[1] : *word)))
        return FAIL(
            error, ST_INVALID,
            "'%s' is neither a file nor a slice. A layout reads as 3g,2g,2g or 7x1g.10gb or off",
            word);
    return mig_wish_add(wish, is_counted ? end + 1 : word, is_counted ? count : 1, error);
}

enum status mig_wish_parse(struct mig_wish *wish, const char *text, struct error *error)
{
    *wish = (struct mig_wish){strcasecmp(text, "off") != 0};
    if (!wish->is_on || strcasecmp(text, "empty") == 0)
        return ST_OK;
    char *copy = xstrdup(text), *rest = copy;
    enum status status = ST_OK;
    for (const char *word; status == ST_OK && (word = strsep(&rest, ",; "));)
        status = add_word(wish, word, error);
    free(copy);
    return status == ST_OK && !wish->count ? FAIL(error, ST_INVALID, "'%s' names no slice", text)
                                           : status;
}

enum status mig_wish_place(const struct mig_wish *wish, const struct mig_geometry *geometry,
                           struct mig_layout *layout, struct error *error)
{
    *layout = (struct mig_layout){wish->is_on};
    for (int i = 0; i < wish->count; i++) {
        const struct mig_profile *profile = mig_find_profile(geometry, wish->names[i].text);
        if (!profile) {
            error_set(error, ST_INVALID, "this GPU has no slice %s. It has", wish->names[i].text);
            for (int k = 0; k < geometry->count; k++)
                text_append(error->text, sizeof error->text, "%s %s", k ? "," : "",
                            geometry->profiles[k].name);
            return ST_INVALID;
        }
        mig_add_slice(layout, profile);
    }
    return mig_place(layout)
               ? ST_OK
               : FAIL(error, ST_INVALID,
                      "%s cannot lie side by side on this GPU. 'trainmark mig plan' lists what can",
                      mig_layout_name(layout).text);
}
