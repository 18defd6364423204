/* A thread takes a block of one head's queries against all of its keys, which is all it stores. */
#include "backend/cpu/simd/curves.h"
#include "backend/cpu/simd/product.h"

enum { USUAL_QUERIES = 11 * TILE_ROWS, FEWEST_QUERIES = 2 * TILE_ROWS, BLOCK_PAIRS = 40 * 1024 };

/* One thread's workspace. */
struct desk {
    float *weights, *d_weights, *kept, *sums, *scratch;
    int64_t step; /* between the rows of the first two */
};

static int64_t head_count(const struct call *call)
{
    return call->in[ATTENTION_QUERIES].dim[0] * ATTRS(attention_attrs, call)->heads;
}

static int64_t threads_of_head(const struct kernel *kernel)
{
    return MAX(kernel->device->threads / head_count(kernel->call), 1);
}

/* Large blocks pack the keys less often, and small ones pass over more of what is masked. */
static int64_t block_queries(const struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const int64_t queries = call->in[ATTENTION_QUERIES].dim[1];
    const int64_t best = ATTRS(attention_attrs, call)->causal
                             ? USUAL_QUERIES
                             : MAX(BLOCK_PAIRS / attention_keys(call), USUAL_QUERIES);
    const int64_t most =
        MIN(best, MAX(divide_up(queries, threads_of_head(kernel)), FEWEST_QUERIES));
    return round_up(divide_up(queries, divide_up(queries, most)), TILE_ROWS);
}

static int64_t blocks_of_head(const struct kernel *kernel)
{
    return divide_up(kernel->call->in[ATTENTION_QUERIES].dim[1], block_queries(kernel));
}

/* The tasks that share a head's gradient. With several, there are no more in all than threads. */
static int64_t shares_of_head(const struct kernel *kernel)
{
    return kernel->op == &op_attention ? 1 : MIN(threads_of_head(kernel), blocks_of_head(kernel));
}

/* Padding is multiplied like the rest, so that a step's work depends on its shape alone. */
static int64_t keys_for_block(const struct call *call, int64_t queries_end)
{
    return ATTRS(attention_attrs, call)->causal ? MIN(queries_end, attention_keys(call))
                                                : attention_keys(call);
}

static int64_t row_step(const struct call *call)
{
    return round_up(attention_keys(call), LINE) + LINE;
}

/* Room for a block's results and for the gradients of a head's keys and values, where those cannot
 * be summed in the outputs. */
static int64_t sums_floats(const struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const int64_t head_size = attention_width(call) / ATTRS(attention_attrs, call)->heads;
    const int64_t rows =
        NARROW || shares_of_head(kernel) > 1 ? block_queries(kernel) + 2 * attention_keys(call) : 0;
    return round_up(rows * head_size, LINE);
}

static int64_t desk_floats(const struct kernel *kernel)
{
    const struct call *call = kernel->call;
    return (2 * block_queries(kernel) + 1) * row_step(call) + sums_floats(kernel) +
           product_scratch_floats(MAX(attention_keys(call), block_queries(kernel)));
}

static struct desk desk_at(const struct kernel *kernel, float *workspace, int64_t index)
{
    const int64_t step = row_step(kernel->call), block = block_queries(kernel) * step;
    float *mine = workspace + index * desk_floats(kernel);
    float *sums = mine + 2 * block + step;
    return (struct desk){mine, mine + block, mine + 2 * block, sums, sums + sums_floats(kernel),
                         step};
}

/* One head's part of an output. Products add up in `sums`, which in fp32 is that part itself. */
struct outlet {
    element *rows;
    int64_t step;
    float *sums;
    int64_t sums_step;
};

INLINE struct outlet outlet_at(const struct head *head, element *rows, int64_t step, float *room)
{
    return (struct outlet){rows, step, NARROW ? room : (float *)rows, NARROW ? head->size : step};
}

