/* Turns an input into files, and mends the checksums that would stop nearly every mutation. */
#include "fuzz.h"

#include "base/memory.h"
#include "data/formats/crc32c.h"
#include "data/formats/tar.h"

#include <string.h>

static const char MARK[] = "\n==> ";

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names. */
enum status __real_mapped_file_open(struct mapped_file *, const char *, struct error *);
enum status __wrap_mapped_file_open(struct mapped_file *, const char *, struct error *);
void __real_mapped_file_release(struct mapped_file *);
void __wrap_mapped_file_release(struct mapped_file *);
void __wrap_mapped_file_drop_pages(const struct mapped_file *);

/* ASan sees a read past the end of an allocation, but not past that of a mapping. */
enum status __wrap_mapped_file_open(struct mapped_file *file, const char *path, struct error *error)
{
    TRY(__real_mapped_file_open(file, path, error));
    struct mapped_file mapped = *file;
    if (mapped.size)
        file->bytes = memcpy(xcalloc(mapped.size, 1), mapped.bytes, mapped.size);
    __real_mapped_file_release(&mapped);
    return ST_OK;
}

void __wrap_mapped_file_release(struct mapped_file *file)
{
    free((void *)file->bytes);
    *file = (struct mapped_file){0};
}

void __wrap_mapped_file_drop_pages(const struct mapped_file *file)
{
    (void)file;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void mend_tar(struct input tar)
{
    enum { CHECKSUM_AT = 148, CHECKSUM_BYTES = 8, MAGIC_AT = 257 };
    for (char *block = tar.bytes; block + TAR_BLOCK <= tar.bytes + tar.size; block += TAR_BLOCK) {
        if (block[MAGIC_AT] != 'u')
            continue;
        unsigned sum = 0;
        memset(block + CHECKSUM_AT, ' ', CHECKSUM_BYTES);
        for (int i = 0; i < TAR_BLOCK; i++)
            sum += (uint8_t)block[i];
        snprintf(block + CHECKSUM_AT, CHECKSUM_BYTES, "%06o", sum);
    }
}

static void append_checksum(char *bytes, size_t size)
{
    const uint32_t sum = crc32c((uint8_t *)bytes, size),
                   masked = (sum >> 15 | sum << 17) + 0xa282ead8;
    memcpy(bytes + size, &masked, sizeof masked);
}

static void mend_tfrecords(struct input file)
{
    enum { HEADER = 12, FRAME = 16 };
    for (size_t at = 0; at + FRAME <= file.size;) {
        const uint64_t length = little_endian((uint8_t *)file.bytes + at, sizeof length);
        append_checksum(file.bytes + at, sizeof length);
        if (length > file.size - at - FRAME)
            return;
        append_checksum(file.bytes + at + HEADER, length);
        at += FRAME + length;
    }
}

/* The header is given as a line, so that it can change its length. */
static void write_header_length(FILE *stream, struct input content)
{
    const char *newline = memchr(content.bytes, '\n', content.size);
    if (newline && *content.bytes == '{')
        fwrite(&(uint64_t){(uint64_t)(newline - content.bytes + 1)}, sizeof(uint64_t), 1, stream);
}

const char *write_input(const char *name, struct input content)
{
    static struct phrase path;
    struct error ignored;
    path = format_phrase(INPUT_FOLDER "/%s", name);
    char *folder = folder_of(path.text);
    FILE *stream = make_folders(folder, &ignored) == ST_OK ? fopen(path.text, "we") : NULL;
    free(folder);
    if (!stream)
        return path.text;
    if (ends_with(name, ".tar"))
        mend_tar(content);
    if (ends_with(name, ".tfrecord"))
        mend_tfrecords(content);
    if (ends_with(name, ".safetensors"))
        write_header_length(stream, content);
    fwrite(content.bytes, 1, content.size, stream);
    fclose(stream);
    return path.text;
}

/* Never one that leads out of the folder. */
static struct phrase name_at(const char *line)
{
    struct phrase name = format_phrase("%.*s", (int)MIN(strcspn(line, "\n"), 200), line);
    for (char *dots; (dots = strstr(name.text, ".."));)
        *dots = '_';
    return name;
}

struct phrase write_files(struct input input)
{
    const struct phrase opened = format_phrase(INPUT_FOLDER "/%s", name_at(input.bytes).text);
    char *end = input.bytes + input.size, *at = memmem(input.bytes, input.size, MARK, strlen(MARK));
    while (at) {
        const struct phrase name = name_at(at + strlen(MARK));
        char *start = MIN(at + strlen(MARK) + strlen(name.text) + 1, end);
        at = memmem(start, (size_t)(end - start), MARK, strlen(MARK));
        write_input(name.text, (struct input){start, (size_t)((at ? at : end) - start)});
    }
    return opened;
}
