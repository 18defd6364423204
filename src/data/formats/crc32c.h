#pragma once

#include <stddef.h>
#include <stdint.h>

/* Castagnoli's checksum, which zlib does not have. Thread-safe. */
uint32_t crc32c(const uint8_t *bytes, size_t size);