INLINE void deliver(const struct head *head, struct outlet outlet, int64_t rows)
{
    for (int64_t row = 0; NARROW && row < rows; row++)
        FOR_VECTORS(c, n, 0, head->size,
                    store_n(outlet.rows + row * outlet.step + c,
                            load_n(outlet.sums + row * outlet.sums_step + c, n), n););
}

static bool prepare_attention(struct kernel *kernel)
{
    const struct call *call = kernel->call;
    const int64_t queries = call->in[ATTENTION_QUERIES].dim[1];
    const double products = kernel->op == &op_attention ? 2 : 5;
    double pairs = 0;
    for (int64_t first = 0; first < queries; first += block_queries(kernel)) {
        const int64_t end = MIN(first + block_queries(kernel), queries);
        pairs += (double)((end - first) * keys_for_block(call, end));
    }
    kernel->executed_flops =
        2 * products * pairs * (double)(call->in[0].dim[0] * attention_width(call));
    kernel->workspace_bytes =
        (size_t)(kernel->device->threads * desk_floats(kernel)) * sizeof(float);
    return true;
}

struct block {
    const struct call *call;
    struct head head;
    struct desk desk;
    int64_t first, queries, keys;
    struct matrix query_rows, key_rows, value_rows;
};

static struct block block_of(const struct kernel *kernel, const struct operands *operands,
                             int64_t number, int64_t first)
{
    const struct head head = attention_head(kernel->call, operands->in, number);
    const element *queries = operands->in[ATTENTION_QUERIES], *memory = operands->in[head.key_slot];
    const int64_t end = MIN(first + block_queries(kernel), head.queries);
    return (struct block){kernel->call,
                          head,
                          desk_at(kernel, operands->workspace, omp_get_thread_num()),
                          first,
                          end - first,
                          keys_for_block(kernel->call, end),
                          {queries + head.query_at + first * head.query_stride, head.query_stride},
                          {memory + head.key_at, head.key_stride},
                          {memory + head.value_at, head.key_stride}};
}

/* to[query][key] = the dot product of their rows */
static void pair_up(const struct block *block, struct matrix by_query, struct matrix by_key,
                    float *to)
{
    by_key.is_transposed = true;
    multiply(&(struct product){block->queries, block->keys, block->head.size, by_query, by_key,
                               .out = to, .out_step = block->desk.step},
             block->desk.scratch);
}

/* Each row of a desk is finished in place, as elements from its start. */
INLINE struct matrix finished_rows(const struct block *block, const float *pairs,
                                   bool is_transposed)
{
    return (struct matrix){(const element *)pairs, block->desk.step * PER_TERM, is_transposed};
}

/* to[query] = the sum over keys of pairs[query][key] times by_key[key] */
static void gather_keys(const struct block *block, const float *pairs, struct matrix by_key,
                        element *to, int64_t step)
{
    const struct outlet outlet = outlet_at(&block->head, to, step, block->desk.sums);
    multiply(&(struct product){block->queries, block->head.size, block->keys,
                               finished_rows(block, pairs, false), by_key, .out = outlet.sums,
                               .out_step = outlet.sums_step},
             block->desk.scratch);
    deliver(&block->head, outlet, block->queries);
}

/* to[key] += the sum over queries of pairs[query][key] times by_query[query] */
static void gather_queries(const struct block *block, const float *pairs, struct matrix by_query,
                           struct outlet to)
{
    multiply(&(struct product){block->keys, block->head.size, block->queries,
                               finished_rows(block, pairs, true), by_query, .out = to.sums,
                               .out_step = to.sums_step, .accumulates = true},
             block->desk.scratch);
}

/* Dropout's factors for the keys that a query sees, or NULL without dropout. */
static const float *draw_kept(const struct block *block, int64_t query, int64_t seen)
{
    const double probability = ATTRS(attention_attrs, block->call)->dropout.probability;
    if (probability == 0)
        return NULL;
    draw_factors(block->desk.kept, seen, probability, block->head.dropout_key,
                 block->head.dropout_first + (uint64_t)(query * block->head.keys));
    return block->desk.kept;
}

