#pragma once

#include <jansson.h>

/* The record's "system" object, apart from the libraries that back ends add. */
json_t *inventory_collect(void);
