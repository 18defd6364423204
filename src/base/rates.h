#pragma once

#include "base/error.h"

/* "25Gbit", "3.1 GB/s" or "8x200Gbps", in bytes a second. Bad input unless it says whether it
 * counts bits or bytes. The error does not name the flag. */
enum status parse_byte_rate(const char *text, double *rate, struct error *);
