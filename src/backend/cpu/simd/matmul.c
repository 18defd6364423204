/* A matrix product, cut into one rectangle of the result for each thread. */
#include "backend/cpu/simd/product.h"

/* With fewer rows packing the right operand costs more than the sums, and oneDNN packs nothing. */
enum { FEWEST_ROWS = 24 };

/* What packing one element costs, in multiply-adds. */
static const double PACKING_COST = LANES;

struct grid {
    int64_t down, across, scratch_floats;
};

static bool is_rounded(const struct call *call)
{
    return NARROW && call->out[0].dtype == DT_BF16;
}

static bool prepare_matmul(struct kernel *kernel)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, kernel->call);
    const int threads = kernel->device->threads;
    struct grid *grid = kernel->state = xcalloc(1, sizeof *grid);
    double least = INFINITY;
    for (int down = 1; down <= threads; down++) {
        const int64_t rows = round_up(divide_up(m->rows, down), TILE_ROWS);
        const int64_t columns = round_up(divide_up(m->columns, threads / down), TILE_COLUMNS);
        const double cost =
            (double)rows * (double)columns + PACKING_COST * (double)(rows + columns);
        if (cost < least)
            *grid = (struct grid){down, threads / down, product_scratch_floats(rows)};
        least = fmin(least, cost);
    }
    kernel->workspace_bytes = (size_t)(threads * grid->scratch_floats) * sizeof(float);
    if (is_rounded(kernel->call) && product_has_chunks(m->depth))
        kernel->workspace_bytes += (size_t)(m->rows * m->columns) * sizeof(float);
    /* In bf16 oneDNN may have nothing to offer. */
    return NARROW || m->rows >= FEWEST_ROWS;
}

static const element *moved(const void *optional, int64_t elements)
{
    return optional ? (const element *)optional + elements : NULL;
}

static void run_matmul(const struct kernel *kernel, const struct operands *operands)
{
    const struct matmul_attrs *m = ATTRS(matmul_attrs, kernel->call);
    const struct grid *grid = kernel->state;
    const struct matrix a = {operands->in[0], m->transpose_a ? m->rows : m->depth, m->transpose_a};
    const struct matrix b = {operands->in[1], m->transpose_b ? m->depth : m->columns,
                             m->transpose_b};
    const bool rounds = is_rounded(kernel->call), widens = NARROW && !rounds;
    float *sums = operands->out[0];
    if (rounds)
        sums = product_has_chunks(m->depth)
                   ? (float *)operands->workspace + kernel->device->threads * grid->scratch_floats
                   : NULL;
#pragma omp parallel for
    for (int64_t part = 0; part < grid->down * grid->across; part++) {
        const struct span rows = span_part(m->rows, TILE_ROWS, part / grid->across, grid->down);
        const struct span columns =
            span_part(m->columns, TILE_COLUMNS, part % grid->across, grid->across);
        const int64_t corner = rows.first * m->columns + columns.first;
        struct product product = {
            rows.end - rows.first,
            columns.end - columns.first,
            m->depth,
            matrix_from(a, rows.first, 0),
            matrix_from(b, 0, columns.first),
            .out = sums ? sums + corner : NULL,
            .out_step = m->columns,
            .scratch_step = grid->scratch_floats,
            .rounded = rounds ? (element *)operands->out[0] + corner : NULL,
        };
        if (!widens) {
            product.bias = moved(operands->in[2], columns.first);
            product.epilogue =
                (struct epilogue){moved(operands->in[IN_ADDEND], corner),
                                  moved(operands->in[IN_GATE], corner), kernel->call->activation};
        }
        float *scratch = (float *)operands->workspace + omp_get_thread_num() * grid->scratch_floats;
        if (product.columns)
            multiply(&product, scratch);
    }
    /* Then the bias and the epilogue's tensors are floats too, which tiles cannot read here. */
    if (widens)
        cpu_finish(kernel, operands, operands->in[2]);
}

VECTOR_KERNEL(matmul, op_matmul, "packed", .prepare = prepare_matmul, .run = run_matmul);
