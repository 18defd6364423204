/* How a batch gets from the host into a plan's inputs. */
#pragma once

#include "data/loader.h"
#include "engine/engine.h"
#include "record/record.h"

enum { BATCH_ARRAYS = 6 };

/* For a device with memory of its own. Zeroed, it holds nothing. */
struct uploads {
    struct device *device;
    void **pinned;
    int pinned_count;
    bool cannot_pin;
    /* The second buffer, which takes the next batch while a plan reads its own. */
    void *staged[BATCH_ARRAYS];
    struct batch_sizes staged_sizes;
};

/* Memory from xcalloc_pages, which must outlive the uploads. If the device refuses, copies still
 * work, and the record gets a warning. */
void uploads_pin(struct uploads *, void *, size_t bytes, json_t *record);
void uploads_pin_batch(struct uploads *, const struct loading *, const struct batch *,
                       json_t *record);
enum status uploads_add_buffer(struct uploads *, struct batch_sizes, struct error *);
void uploads_release(struct uploads *);

/* These enqueue on the copy stream. The first two make the plan's next run wait. */
void plan_upload(const struct plan *, const struct batch *);
void plan_take_staged(const struct plan *, const struct uploads *);
void uploads_stage(const struct uploads *, const struct loading *, const struct batch *);

/* A batch's arrays, and the inputs of a plan that they go to. */
extern const char *const batch_input_names[BATCH_ARRAYS];
void *batch_array(const struct batch *, int which);
