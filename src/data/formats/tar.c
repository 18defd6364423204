#include "data/formats/tar.h"

#include <inttypes.h>

struct header {
    char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], type, link[100];
    char magic[6], version[2], owner_name[32], group_name[32], major[8], minor[8], prefix[155],
        rest[12];
};
_Static_assert(sizeof(struct header) == TAR_BLOCK, "a header is one block");

static const char ZEROS[TAR_BLOCK];

/* Octal, or GNU's big-endian bytes after a set high bit. Negative if it is out of range. */
static int64_t parse_field(const char *field, size_t size)
{
    if (!(*field & 0x80))
        return strtoll(format_phrase("%.*s", (int)size, field).text, NULL, 8);
    int64_t value = *field & 0x7f;
    for (size_t i = 1; i < size; i++) {
        if (value >> 48)
            return -1;
        value = value << 8 | (uint8_t)field[i];
    }
    return value;
}

static int64_t checksum_of(const struct header *header)
{
    int64_t sum = 0;
    for (size_t i = 0; i < sizeof *header; i++)
        sum += ((const uint8_t *)header)[i];
    for (size_t i = 0; i < sizeof header->checksum; i++)
        sum += ' ' - (uint8_t)header->checksum[i];
    return sum;
}

static bool is_sound(const struct header *header)
{
    return parse_field(header->checksum, sizeof header->checksum) == checksum_of(header);
}

bool looks_like_tar(struct window_reader *window)
{
    const struct header *header = (const struct header *)window_at(window, 0, TAR_BLOCK);
    return header && is_sound(header);
}

/* Records of the form "LENGTH key=value\n", which speak for the next member. */
static void read_pax(const char *records, struct tar_member *member)
{
    for (size_t left = strlen(records), length; left; records += length, left -= length) {
        char *key;
        length = strtoul(records, &key, 10);
        if (length > left || length < (size_t)(key - records) + strlen(" k=\n"))
            return;
        const int value_length = (int)(records + length - key) - (int)strlen(" path=\n");
        if (starts_with(key, " path=") && value_length > 0)
            snprintf(member->name, sizeof member->name, "%.*s", value_length,
                     key + strlen(" path="));
        if (starts_with(key, " size="))
            member->size = strtoll(key + strlen(" size="), NULL, 10);
    }
}

static void read_extension(struct window_reader *window, char type, int64_t at, int64_t size,
                           struct tar_member *member)
{
    char text[WINDOW_BYTES + 1] = "";
    const uint8_t *bytes = window_at(window, at, MIN(size, WINDOW_BYTES));
    if (bytes)
        memcpy(text, bytes, (size_t)MIN(size, WINDOW_BYTES));
    if (type == 'L')
        memcpy(member->name, text, sizeof text);
    else
        read_pax(text, member);
}

static void take_name(const struct header *header, struct tar_member *member)
{
    /* GNU's own format has times where POSIX has the prefix. */
    const bool has_prefix =
        memcmp(header->magic, "ustar", sizeof header->magic) == 0 && *header->prefix;
    if (!*member->name)
        snprintf(member->name, sizeof member->name, "%.*s%s%.100s", has_prefix ? 155 : 0,
                 header->prefix, has_prefix ? "/" : "", header->name);
}

enum status tar_next(struct window_reader *window, int64_t *at, struct tar_member *member,
                     struct error *error)
{
    *member->name = '\0';
    member->size = -1;
    for (;;) {
        const uint8_t *block = window_at(window, *at, TAR_BLOCK);
        if (!block)
            return FAIL(error, ST_INVALID,
                        "the tar is cut short at %" PRId64 " bytes: its end is missing",
                        window->size);
        const struct header header = *(const struct header *)block;
        if (memcmp(&header, ZEROS, TAR_BLOCK) == 0) {
            *member->name = '\0';
            return ST_OK;
        }
        const bool is_extension = header.type == 'x' || header.type == 'L' || header.type == 'K';
        const int64_t size = member->size >= 0 && !is_extension
                                 ? member->size
                                 : parse_field(header.size, sizeof header.size);
        if (!is_sound(&header) || size < 0)
            return FAIL(error, ST_INVALID, "the tar header at byte %" PRId64 " is damaged", *at);
        member->at = *at + TAR_BLOCK;
        if (size > window->size - member->at)
            return FAIL(error, ST_INVALID,
                        "the tar is cut short at %" PRId64 " bytes, inside %.100s", window->size,
                        header.name);
        *at = member->at + round_up(size, TAR_BLOCK);
        if (header.type == 'x' || header.type == 'L')
            read_extension(window, header.type, member->at, size, member);
        if (is_extension)
            continue;
        take_name(&header, member);
        member->size = size;
        member->is_link = header.type == '1' || header.type == '2';
        if (*member->name && (member->is_link || header.type == '0' || header.type == '\0'))
            return ST_OK;
        *member->name = '\0';
        member->size = -1;
    }
}

int64_t tar_write_file(FILE *stream, const char *name, const void *bytes, size_t size)
{
    struct header header = {.mode = "0000644",
                            .owner = "0000000",
                            .group = "0000000",
                            .time = "00000000000",
                            .type = '0',
                            .magic = "ustar",
                            .version = {'0', '0'}};
    const int64_t padded = round_up((int64_t)size, TAR_BLOCK);
    snprintf(header.name, sizeof header.name, "%s", name);
    snprintf(header.size, sizeof header.size, "%011o", (unsigned)size);
    snprintf(header.checksum, sizeof header.checksum, "%06o",
             (unsigned)checksum_of(&header) & 0777777);
    fwrite(&header, sizeof header, 1, stream);
    fwrite(bytes, 1, size, stream);
    fwrite(ZEROS, 1, (size_t)padded - size, stream);
    return TAR_BLOCK + padded;
}

int64_t tar_write_end(FILE *stream)
{
    fwrite(ZEROS, 1, TAR_BLOCK, stream);
    fwrite(ZEROS, 1, TAR_BLOCK, stream);
    return 2L * TAR_BLOCK;
}
