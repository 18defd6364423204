#include "data/formats/crc32c.h"

#include <pthread.h>
#include <string.h>

static uint32_t table[256];

static void fill_table(void)
{
    static const uint32_t polynomial = 0x82f63b78;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? polynomial : 0);
    }
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t add_words(uint32_t sum, const uint8_t *bytes,
                                                            size_t size)
{
    for (uint64_t word; size; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        sum = (uint32_t)__builtin_ia32_crc32di(sum, word);
    }
    return sum;
}
#endif

uint32_t crc32c(const uint8_t *bytes, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint32_t sum = UINT32_MAX;
    size_t at = 0;
    pthread_once(&once, fill_table);
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2")) {
        at = size - size % sizeof(uint64_t);
        sum = add_words(sum, bytes, at);
    }
#endif
    for (; at < size; at++)
        sum = sum >> 8 ^ table[(uint8_t)sum ^ bytes[at]];
    return ~sum;
}
