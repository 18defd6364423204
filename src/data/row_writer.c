/* The rows go straight to their place. Header and targets are written last, in front of them, and
 * the header's padding takes up whatever room fewer rows leave. */
#include "data/row_writer.h"

#include "base/memory.h"

#include <errno.h>

enum { HEADER_ROOM = 1024 };

static size_t row_bytes(const struct shape *shape)
{
    return shape->dtype == DT_ABSENT ? 0 : shape_bytes(shape) / (size_t)shape->dim[0];
}

enum status row_writer_open(struct row_writer *writer, const char *path, struct error *error)
{
    TRY(atomic_file_open(&writer->file, path, error));
    writer->held_targets = xcalloc(shape_bytes(&writer->targets), 1);
    writer->rows_at = HEADER_ROOM + shape_bytes(&writer->targets);
    fseeko(writer->file.stream, (off_t)writer->rows_at, SEEK_SET);
    return ST_OK;
}

enum status row_writer_add(struct row_writer *writer, const void *row, const int64_t *targets,
                           struct error *error)
{
    const size_t size = row_bytes(&writer->targets);
    if (size)
        memcpy((char *)writer->held_targets + (size_t)writer->count * size, targets, size);
    writer->count++;
    if (fwrite(row, row_bytes(&writer->rows), 1, writer->file.stream) != 1)
        return FAIL(error, ST_IO, "cannot write %s: %s", writer->file.path, strerror(errno));
    return ST_OK;
}

static void write_front(const struct row_writer *writer)
{
    struct shape rows = writer->rows, targets = writer->targets;
    json_t *header = json_object();
    size_t offset = 0;
    rows.dim[0] = targets.dim[0] = writer->count;
    if (targets.dtype != DT_ABSENT)
        safetensors_describe(header, "target", &targets, &offset);
    safetensors_describe(header, writer->name, &rows, &offset);
    if (writer->metadata)
        json_object_set(header, "__metadata__", writer->metadata);
    fseeko(writer->file.stream, 0, SEEK_SET);
    safetensors_write_header(header, writer->rows_at - shape_bytes(&targets), writer->file.stream);
    fwrite(writer->held_targets, 1, shape_bytes(&targets), writer->file.stream);
    json_decref(header);
}

enum status row_writer_finish(struct row_writer *writer, enum status status, struct error *error)
{
    if (status == ST_OK) {
        write_front(writer);
        status = atomic_file_commit(&writer->file, error);
    }
    atomic_file_discard(&writer->file);
    free(writer->held_targets);
    return status;
}
