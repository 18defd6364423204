/* Besides libFuzzer's changes of bytes, ones that leave a number a number and JSON valid. */
#include "fuzz.h"

#include "base/memory.h"
#include "base/random.h"
#include "record/record.h"

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

#define EDGE_NUMBERS                                                                               \
    "0", "1", "2", "-1", "0.5", "64", "65537", "1e9", "2147483647", "2147483648", "4294967296",    \
        "9223372036854775807", "-9223372036854775808", "1e308", "-1e308", "1e-308", "5e-324"
static const char *const NUMBERS[] = {EDGE_NUMBERS, "nan", "inf", "18446744073709551616"};
static const char *const VALUES[] = {
    EDGE_NUMBERS, "null", "true", "[]", "{}", "[{}]", "[[]]", "\"\"", "\"<blink>\\u001b[2J%s\""};

struct draws {
    uint64_t seed, count;
};

static size_t draw(struct draws *draws, size_t below)
{
    return random_bits(draws->seed, draws->count++) % below;
}

struct text {
    char *bytes;
    size_t size, room;
};

static bool splice(struct text *text, size_t first, size_t end, const char *with)
{
    const size_t length = strlen(with), size = text->size - (end - first) + length;
    if (size > text->room)
        return false;
    memmove(text->bytes + first + length, text->bytes + end, text->size - end);
    memmove(text->bytes + first, with, length);
    text->size = size;
    return true;
}

static bool is_in_number(char letter)
{
    return (letter >= '0' && letter <= '9') || letter == '.';
}

static bool change_number(struct text *text, struct draws *draws)
{
    size_t first = draw(draws, text->size), end;
    while (first < text->size && (!is_in_number(text->bytes[first]) || text->bytes[first] == '.'))
        first++;
    for (end = first; end < text->size && is_in_number(text->bytes[end]);)
        end++;
    while (first && is_in_number(text->bytes[first - 1]))
        first--;
    return end > first && splice(text, first, end, NUMBERS[draw(draws, COUNT_OF(NUMBERS))]);
}

struct members {
    struct member {
        json_t *parent, *value;
        const char *key; /* NULL in a list */
        size_t index;
    } * all;
    size_t count;
};

static void list_members(struct members *members, json_t *parent)
{
    const char *key;
    json_t *value;
    json_object_foreach (parent, key, value) {
        APPEND(members->all, members->count, (struct member){parent, value, key});
        list_members(members, value);
    }
    FOR_EACH (item, parent) {
        APPEND(members->all, members->count, (struct member){parent, item, NULL, item_index});
        list_members(members, item);
    }
}

static json_t *other_value(const json_t *value, const struct members *members, struct draws *draws)
{
    enum { MANY = 70 };
    if (draw(draws, 4) == 0)
        return json_deep_copy(members->all[draw(draws, members->count)].value);
    if (json_is_integer(value) && draw(draws, 2) == 0)
        return json_integer((json_int_t)draw(draws, (size_t)2 << draw(draws, 10)));
    if (json_is_number(value) && draw(draws, 3) == 0)
        return json_number(json_number_value(value) * (double)(1 + draw(draws, 20)) / 10);
    if (json_is_string(value) && draw(draws, 6) == 0)
        return json_sprintf("%s%0300d", json_string_value(value), 0);
    if (!json_array_size(value) || draw(draws, 2) == 0)
        return json_loads(VALUES[draw(draws, COUNT_OF(VALUES))], JSON_DECODE_ANY, NULL);
    json_t *longer = json_deep_copy(value);
    for (size_t more = 1 + draw(draws, MANY); more > 0; more--)
        json_array_append_new(
            longer, json_deep_copy(json_array_get(value, draw(draws, json_array_size(value)))));
    return longer;
}

static void change_member(json_t *root, struct draws *draws)
{
    struct members members = {0};
    list_members(&members, root);
    if (!members.count)
        return;
    const struct member member = members.all[draw(draws, members.count)];
    json_t *value = draw(draws, 6) ? other_value(member.value, &members, draws) : NULL;
    if (value && member.key)
        json_object_set_new(member.parent, member.key, value);
    else if (value)
        json_array_set_new(member.parent, member.index, value);
    else if (member.key)
        json_object_del(member.parent, member.key);
    else
        json_array_remove(member.parent, member.index);
    free(members.all);
}

/* The object that starts first on a random line. The changed one may follow it as a copy. */
static bool change_json(struct text *text, struct draws *draws)
{
    const char *line = memrchr(text->bytes, '\n', draw(draws, text->size)),
               *end = text->bytes + text->size;
    line = line ? line : text->bytes;
    const char *brace = memchr(line, '{', (size_t)(end - line));
    json_error_t place;
    json_t *root =
        brace ? json_loadb(brace, (size_t)(end - brace), JSON_DISABLE_EOF_CHECK, &place) : NULL;
    if (!root)
        return false;
    /* A record shrugs off many changes, and a short header hardly one. */
    for (size_t changes = 1 + draw(draws, 1 + (size_t)place.position / 300); changes > 0; changes--)
        change_member(root, draws);
    const bool is_copy = draw(draws, 8) == 0;
    char *dump = json_line(root), *with = xformat("%s%s", is_copy ? "\n" : "", dump);
    const size_t first = (size_t)(brace - text->bytes), last = first + (size_t)place.position;
    const bool fits = splice(text, is_copy ? last : first, last, with);
    free(dump);
    free(with);
    json_decref(root);
    return fits;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed)
{
    struct draws draws = {seed};
    struct text text = {(char *)bytes, size, room};
    const size_t way = draw(&draws, 8);
    /* Bytes changed at random would leave hardly a record valid. */
    const size_t json_ways = size && *bytes == '{' ? 6 : 3;
    const bool is_changed = size && (way == 0 ? change_number(&text, &draws)
                                              : way <= json_ways && change_json(&text, &draws));
    return is_changed ? text.size : LLVMFuzzerMutate(bytes, size, room);
}
