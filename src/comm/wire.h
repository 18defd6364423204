/* Floats as they travel: whole, or rounded to the nearest 16-bit number, ties to even. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum compression { COMPRESS_NONE, COMPRESS_FP16, COMPRESS_BF16 };
/* Ends with NULL. */
extern const char *const compression_names[];

void wire_encode(enum compression, const float *from, uint16_t *to, size_t count);
void wire_decode(enum compression, const uint16_t *from, float *to, size_t count);
/* `from` holds floats or their 16-bit forms. */
void wire_add(enum compression, const void *from, float *to, size_t count);
