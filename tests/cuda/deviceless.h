/*
 * Lets the real cuDNN and cuBLASLt work with no GPU, by replacing the few of the program's pointers
 * into them that need one. cuDNN is told of a GPU, and chooses and builds its engines as for that.
 * cuBLASLt only takes its descriptors. Nothing is computed.
 */
#pragma once

#include "base/text.h"

struct deviceless_counts {
    int plans;             /* finalised */
    int packs, products;   /* handed over to be run */
    struct phrase refusal; /* cuDNN's words for the latest */
};
extern struct deviceless_counts deviceless_counts;

/* Before the back end is opened. The driver's double must show an A100 or an H100. */
enum status deviceless_start(struct error *);
