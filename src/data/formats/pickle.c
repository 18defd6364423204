#include "data/formats/pickle.h"

#include "base/memory.h"
#include "base/text.h"

/* The opcodes, as Python's pickletools documents them. */
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND_ONE = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    INST = 'i',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    BINUNICODE8 = 0x8d,
    BINBYTES8 = 0x8e,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96,
};

/* The first error latches, after which every step does nothing harmful. */
struct machine {
    struct pickle *pickle;
    const uint8_t *at, *end;
    struct pickled **stack, **memo; /* NULL on the stack is a mark */
    size_t room;                    /* of each */
    size_t depth, memo_count, pushes;
    struct pickled nothing;
    struct error *error;
};

static void fail(struct machine *machine, const char *cause)
{
    if (machine->error->status == ST_OK)
        error_set(machine->error, ST_INVALID, "the pickle %s", cause);
}

static const uint8_t *take(struct machine *machine, uint64_t count)
{
    if (count > (uint64_t)(machine->end - machine->at)) {
        fail(machine, "is cut short");
        return NULL;
    }
    machine->at += count;
    return machine->at - count;
}

static uint64_t take_number(struct machine *machine, size_t size)
{
    const uint8_t *bytes = take(machine, size);
    uint64_t value = 0;
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static void push(struct machine *machine, struct pickled *value)
{
    if (++machine->pushes >= PICKLE_MAX_VALUES)
        fail(machine, format_phrase("holds over %d values", PICKLE_MAX_VALUES).text);
    machine->stack[machine->depth++] = value;
}

static struct pickled *top(struct machine *machine)
{
    if (machine->depth && machine->stack[machine->depth - 1])
        return machine->stack[machine->depth - 1];
    fail(machine, "is damaged: a value is missing");
    return &machine->nothing;
}

static struct pickled *pop(struct machine *machine)
{
    struct pickled *value = top(machine);
    machine->depth -= machine->depth > 0;
    return value;
}

static struct pickled *new_value(struct machine *machine, struct pickled content)
{
    struct pickled *value = xcalloc(1, sizeof *value);
    *value = content;
    APPEND(machine->pickle->values, machine->pickle->value_count, value);
    return value;
}

static void push_new(struct machine *machine, struct pickled content)
{
    push(machine, new_value(machine, content));
}

static void push_integer(struct machine *machine, int64_t value)
{
    push_new(machine, (struct pickled){PICKLED_INTEGER, value});
}

static void push_string(struct machine *machine, enum pickled_type type, size_t length_size)
{
    const uint64_t size = take_number(machine, length_size);
    const uint8_t *bytes = take(machine, size);
    push_new(machine, (struct pickled){type, .bytes = bytes, .size = bytes ? size : 0});
}

static void push_long(struct machine *machine)
{
    const uint64_t size = take_number(machine, 1);
    const uint8_t *bytes = take(machine, size);
    int64_t value = bytes && size && bytes[size - 1] & 0x80 ? -1 : 0;
    if (bytes && size <= sizeof value)
        memcpy(&value, bytes, size);
    push_new(machine,
             (struct pickled){size <= sizeof value ? PICKLED_INTEGER : PICKLED_OTHER, value});
}

/* Moves the top `count` values to the end of `into`, or with NULL of the value below them. */
static void move_items(struct machine *machine, size_t count, bool drops_mark, struct pickled *into)
{
    if (count + drops_mark > machine->depth) {
        fail(machine, "is damaged: a value is missing");
        return;
    }
    struct pickled *const *items = machine->stack + machine->depth - count;
    machine->depth -= count + drops_mark;
    into = into ? into : top(machine);
    if (into->type != PICKLED_SEQUENCE && into->type != PICKLED_OBJECT) {
        fail(machine, "is damaged: items are added to what holds none");
        return;
    }
    for (size_t i = 0; i < count; i++)
        APPEND(into->items, into->size, items[i]);
}

static size_t above_mark(const struct machine *machine)
{
    size_t count = 0;
    while (count < machine->depth && machine->stack[machine->depth - 1 - count])
        count++;
    return count;
}

static void push_group(struct machine *machine, enum pickled_type type, size_t count,
                       bool drops_mark)
{
    struct pickled *group = new_value(machine, (struct pickled){type});
    move_items(machine, count, drops_mark, group);
    push(machine, group);
}

static struct phrase phrase_of(const struct pickled *value)
{
    const bool is_string = value->type == PICKLED_TEXT || value->type == PICKLED_BYTES;
    return format_phrase("%.*s", is_string ? (int)MIN(value->size, 100) : 0,
                         is_string && value->bytes ? (const char *)value->bytes : "");
}

static void push_name(struct machine *machine, const struct pickled *module,
                      const struct pickled *name)
{
    static const char *const allowed[] = {"numpy.ndarray",
                                          "numpy.dtype",
                                          "numpy.core.multiarray._reconstruct",
                                          "numpy._core.multiarray._reconstruct",
                                          "numpy.core.multiarray.scalar",
                                          "numpy._core.multiarray.scalar",
                                          "numpy.core.numeric._frombuffer",
                                          "numpy._core.numeric._frombuffer",
                                          "_codecs.encode",
                                          "__builtin__.bytes"};
    const struct phrase full = format_phrase("%s.%s", phrase_of(module).text, phrase_of(name).text);
    for (size_t i = 0; i < COUNT_OF(allowed); i++) {
        if (strcmp(full.text, allowed[i]) == 0) {
            push_new(machine,
                     (struct pickled){PICKLED_NAME, .bytes = name->bytes, .size = name->size});
            return;
        }
    }
    fail(machine,
         format_phrase("would call the function %s. It was refused, and nothing was run", full.text)
             .text);
}

static struct pickled take_line(struct machine *machine)
{
    const uint8_t *newline = memchr(machine->at, '\n', (size_t)(machine->end - machine->at));
    const size_t size = (size_t)((newline ? newline : machine->end) - machine->at);
    const uint8_t *bytes = take(machine, size + 1);
    return (struct pickled){PICKLED_TEXT, .bytes = bytes, .size = bytes ? size : 0};
}

static void remember(struct machine *machine, uint64_t index)
{
    if (index >= machine->room) {
        fail(machine,
             format_phrase("numbers a value past its own length, or past %d", PICKLE_MAX_VALUES)
                 .text);
        return;
    }
    machine->memo_count += !machine->memo[index];
    machine->memo[index] = top(machine);
}

static void recall(struct machine *machine, uint64_t index)
{
    if (index >= machine->room || !machine->memo[index])
        fail(machine, "is damaged: it refers to a value that it never stored");
    else
        push(machine, machine->memo[index]);
}

/* Returns false for an opcode that is not a plain value. */
static bool read_value(struct machine *machine, int opcode)
{
    static const struct {
        int opcode;
        enum pickled_type type;
        size_t size; /* of the number, or of the length */
    } values[] = {
        {BININT1, PICKLED_INTEGER, 1},      {BININT2, PICKLED_INTEGER, 2},
        {BININT, PICKLED_INTEGER, 4},       {SHORT_BINSTRING, PICKLED_BYTES, 1},
        {SHORT_BINBYTES, PICKLED_BYTES, 1}, {BINSTRING, PICKLED_BYTES, 4},
        {BINBYTES, PICKLED_BYTES, 4},       {BINBYTES8, PICKLED_BYTES, 8},
        {BYTEARRAY8, PICKLED_BYTES, 8},     {SHORT_BINUNICODE, PICKLED_TEXT, 1},
        {BINUNICODE, PICKLED_TEXT, 4},      {BINUNICODE8, PICKLED_TEXT, 8},
        {EMPTY_TUPLE, PICKLED_SEQUENCE},    {EMPTY_LIST, PICKLED_SEQUENCE},
        {EMPTY_DICT, PICKLED_SEQUENCE},     {NONE, PICKLED_OTHER},
        {NEWFALSE, PICKLED_INTEGER},        {BINFLOAT, PICKLED_OTHER, 8},
    };
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        if (values[i].opcode != opcode)
            continue;
        if (values[i].type == PICKLED_BYTES || values[i].type == PICKLED_TEXT)
            push_string(machine, values[i].type, values[i].size);
        else
            push_new(machine, (struct pickled){values[i].type,
                                               (int32_t)take_number(machine, values[i].size)});
        return true;
    }
    return false;
}