static void clear_from(element *row, int64_t first, int64_t end)
{
    memset(row + first, 0, (size_t)(end - first) * sizeof *row);
}

/* Turns a row of products into weights, and returns the log of its sum. */
static float soften_row(const struct block *block, int64_t query, float *row)
{
    const int64_t seen = keys_seen_by(block->call, &block->head, query);
    const float scale = (float)block->head.scale, largest = row_max(row, seen);
    const float *kept = draw_kept(block, query, seen);
    vec sums = {0};
    FOR_VECTORS(key, n, 0, seen, {
        const vec weight = exponential((load_logits(row + key, n) - largest) * scale);
        sums += weight;
        store(row + key, kept ? weight * load_n(kept + key, n) : weight);
    });
    const float sum = lane_sum(sums), share = 1 / sum;
    for (int64_t key = 0; key < seen; key += LANES)
        store((element *)row + key, load(row + key) * share);
    clear_from((element *)row, seen, block->keys);
    return largest * scale + logf(sum);
}

static void run_attention(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t blocks = blocks_of_head(kernel);
#pragma omp parallel for schedule(guided)
    for (int64_t task = 0; task < head_count(kernel->call) * blocks; task++) {
        const struct block block =
            block_of(kernel, operands, task / blocks, task % blocks * block_queries(kernel));
        const struct head *head = &block.head;
        float *log_sums = (float *)operands->out[1] + head->log_sum_at + block.first;
        pair_up(&block, block.query_rows, block.key_rows, block.desk.weights);
        for (int64_t i = 0; i < block.queries; i++)
            log_sums[i] =
                soften_row(&block, block.first + i, block.desk.weights + i * block.desk.step);
        gather_keys(&block, block.desk.weights, block.value_rows,
                    (element *)operands->out[0] + head->result_at +
                        block.first * head->result_stride,
                    head->result_stride);
    }
}

/* Turns the products into weights as dropout left them, and their gradients into the products'. */
static void differentiate_row(const struct block *block, const struct operands *operands, int64_t i)
{
    const struct head *head = &block->head;
    const int64_t query = block->first + i, seen = keys_seen_by(block->call, head, query);
    const int64_t at = head->result_at + query * head->result_stride;
    const element *result = (const element *)operands->in[ATTENTION_RESULT] + at,
                  *d_result = (const element *)operands->in[ATTENTION_D_RESULT] + at;
    const float log_sum =
        ((const float *)operands->in[ATTENTION_LOG_SUMS])[head->log_sum_at + query];
    const float *kept = draw_kept(block, query, seen), scale = (float)head->scale;
    float *row = block->desk.weights + i * block->desk.step,
          *d_row = block->desk.d_weights + i * block->desk.step;
    vec terms = {0};
    FOR_VECTORS(c, n, 0, head->size,
                terms = multiply_add(load_n(result + c, n), load_n(d_result + c, n), terms););
    const float mean = lane_sum(terms);
    FOR_VECTORS(key, n, 0, seen, {
        const vec weight =
            exponential(multiply_add(load_logits(row + key, n), splat(scale), splat(-log_sum)));
        const vec factor = kept ? load_n(kept + key, n) : splat(1);
        store((element *)row + key, weight * factor);
        store((element *)d_row + key, scale * weight * (load_n(d_row + key, n) * factor - mean));
    });
    clear_from((element *)row, seen, block->keys);
    clear_from((element *)d_row, seen, block->keys);
}

/* Of the keys, or of the values. A share of a head sums at the desk that has its task's number. */
static struct outlet memory_outlet(const struct kernel *kernel, const struct operands *operands,
                                   const struct head *head, int64_t task, bool is_of_values)
{
    const bool is_shared = shares_of_head(kernel) > 1;
    element *rows =
        (element *)operands->out[head->key_slot] + (is_of_values ? head->value_at : head->key_at);
    float *room =
        desk_at(kernel, operands->workspace, is_shared ? task : omp_get_thread_num()).sums +
        (block_queries(kernel) + is_of_values * head->keys) * head->size;
    return is_shared ? (struct outlet){rows, head->key_stride, room, head->size}
                     : outlet_at(head, rows, head->key_stride, room);
}

