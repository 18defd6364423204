#include "workloads/feed/upload.h"

#include "base/memory.h"

const char *const batch_input_names[BATCH_ARRAYS] = {"input",  "target",         "lengths",
                                                     "prefix", "target_lengths", "real_target"};

void *batch_array(const struct batch *batch, int which)
{
    return (void *[]){batch->input,  batch->targets,        batch->lengths,
                      batch->prefix, batch->target_lengths, batch->real_targets}[which];
}

static size_t size_of(struct batch_sizes sizes, int which)
{
    return (size_t[]){sizes.input,  sizes.targets,        sizes.lengths,
                      sizes.prefix, sizes.target_lengths, sizes.real_targets}[which];
}

void uploads_pin(struct uploads *uploads, void *memory, size_t bytes, json_t *record)
{
    struct device *device = uploads->device;
    struct error error;
    if (!memory || !device->backend->pin || uploads->cannot_pin)
        return;
    uploads->cannot_pin = device->backend->pin(device, memory, whole_pages(bytes), &error) != ST_OK;
    if (uploads->cannot_pin)
        record_warn(record, "Copies to the GPU are slower than they could be: %s.", error.text);
    else
        APPEND(uploads->pinned, uploads->pinned_count, memory);
}

void uploads_pin_batch(struct uploads *uploads, const struct loading *loading,
                       const struct batch *batch, json_t *record)
{
    for (int i = 0; i < BATCH_ARRAYS; i++)
        uploads_pin(uploads, batch_array(batch, i), size_of(batch_sizes(loading, batch->bucket), i),
                    record);
}

enum status uploads_add_buffer(struct uploads *uploads, struct batch_sizes sizes,
                               struct error *error)
{
    struct device *device = uploads->device;
    uploads->staged_sizes = sizes;
    for (int i = 0; i < BATCH_ARRAYS; i++)
        if (size_of(sizes, i))
            TRY(device->backend->allocate(device, size_of(sizes, i), &uploads->staged[i], error));
    return ST_OK;
}

void uploads_release(struct uploads *uploads)
{
    struct device *device = uploads->device;
    for (int i = 0; i < BATCH_ARRAYS; i++)
        if (uploads->staged[i])
            device->backend->deallocate(device, uploads->staged[i],
                                        size_of(uploads->staged_sizes, i));
    for (int i = 0; i < uploads->pinned_count; i++)
        device->backend->unpin(device, uploads->pinned[i]);
    free(uploads->pinned);
    *uploads = (struct uploads){0};
}

static void fill_inputs(const struct plan *plan, void *const from[BATCH_ARRAYS])
{
    struct device *device = plan->engine->device;
    const struct backend *backend = device->backend;
    for (int i = 0; i < BATCH_ARRAYS; i++)
        if (from[i] && graph_find(&plan->graph, batch_input_names[i]))
            backend->copy(device, STREAM_COPY, plan_address(plan, batch_input_names[i]), from[i],
                          shape_bytes(plan_shape(plan, batch_input_names[i])));
    backend->record(device, STREAM_COPY, EVENT_INPUT_READY);
    backend->wait(device, STREAM_COMPUTE, EVENT_INPUT_READY);
}

void plan_upload(const struct plan *plan, const struct batch *batch)
{
    void *from[BATCH_ARRAYS];
    for (int i = 0; i < BATCH_ARRAYS; i++)
        from[i] = batch_array(batch, i);
    fill_inputs(plan, from);
}

void plan_take_staged(const struct plan *plan, const struct uploads *uploads)
{
    fill_inputs(plan, uploads->staged);
}

void uploads_stage(const struct uploads *uploads, const struct loading *loading,
                   const struct batch *batch)
{
    struct device *device = uploads->device;
    for (int i = 0; i < BATCH_ARRAYS; i++)
        if (uploads->staged[i])
            device->backend->copy(device, STREAM_COPY, uploads->staged[i], batch_array(batch, i),
                                  size_of(batch_sizes(loading, batch->bucket), i));
}
