#include "data/formats/idx_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/host_memory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { TYPE_UNSIGNED_BYTE = 0x08, TYPE_LAST = 0x0e, MAX_SIDE = 1 << 16 };

bool looks_like_idx(const uint8_t *start, size_t size)
{
    if (size >= 2 && start[0] == 0x1f && start[1] == 0x8b)
        return true;
    return size >= 4 && !start[0] && !start[1] && start[2] >= TYPE_UNSIGNED_BYTE &&
           start[2] <= TYPE_LAST && start[3] > 0;
}

static enum status check_stream(gzFile stream, const char *tensor, struct error *error)
{
    int code;
    const char *cause = gzerror(stream, &code);
    if (code == Z_OK)
        return ST_OK;
    /* zlib puts "<fd:N>: " first. */
    return FAIL(error, ST_INVALID, "the %s are %s (%s)", tensor,
                code == Z_BUF_ERROR ? "cut short" : "damaged",
                strstr(cause, ": ") ? strstr(cause, ": ") + 2 : cause);
}

static enum status read_header(struct idx_file *file, gzFile stream, int rank, const char *tensor,
                               struct error *error)
{
    uint8_t header[16];
    const size_t wanted = 4 + 4 * (size_t)rank, got = gzfread(header, 1, wanted, stream);
    if (got >= 4 && (header[0] || header[1] || !looks_like_idx(header, got)))
        return FAIL(error, ST_INVALID, "not an IDX file of %s", tensor);
    if (got >= 4 && (header[2] != TYPE_UNSIGNED_BYTE || header[3] != rank))
        return FAIL(error, ST_INVALID,
                    "holds %d axes of type 0x%02x, but %s have %d of unsigned bytes (0x08)",
                    header[3], header[2], tensor, rank);
    if (got < wanted) {
        TRY(check_stream(stream, tensor, error));
        return FAIL(error, ST_INVALID, "the header of the %s is cut short", tensor);
    }

    double bytes = 1;
    for (size_t axis = 0; axis < (size_t)rank; axis++) {
        for (size_t i = 0; i < 4; i++)
            file->dim[axis] = file->dim[axis] << 8 | header[4 + 4 * axis + i];
        bytes *= (double)file->dim[axis];
    }
    if (bytes == 0)
        return FAIL(error, ST_INVALID, "holds no %s", tensor);
    if (bytes > (double)IDX_MAX_BYTES || MAX(file->dim[1], file->dim[2]) > MAX_SIDE)
        return FAIL(error, ST_INVALID, "claims %s of %s; the limits are %s and %d pixels a side",
                    format_bytes(bytes).text, tensor, format_bytes((double)IDX_MAX_BYTES).text,
                    MAX_SIDE);
    file->size = (size_t)bytes;
    return ST_OK;
}

/* The buffer grows with what really arrives, so a false header costs nothing. */
static enum status read_body(struct idx_file *file, gzFile stream, const char *tensor,
                             struct error *error)
{
    size_t done = 0;
    for (size_t room = 0; done == room && done < file->size;) {
        room = MIN(file->size, MAX(2 * room, (size_t)64 << 20));
        if (room - done > host_memory_available())
            return FAIL(error, ST_NO_MEMORY, "%s of %s do not fit in memory",
                        format_bytes((double)file->size).text, tensor);
        file->bytes = xrealloc(file->bytes, room, 1);
        done += gzfread(file->bytes + done, 1, room - done, stream);
    }
    /* Reading on to the end is also what makes zlib verify its checksum. */
    const bool has_more = gzgetc(stream) != -1;
    TRY(check_stream(stream, tensor, error));
    if (done < file->size)
        return FAIL(error, ST_INVALID, "the %s are cut short: %zu bytes of the %zu in the header",
                    tensor, done, file->size);
    if (has_more)
        return FAIL(error, ST_INVALID, "the %s go on past the %zu bytes in the header", tensor,
                    file->size);
    return ST_OK;
}

enum status idx_file_read(struct idx_file *file, const char *path, int rank, struct error *error)
{
    const char *tensor = rank == 1 ? "labels" : "images";
    int descriptor;
    size_t size;
    *file = (struct idx_file){0};
    TRY(file_open_regular(path, &descriptor, &size, error));
    gzFile stream = gzdopen(descriptor, "rb");
    if (!stream) {
        close(descriptor);
        return FAIL(error, ST_NO_MEMORY, "%s: out of memory", path);
    }
    gzbuffer(stream, 1 << 17);
    enum status status = read_header(file, stream, rank, tensor, error);
    if (status == ST_OK)
        status = read_body(file, stream, tensor, error);
    gzclose(stream);
    if (status == ST_OK)
        return ST_OK;
    idx_file_release(file);
    return error_prefix(error, "%s", path);
}

void idx_file_release(struct idx_file *file)
{
    free(file->bytes);
    *file = (struct idx_file){0};
}