static void step(struct machine *machine, int opcode)
{
    switch (opcode) {
    case PROTO:
    case FRAME:
        take(machine, opcode == PROTO ? 1 : 8);
        break;
    case MARK:
        push(machine, NULL);
        break;
    case NEWTRUE:
        push_integer(machine, 1);
        break;
    case LONG1:
        push_long(machine);
        break;
    case TUPLE:
        push_group(machine, PICKLED_SEQUENCE, above_mark(machine), true);
        break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        push_group(machine, PICKLED_SEQUENCE, (size_t)opcode - TUPLE1 + 1, false);
        break;
    case REDUCE:
        push_group(machine, PICKLED_OBJECT, 2, false);
        break;
    case APPEND_ONE:
    case BUILD:
    case SETITEM:
        move_items(machine, opcode == SETITEM ? 2 : 1, false, NULL);
        break;
    case APPENDS:
    case SETITEMS:
        move_items(machine, above_mark(machine), true, NULL);
        break;
    case GLOBAL:
    case INST: {
        const struct pickled module = take_line(machine), name = take_line(machine);
        push_name(machine, &module, &name);
        break;
    }
    case STACK_GLOBAL: {
        const struct pickled *name = pop(machine);
        push_name(machine, pop(machine), name);
        break;
    }
    case MEMOIZE:
        remember(machine, machine->memo_count);
        break;
    case BINPUT:
    case LONG_BINPUT:
        remember(machine, take_number(machine, opcode == BINPUT ? 1 : 4));
        break;
    case BINGET:
    case LONG_BINGET:
        recall(machine, take_number(machine, opcode == BINGET ? 1 : 4));
        break;
    default:
        if (!read_value(machine, opcode))
            fail(machine, format_phrase("has the opcode 0x%02x, which plain data of protocols 2 to "
                                        "5 does not need",
                                        opcode)
                              .text);
    }
}

