/* Checks a product, offers algorithms for it, and enqueues it. */
#include "cublas/cublas.h"

#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256, WIDEST_ACCESS = 16 };

static const struct {
    uint32_t workspace_bytes, reduction_scheme;
} ALGORITHMS[] = {{64 << 10, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                  {0, CUBLASLT_REDUCTION_SCHEME_NONE},
                  {4 << 10, CUBLASLT_REDUCTION_SCHEME_INPLACE},
                  {0, CUBLASLT_REDUCTION_SCHEME_NONE}};

/* What a cublasLtMatmulAlgo_t holds. */
struct algorithm {
    uint64_t fingerprint;
    uint32_t index, alignments[OPERANDS], bias_alignment;
};

static uint64_t fingerprint_of(const struct product *product)
{
    const struct operation *operation = &product->operation;
    uint64_t sum = operation->epilogue << 8 | (uint32_t)operation->compute_type;
    for (int i = A; i < OPERANDS; i++) {
        const struct layout *layout = &product->layouts[i];
        const uint64_t parts[] = {layout->type,
                                  layout->rows,
                                  layout->columns,
                                  layout->leading,
                                  layout->batches,
                                  layout->batch_stride,
                                  i < D && operation->transposes[i]};
        for (int part = 0; part < LENGTH(parts); part++)
            sum = sum * 1000003 + parts[part];
    }
    return sum;
}

static cublasStatus_t check_layout(const struct layout *layout)
{
    REQUIRE(layout->order == CUBLASLT_ORDER_COL, NOT_SUPPORTED);
    REQUIRE(layout->rows > 0 && layout->columns > 0 && layout->batches > 0, INVALID_VALUE);
    REQUIRE(layout->rows <= INT32_MAX && layout->columns <= INT32_MAX, NOT_SUPPORTED);
    REQUIRE(layout->leading >= (int64_t)layout->rows && layout->batch_stride >= 0, INVALID_VALUE);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_shapes(const struct operation *operation, const struct layout *layouts)
{
    const struct layout *a = &layouts[A], *b = &layouts[B], *c = &layouts[C], *d = &layouts[D];
    for (int i = A; i < OPERANDS; i++) {
        CHECK(check_layout(&layouts[i]));
        REQUIRE(layouts[i].batches == d->batches, INVALID_VALUE);
    }
    const int32_t *transposes = operation->transposes;
    REQUIRE((uint32_t)transposes[A] <= CUBLAS_OP_C && (uint32_t)transposes[B] <= CUBLAS_OP_C,
            INVALID_VALUE);
    REQUIRE(transposes[C] == CUBLAS_OP_N, NOT_SUPPORTED);
    const uint64_t m = transposes[A] ? a->columns : a->rows,
                   n = transposes[B] ? b->rows : b->columns;
    const uint64_t k_of_a = transposes[A] ? a->rows : a->columns;
    const uint64_t k_of_b = transposes[B] ? b->columns : b->rows;
    REQUIRE(k_of_a == k_of_b && m == d->rows && n == d->columns, INVALID_VALUE);
    REQUIRE(c->rows == d->rows && c->columns == d->columns, INVALID_VALUE);
    REQUIRE(d->batches == 1 || d->batch_stride >= (int64_t)d->rows, INVALID_VALUE);
    return CUBLAS_STATUS_SUCCESS;
}

/* The rows of the documentation's table that accumulate in fp32. */
static cublasStatus_t check_types(const struct operation *operation, const struct layout *layouts)
{
    const uint32_t input = layouts[A].type, output = layouts[D].type;
    const int32_t compute = operation->compute_type;
    REQUIRE(input == CUDA_R_32F || input == CUDA_R_16BF || input == CUDA_R_16F, NOT_SUPPORTED);
    REQUIRE(layouts[B].type == input && layouts[C].type == output, NOT_SUPPORTED);
    REQUIRE(output == input || output == CUDA_R_32F, NOT_SUPPORTED);
    REQUIRE(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
                (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && input == CUDA_R_32F),
            NOT_SUPPORTED);
    REQUIRE(operation->scale_type == CUDA_R_32F, NOT_SUPPORTED);
    REQUIRE(operation->pointer_mode == CUBLASLT_POINTER_MODE_HOST, NOT_SUPPORTED);
    REQUIRE(operation->bias_type == -1 || operation->bias_type == (int32_t)output, NOT_SUPPORTED);
    const uint32_t epilogue = operation->epilogue;
    REQUIRE(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_RELU ||
                epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS,
            NOT_SUPPORTED);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe(struct product *product, cublasLtHandle_t handle,
                               cublasLtMatmulDesc_t operation,
                               const cublasLtMatrixLayout_t *layouts)
{
    REQUIRE(handle && handle->gpu == double_current_gpu(), NOT_INITIALIZED);
    REQUIRE(operation && layouts[A] && layouts[B] && layouts[C] && layouts[D], INVALID_VALUE);
    product->operation = *(const struct operation *)operation;
    for (int i = A; i < OPERANDS; i++)
        product->layouts[i] = *(const struct layout *)layouts[i];
    CHECK(check_shapes(&product->operation, product->layouts));
    CHECK(check_types(&product->operation, product->layouts));
    const bool is_ampere_or_later = double_machine()->gpus[handle->gpu].capability >= 80;
    product->rounds_to_tf32 =
        is_ampere_or_later && product->operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    return is_ampere_or_later || product->layouts[A].type != CUDA_R_16BF
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int most,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    REQUIRE(wishes && most > 0 && results && count, INVALID_VALUE);
    const struct preference *preference = (const struct preference *)wishes;
    struct product product = {0};
    *count = 0;
    CHECK(describe(&product, handle, operation, (cublasLtMatrixLayout_t[]){a, b, c, d}));
    /* The bias's present address stands for all later ones. */
    const uintptr_t bias = (uintptr_t)product.operation.bias | WIDEST_ACCESS;
    struct algorithm algorithm = {fingerprint_of(&product), .bias_alignment = bias & -bias};
    for (int i = A; i < OPERANDS; i++) {
        const uint32_t alignment = algorithm.alignments[i] = preference->alignments[i];
        REQUIRE(alignment >= format_bytes(format_of(&product.layouts[i])), NOT_SUPPORTED);
        REQUIRE((alignment & (alignment - 1)) == 0, INVALID_VALUE);
    }
    if (double_fault("no-algorithm", handle->gpu))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < LENGTH(ALGORITHMS) && *count < most; i++) {
        if (ALGORITHMS[i].workspace_bytes > preference->workspace_bytes ||
            ALGORITHMS[i].reduction_scheme & ~preference->reduction_schemes)
            continue;
        algorithm.index = (uint32_t)i;
        results[*count] = (cublasLtMatmulHeuristicResult_t){
            .workspaceSize = ALGORITHMS[i].workspace_bytes, .wavesCount = 1};
        memcpy(&results[(*count)++].algo, &algorithm, sizeof algorithm);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static struct span span_of(const struct layout *layout, const void *start)
{
    const uint64_t elements = (uint64_t)(layout->batches - 1) * (uint64_t)layout->batch_stride +
                              (layout->columns - 1) * (uint64_t)layout->leading + layout->rows;
    return (struct span){start, elements * format_bytes(format_of(layout))};
}

static cublasStatus_t check_span(const char *name, struct span span, uint32_t alignment)
{
    if (!double_is_device_range(span.start, span.bytes))
        return VIOLATION(CUBLAS_STATUS_INVALID_VALUE,
                         "cuBLASLt's %s (%zu bytes) is not inside one allocation", name,
                         span.bytes);
    if ((uintptr_t)span.start % alignment)
        return VIOLATION(CUBLAS_STATUS_NOT_SUPPORTED, "cuBLASLt's %s is not aligned to %u bytes",
                         name, alignment);
    return CUBLAS_STATUS_SUCCESS;
}

/* Columns of one wider matrix may lie side by side. */
static bool operand_meets_output(const struct layout *layout, struct span span,
                                 const struct layout *d, struct span output)
{
    const int64_t size = (int64_t)format_bytes(format_of(d)), pitch = d->leading * size;
    const int64_t apart = (intptr_t)span.start - (intptr_t)output.start;
    const int64_t within = (apart % pitch + pitch) % pitch;
    const bool is_beside = layout->type == d->type && layout->leading == d->leading &&
                           within >= (int64_t)d->rows * size &&
                           within + (int64_t)layout->rows * size <= pitch;
    return spans_overlap(span, output) && !is_beside && d->batches == 1;
}

static cublasStatus_t check_memory(const struct product *product, const struct algorithm *algorithm)
{
    const struct layout *layouts = product->layouts, *d = &layouts[D];
    const struct span output = span_of(d, product->output);
    const struct span workspace = {product->workspace, product->workspace_bytes};
    CHECK(check_span("D", output, algorithm->alignments[D]));
    if (workspace.bytes)
        CHECK(check_span("workspace", workspace, WORKSPACE_ALIGNMENT));
    REQUIRE(!spans_overlap(workspace, output), INVALID_VALUE);
    for (int i = A; i < (product->beta != 0 ? D : C); i++) {
        const struct span input = span_of(&layouts[i], product->inputs[i]);
        CHECK(check_span((const char *[]){"A", "B", "C"}[i], input, algorithm->alignments[i]));
        const bool is_in_place = i == C && input.start == output.start &&
                                 layouts[C].leading == d->leading && input.bytes == output.bytes;
        REQUIRE(is_in_place || !operand_meets_output(&layouts[i], input, d, output), INVALID_VALUE);
        REQUIRE(!spans_overlap(workspace, input), INVALID_VALUE);
    }
    if (!(product->operation.epilogue & CUBLASLT_EPILOGUE_BIAS))
        return CUBLAS_STATUS_SUCCESS;
    struct layout bias = *d;
    bias.columns = 1;
    bias.batch_stride = product->operation.bias_batch_stride;
    return check_span("bias", span_of(&bias, product->operation.bias), algorithm->bias_alignment);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    REQUIRE(alpha && beta, INVALID_VALUE);
    struct product product = {.alpha = *(const float *)alpha,
                              .beta = *(const float *)beta,
                              .inputs = {a, b, c},
                              .output = d,
                              .workspace = workspace};
    CHECK(describe(&product, handle, operation,
                   (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout}));
    struct algorithm algorithm = {fingerprint_of(&product), 1, {256, 256, 256, 256}, WIDEST_ACCESS};
    if (chosen)
        memcpy(&algorithm, chosen, sizeof algorithm);
    const bool algorithm_is_for_this_product = algorithm.fingerprint == fingerprint_of(&product);
    REQUIRE(algorithm_is_for_this_product, NOT_SUPPORTED);
    product.workspace_bytes = ALGORITHMS[algorithm.index].workspace_bytes;
    REQUIRE(workspace_bytes >= product.workspace_bytes, INVALID_VALUE);
    REQUIRE(!workspace_bytes || double_is_device_range(workspace, workspace_bytes), INVALID_VALUE);
    CHECK(check_memory(&product, &algorithm));
    product.is_wrong = algorithm.index < double_fault("wrong-algorithms", handle->gpu);
    return double_enqueue(stream, product_run, &product, sizeof product) == CUDA_SUCCESS
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_EXECUTION_FAILED;
}
