#include "comm/schedule.h"

#include "base/memory.h"

/* A ring sends the fewest bytes, and a tree takes the fewest rounds. */
static bool uses_ring(const struct operation *operation)
{
    enum { LEAST_BLOCK = 16 << 10, ALWAYS_FROM = 1 << 20 };
    if (operation->kind == ALL_REDUCE || operation->kind == BROADCAST)
        return operation->compression != COMPRESS_NONE ||
               operation->bytes >= MIN((size_t)operation->ranks * LEAST_BLOCK, ALWAYS_FROM);
    return operation->kind == REDUCE_SCATTER || operation->kind == ALL_GATHER;
}

static bool has_blocks(const struct operation *operation)
{
    return uses_ring(operation) && operation->kind != BROADCAST;
}

static int floor_log2(int value)
{
    return 31 - __builtin_clz((unsigned)value);
}

size_t operation_block_bytes(const struct operation *operation)
{
    return (size_t)round_up(divide_up((int64_t)operation->bytes, operation->ranks), sizeof(float));
}

int64_t operation_pieces(const struct operation *operation)
{
    return divide_up(
        (int64_t)(has_blocks(operation) ? operation_block_bytes(operation) : operation->bytes),
        SLICE_BYTES);
}

int operation_rounds(const struct operation *operation)
{
    if (has_blocks(operation))
        return (operation->kind == ALL_REDUCE ? 2 : 1) * (operation->ranks - 1);
    if (operation->kind == TRANSFER)
        return 1;
    return uses_ring(operation) ? 2 : floor_log2(operation->ranks) + 2;
}

static struct slice slice_of(size_t start, size_t end, int64_t piece, int peer)
{
    const size_t offset = MIN(start + (size_t)piece * SLICE_BYTES, end);
    return (struct slice){peer, offset, MIN(end - offset, SLICE_BYTES)};
}

static int wrap(const struct operation *operation, int rank)
{
    return (rank % operation->ranks + operation->ranks) % operation->ranks;
}

static struct slice slice_of_block(const struct operation *operation, int block, int64_t piece,
                                   int peer)
{
    const size_t size = operation_block_bytes(operation),
                 start = (size_t)wrap(operation, block) * size;
    return slice_of(start, MIN(start + size, operation->bytes), piece, wrap(operation, peer));
}

/* A block gathers its sum on the way round to its owner, and then goes round once more. */
static struct round ring_round(const struct operation *operation, int64_t piece, int round)
{
    const int rank = operation->rank, summing = operation->ranks - 1;
    const int step = operation->kind == ALL_GATHER ? round + summing : round;
    return (struct round){slice_of_block(operation, rank - step - 1, piece, rank + 1),
                          slice_of_block(operation, rank - step - 2, piece, rank - 1),
                          .combines = step < summing, .publishes = step == summing};
}

/* A negative rank is nobody. */
static struct round between(const struct operation *operation, int64_t piece, int to, int from)
{
    return (struct round){slice_of(0, to < 0 ? 0 : operation->bytes, piece, to),
                          slice_of(0, from < 0 ? 0 : operation->bytes, piece, from)};
}

/* Partners at distances 1, 2, 4 and so on exchange all that they have. Ranks past the last power of
 * two hand in their part first, and get the result last. */
static struct round doubling_round(const struct operation *operation, int64_t piece, int round)
{
    const int rank = operation->rank, levels = floor_log2(operation->ranks), core = 1 << levels;
    const int extra = rank + core < operation->ranks ? rank + core : -1;
    if (round > levels)
        return between(operation, piece, extra, rank - core);
    const int partner = round && rank < core ? rank ^ 1 << (round - 1) : -1;
    struct round exchange = round ? between(operation, piece, partner, partner)
                                  : between(operation, piece, rank - core, extra);
    exchange.combines = true;
    return exchange;
}

static int rank_at(const struct operation *operation, int place)
{
    return place < 0 || place >= operation->ranks ? -1 : wrap(operation, place + operation->root);
}

static struct round broadcast_round(const struct operation *operation, int64_t piece, int round)
{
    const int place = wrap(operation, operation->rank - operation->root), reach = 1 << round;
    if (uses_ring(operation))
        return between(operation, piece, round ? rank_at(operation, place + 1) : -1,
                       round ? -1 : rank_at(operation, place - 1));
    return between(operation, piece, place < reach ? rank_at(operation, place + reach) : -1,
                   place < 2 * reach ? rank_at(operation, place - reach) : -1);
}

struct round operation_round(const struct operation *operation, int64_t piece, int round)
{
    if (has_blocks(operation))
        return ring_round(operation, piece, round);
    if (operation->kind == BROADCAST)
        return broadcast_round(operation, piece, round);
    if (operation->kind == TRANSFER)
        return between(operation, piece,
                       operation->rank == operation->root ? operation->target : -1,
                       operation->rank == operation->target ? operation->root : -1);
    return doubling_round(operation, piece, round);
}
