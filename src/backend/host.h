/* What the two back ends that run on the host share. Work is done by the time a call returns, so
 * their streams are always in order. */
#pragma once

#include "backend/backend.h"

struct host_device {
    struct device device;
    double events[DEVICE_EVENTS];
};

/* Also starts the thread team. */
void host_device_init(struct host_device *, const struct backend *, int threads);

size_t host_available_bytes(struct device *);
enum status host_allocate(struct device *, size_t bytes, void **, struct error *);
void host_deallocate(struct device *, void *, size_t bytes);
void host_copy(struct device *, enum stream, void *to, const void *from, size_t bytes);
void host_set(struct device *, enum stream, void *, uint8_t byte, size_t bytes);
void host_record(struct device *, enum stream, int event);
void host_wait(struct device *, enum stream, int event);
double host_seconds(struct device *, int from_event, int to_event);
enum status host_sync(struct device *, struct error *);

#define HOST_BACKEND_CALLS                                                                         \
    .uses_host_memory = true, .available_bytes = host_available_bytes, .allocate = host_allocate,  \
    .deallocate = host_deallocate, .copy = host_copy, .set = host_set, .record = host_record,      \
    .wait = host_wait, .seconds = host_seconds, .sync = host_sync
