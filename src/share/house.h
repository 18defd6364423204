/* The tenants while they run: their processes, their seats, and what they have replied. */
#pragma once

#include "share/caretaker.h"
#include "share/tenancy.h"

#include <hwloc.h>

struct resident {
    const struct tenant *tenant;
    pid_t process; /* green tenants are threads of one */
    int channel;
    hwloc_bitmap_t cpus; /* on a CPU: where it may run */
    json_t *entry;       /* in the record's "tenants" */
    json_t *reply;       /* its latest */
    bool is_awaited;
};

struct house {
    const struct share_config *config;
    const struct tenants *tenants;
    struct progress *progress;
    struct caretaker caretaker;
    json_t *arrangement;
    enum share_mode mode;
    bool is_on_gpu;
    struct resident residents[MOST_TENANTS];
    int count; /* that have been started */
};

/* Once the device is arranged. Call house_empty even if this fails. */
enum status house_fill(struct house *, json_t *record, struct error *);
/* Ends every tenant: by closing its channel, or else by force. */
void house_empty(struct house *, bool is_orderly);

/* To residents `first` to `first + count - 1`. Takes over the order. */
void house_order(struct house *, int first, int count, json_t *order);
/* Waits so long at most for replies, and says if none is awaited any more. Fails, and marks its
 * entry, if any tenant has failed or died while `phase`. */
enum status house_listen(struct house *, double seconds, const char *phase, bool *is_done,
                         struct error *);

/* Both of those, for an order that has no details. */
enum status house_ask(struct house *, int first, int count, enum order, const char *phase,
                      struct error *);

/* Asks the kernel, the driver or the daemon whether the mode is in force, and says how that is
 * known. */
enum status prove_mode(const struct house *, struct phrase *proof, struct error *);

/* Measures those residents at once. `results` get each one's figures, and `whole` gets those
 * of the device. `progress` goes from `from` to `to`. */
struct share_round {
    int first, count;
    const char *phase;
    double from, to;
};
enum status measure_round(struct house *, struct share_round, json_t **results, json_t *whole,
                          struct error *);
