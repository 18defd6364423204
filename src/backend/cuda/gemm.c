/* cuBLASLt's epilogues want column-major matrices. A row-major one is its own transpose in that
 * order, so the library is asked for (b a), with the operands swapped. */
#include "backend/cuda/gemm.h"

#include "base/memory.h"

/* What NVIDIA recommends for Hopper. The 16-bit copy of the weights is aligned to half a buffer. */
enum { MOST_WORKSPACE = 32 << 20, LEAST_BUFFER_ALIGNMENT = BUFFER_ALIGNMENT / 2 };

static bool succeeded(struct gpu *gpu, const char *call, cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           gpu_refuse(gpu, call, gpu->libraries->cublasLtGetStatusName(status));
}
#define CUBLAS(gpu, call, ...) succeeded((gpu), #call, (gpu)->libraries->call(__VA_ARGS__))
#define SET(gpu, kind, object, attribute, value)                                                   \
    CUBLAS(gpu, cublasLt##kind##SetAttribute, object, attribute, &(value), sizeof(value))

static cudaDataType_t cuda_type(enum dtype dtype)
{
    return dtype == DT_BF16 ? CUDA_R_16BF : dtype == DT_F16 ? CUDA_R_16F : CUDA_R_32F;
}

static bool describe_matrix(struct gpu *gpu, cublasLtMatrixLayout_t *layout, enum dtype dtype,
                            int64_t rows, int64_t columns, struct gemm_operand operand,
                            int32_t batches)
{
    return CUBLAS(gpu, cublasLtMatrixLayoutCreate, layout, cuda_type(dtype),
                  (uint64_t)(operand.is_transposed ? rows : columns),
                  (uint64_t)(operand.is_transposed ? columns : rows), operand.row_stride) &&
           (batches <= 1 ||
            (SET(gpu, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches) &&
             SET(gpu, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                 operand.batch_stride)));
}

static bool describe(struct gemm *gemm, const struct gemm_shape *shape)
{
    struct gpu *gpu = gemm->gpu;
    const int32_t first = shape->b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t second = shape->a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const uint32_t epilogue =
        shape->has_bias ? shape->applies_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS
        : shape->applies_relu ? CUBLASLT_EPILOGUE_RELU
                              : CUBLASLT_EPILOGUE_DEFAULT;
    /* The heuristic reads nothing but this pointer's alignment. */
    const uintptr_t some_bias = LEAST_BUFFER_ALIGNMENT;
    const int32_t batches = (int32_t)shape->batches;
    return CUBLAS(gpu, cublasLtMatmulDescCreate, &gemm->description,
                  gpu->device.precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                          : CUBLAS_COMPUTE_32F,
                  CUDA_R_32F) &&
           SET(gpu, MatmulDesc, gemm->description, CUBLASLT_MATMUL_DESC_TRANSA, first) &&
           SET(gpu, MatmulDesc, gemm->description, CUBLASLT_MATMUL_DESC_TRANSB, second) &&
           SET(gpu, MatmulDesc, gemm->description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue) &&
           (!shape->has_bias || SET(gpu, MatmulDesc, gemm->description,
                                    CUBLASLT_MATMUL_DESC_BIAS_POINTER, some_bias)) &&
           describe_matrix(gpu, &gemm->a, shape->in_type, shape->rows, shape->depth, shape->a,
                           batches) &&
           describe_matrix(gpu, &gemm->b, shape->in_type, shape->depth, shape->columns, shape->b,
                           batches) &&
           describe_matrix(gpu, &gemm->out, shape->out_type, shape->rows, shape->columns,
                           shape->out, batches);
}

static uint32_t alignment_of(const struct gemm_shape *shape, struct gemm_operand operand,
                             enum dtype dtype)
{
    const uint64_t elements =
        (uint64_t)(shape->offsets | operand.batch_stride | operand.row_stride);
    const uint64_t bytes = elements * dtype_bytes(dtype) | LEAST_BUFFER_ALIGNMENT;
    return (uint32_t)(bytes & -bytes);
}

static bool choose(struct gemm *gemm, const struct gemm_shape *shape,
                   cublasLtMatmulPreference_t preference, int rank)
{
    struct gpu *gpu = gemm->gpu;
    const uint64_t workspace = MOST_WORKSPACE;
    /* Partial sums kept in 16 bits would round too coarsely. */
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const uint32_t a = alignment_of(shape, shape->a, shape->in_type),
                   b = alignment_of(shape, shape->b, shape->in_type),
                   out = alignment_of(shape, shape->out, shape->out_type);
    cublasLtMatmulHeuristicResult_t found[GEMM_RANKS];
    int count = 0;
    if (!SET(gpu, MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
             workspace) ||
        !SET(gpu, MatmulPreference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             reductions) ||
        !SET(gpu, MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b) ||
        !SET(gpu, MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a) ||
        !SET(gpu, MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out) ||
        !SET(gpu, MatmulPreference, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out))
        return false;
    /* Its failure only means that it has nothing for this shape. */
    if (gpu->libraries->cublasLtMatmulAlgoGetHeuristic(
            gpu->cublas, gemm->description, gemm->b, gemm->a, gemm->out, gemm->out, preference,
            rank + 1, found, &count) != CUBLAS_STATUS_SUCCESS ||
        count <= rank || found[rank].state != CUBLAS_STATUS_SUCCESS)
        return false;
    gemm->algorithm = found[rank];
    return true;
}

bool gemm_prepare(struct gemm *gemm, struct gpu *gpu, const struct gemm_shape *shape, int rank)
{
    *gemm = (struct gemm){gpu, .scale = shape->scale ? shape->scale : 1,
                          .addend_scale = shape->has_addend};
    cublasLtMatmulPreference_t preference;
    if (!describe(gemm, shape) || !CUBLAS(gpu, cublasLtMatmulPreferenceCreate, &preference))
        return false;
    const bool found = choose(gemm, shape, preference, rank);
    CUBLAS(gpu, cublasLtMatmulPreferenceDestroy, preference);
    return found;
}

void gemm_release(struct gemm *gemm)
{
    const cublasLtMatrixLayout_t layouts[] = {gemm->a, gemm->b, gemm->out};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i])
            CUBLAS(gemm->gpu, cublasLtMatrixLayoutDestroy, layouts[i]);
    if (gemm->description)
        CUBLAS(gemm->gpu, cublasLtMatmulDescDestroy, gemm->description);
    *gemm = (struct gemm){0};
}

void gemm_run(const struct gemm *gemm, struct gemm_operands operands)
{
    struct gpu *gpu = gemm->gpu;
    const size_t bytes = gemm->algorithm.workspaceSize;
    if (gpu_failed(gpu) ||
        (operands.bias && !SET(gpu, MatmulDesc, gemm->description,
                               CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias)))
        return;
    CUBLAS(gpu, cublasLtMatmul, gpu->cublas, gemm->description, &gemm->scale, operands.b, gemm->b,
           operands.a, gemm->a, &gemm->addend_scale,
           operands.addend ? operands.addend : operands.out, gemm->out, operands.out, gemm->out,
           &gemm->algorithm.algo, bytes ? operands.workspace : NULL, bytes,
           gpu->streams[STREAM_COMPUTE]);
}