/* A share takes every so many blocks, since causal ones grow along the head. */
static void differentiate_share(const struct kernel *kernel, const struct operands *operands,
                                int64_t task)
{
    const int64_t shares = shares_of_head(kernel), number = task / shares;
    const struct head head = attention_head(kernel->call, operands->in, number);
    element *d_queries = operands->out[ATTENTION_QUERIES];
    const struct outlet d_keys = memory_outlet(kernel, operands, &head, task, false),
                        d_values = memory_outlet(kernel, operands, &head, task, true);
    for (int64_t key = 0; key < head.keys; key++) {
        memset(d_keys.sums + key * d_keys.sums_step, 0, (size_t)head.size * sizeof(float));
        memset(d_values.sums + key * d_values.sums_step, 0, (size_t)head.size * sizeof(float));
    }
    for (int64_t index = task % shares; index < blocks_of_head(kernel); index += shares) {
        const int64_t first = index * block_queries(kernel);
        const struct block block = block_of(kernel, operands, number, first);
        const struct matrix d_results = {(const element *)operands->in[ATTENTION_D_RESULT] +
                                             head.result_at + first * head.result_stride,
                                         head.result_stride};
        pair_up(&block, block.query_rows, block.key_rows, block.desk.weights);
        pair_up(&block, d_results, block.value_rows, block.desk.d_weights);
        for (int64_t i = 0; i < block.queries; i++)
            differentiate_row(&block, operands, i);
        gather_queries(&block, block.desk.weights, d_results, d_values);
        gather_queries(&block, block.desk.d_weights, block.query_rows, d_keys);
        gather_keys(&block, block.desk.d_weights, block.key_rows,
                    d_queries + head.query_at + first * head.query_stride, head.query_stride);
    }
    if (shares == 1) {
        deliver(&head, d_keys, head.keys);
        deliver(&head, d_values, head.keys);
    }
}

/* Each task adds up all shares of its head for some of the keys, always in one order. */
static void add_up_shares(const struct kernel *kernel, const struct operands *operands,
                          int64_t task, bool is_of_values)
{
    const int64_t shares = shares_of_head(kernel), apart = desk_floats(kernel);
    const struct head head = attention_head(kernel->call, operands->in, task / shares);
    const struct outlet to =
        memory_outlet(kernel, operands, &head, task - task % shares, is_of_values);
    const struct span keys = span_part(head.keys, 1, task % shares, shares);
    for (int64_t key = keys.first; key < keys.end; key++)
        FOR_VECTORS(c, n, 0, head.size, {
            vec sum = {0};
            for (int64_t share = 0; share < shares; share++)
                sum += load_n(to.sums + share * apart + key * to.sums_step + c, n);
            store_n(to.rows + key * to.step + c, sum, n);
        });
}

static void run_gradient(const struct kernel *kernel, const struct operands *operands)
{
    const int64_t shares = shares_of_head(kernel), tasks = head_count(kernel->call) * shares;
#pragma omp parallel for schedule(guided)
    for (int64_t task = 0; task < tasks; task++)
        differentiate_share(kernel, operands, task);
    if (shares == 1)
        return;
#pragma omp parallel for
    for (int64_t task = 0; task < tasks; task++) {
        add_up_shares(kernel, operands, task, false);
        add_up_shares(kernel, operands, task, true);
    }
}

VECTOR_KERNEL(attention, op_attention, "blocked", .prepare = prepare_attention,
              .run = run_attention);
VECTOR_KERNEL(attention_grad, op_attention_grad, "blocked", .prepare = prepare_attention,
              .run = run_gradient);
