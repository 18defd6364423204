/* A square matrix product on random data, in the device's precision and by a checked kernel. */
#pragma once

#include "bench/rate.h"
#include "engine/choices.h"

struct product {
    struct choices choices;
    struct scratch scratch;
    const struct choice *choice;
    struct operands operands;
    size_t bytes; /* of one matrix */
};

/* Whether the device has memory to spare for one of this side. */
bool product_fits(struct device *, int64_t side);

/* ST_UNSUPPORTED if only the plain kernel is left for it, which would say nothing of the device.
 * It must be released, also on failure. */
enum status product_init(struct product *, struct device *, int64_t side, struct error *);
void product_release(struct product *);

/* Its context is the product. */
struct burst product_burst(struct product *);
/* Checks the kernel again afterwards. The timing must be released, also on failure. */
enum status product_measure(struct product *, const struct burst *, double seconds, struct rate *,
                            struct error *);

/* All of the above. */
enum status measure_product(struct device *, int64_t side, double seconds, struct rate *,
                            struct error *);