enum status pickle_parse(struct pickle *pickle, const uint8_t *bytes, size_t size,
                         struct error *error)
{
    *pickle = (struct pickle){0};
    if (size == 0)
        return FAIL(error, ST_INVALID, "the file is empty");
    /* Every value takes a byte at least. */
    const size_t room = MIN(size + 1, PICKLE_MAX_VALUES);
    struct machine machine = {pickle,
                              bytes,
                              bytes + size,
                              xcalloc(room, sizeof(struct pickled *)),
                              xcalloc(room, sizeof(struct pickled *)),
                              room,
                              .error = error};
    error->status = ST_OK;
    for (int opcode; error->status == ST_OK && (opcode = (int)take_number(&machine, 1)) != STOP;)
        step(&machine, opcode);
    const struct pickled *root = top(&machine);
    pickle->root = error->status == ST_OK ? root : NULL;
    free(machine.stack);
    free(machine.memo);
    return error->status;
}

void pickle_release(struct pickle *pickle)
{
    for (size_t i = 0; i < pickle->value_count; i++) {
        free(pickle->values[i]->items);
        free(pickle->values[i]);
    }
    free(pickle->values);
    *pickle = (struct pickle){0};
}

const struct pickled *pickled_item(const struct pickled *value, size_t index)
{
    return value && value->items && index < value->size ? value->items[index] : NULL;
}

bool pickled_is(const struct pickled *value, const char *text)
{
    /* Protocol 2 of Python 3 writes bytes as a call that encodes their text. */
    if (value && value->type == PICKLED_OBJECT)
        value = pickled_item(pickled_item(value, 1), 0);
    return value && value->bytes && value->size == strlen(text) &&
           memcmp(value->bytes, text, value->size) == 0;
}

const struct pickled *pickled_get(const struct pickled *dictionary, const char *key)
{
    for (size_t i = 0; dictionary && dictionary->items && i < dictionary->size; i += 2)
        if (pickled_is(dictionary->items[i], key))
            return pickled_item(dictionary, i + 1);
    return NULL;
}
