/* Handles, descriptors and their attributes. */
#include "cublas/cublas.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_int live_handles, live_descriptors;

/* A process that exits with a handle open did not set out to clean up. */
__attribute__((destructor)) static void report_leaks(void)
{
    if (live_descriptors && !live_handles)
        double_violation("%d of cuBLASLt's descriptors were leaked", live_descriptors);
}

size_t cublasLtGetVersion(void)
{
    return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH;
}

const char *cublasLtGetStatusName(cublasStatus_t status)
{
#define NAME(code) [CUBLAS_STATUS_##code] = "CUBLAS_STATUS_" #code
    static const char *const names[] = {NAME(SUCCESS), NAME(NOT_INITIALIZED), NAME(INVALID_VALUE),
                                        NAME(EXECUTION_FAILED), NAME(NOT_SUPPORTED)};
    return (int)status < LENGTH(names) && names[status] ? names[status] : "<unknown>";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(double_current_gpu() >= 0, NOT_INITIALIZED);
    *handle = double_allocate(sizeof **handle);
    (*handle)->gpu = double_current_gpu();
    live_handles++;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    REQUIRE(handle && handle->gpu == double_current_gpu(), NOT_INITIALIZED);
    free(handle);
    live_handles--;
    return CUBLAS_STATUS_SUCCESS;
}

static void *create(const void *initial, size_t size)
{
    live_descriptors++;
    return memcpy(double_allocate(size), initial, size);
}

static cublasStatus_t destroy(void *descriptor)
{
    live_descriptors -= descriptor != NULL;
    free(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

struct field {
    unsigned attribute;
    void *start;
    size_t size;
};

/* clang-format off */
#define FIELD(attribute, member) {CUBLASLT_##attribute, &(member), sizeof(__typeof__(member))}
/* clang-format on */

static cublasStatus_t set_attribute(const struct field *fields, int count, unsigned attribute,
                                    const void *value, size_t size)
{
    for (int i = 0; i < count; i++)
        if (fields[i].attribute == attribute) {
            REQUIRE(value && size == fields[i].size, INVALID_VALUE);
            memcpy(fields[i].start, value, size);
            return CUBLAS_STATUS_SUCCESS;
        }
    return VIOLATION(CUBLAS_STATUS_INVALID_VALUE, "cuBLASLt's attribute %u is not modelled",
                     attribute);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *created, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    REQUIRE(created, INVALID_VALUE);
    const struct operation initial = {compute, scale, .bias_type = -1,
                                      .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *created = create(&initial, sizeof initial);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t descriptor)
{
    return destroy(descriptor);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size)
{
    REQUIRE(descriptor, INVALID_VALUE);
    struct operation *operation = (struct operation *)descriptor;
    const struct field fields[] = {
        FIELD(MATMUL_DESC_COMPUTE_TYPE, operation->compute_type),
        FIELD(MATMUL_DESC_SCALE_TYPE, operation->scale_type),
        FIELD(MATMUL_DESC_POINTER_MODE, operation->pointer_mode),
        FIELD(MATMUL_DESC_TRANSA, operation->transposes[A]),
        FIELD(MATMUL_DESC_TRANSB, operation->transposes[B]),
        FIELD(MATMUL_DESC_TRANSC, operation->transposes[C]),
        FIELD(MATMUL_DESC_EPILOGUE, operation->epilogue),
        FIELD(MATMUL_DESC_BIAS_POINTER, operation->bias),
        FIELD(MATMUL_DESC_BIAS_BATCH_STRIDE, operation->bias_batch_stride),
        FIELD(MATMUL_DESC_BIAS_DATA_TYPE, operation->bias_type)};
    return set_attribute(fields, LENGTH(fields), attribute, value, size);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *created, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading)
{
    REQUIRE(created, INVALID_VALUE);
    const struct layout initial = {type, CUBLASLT_ORDER_COL, rows, columns, leading, .batches = 1};
    *created = create(&initial, sizeof initial);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t descriptor)
{
    return destroy(descriptor);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t descriptor,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size)
{
    REQUIRE(descriptor, INVALID_VALUE);
    struct layout *layout = (struct layout *)descriptor;
    const struct field fields[] = {FIELD(MATRIX_LAYOUT_TYPE, layout->type),
                                   FIELD(MATRIX_LAYOUT_ORDER, layout->order),
                                   FIELD(MATRIX_LAYOUT_ROWS, layout->rows),
                                   FIELD(MATRIX_LAYOUT_COLS, layout->columns),
                                   FIELD(MATRIX_LAYOUT_LD, layout->leading),
                                   FIELD(MATRIX_LAYOUT_BATCH_COUNT, layout->batches),
                                   FIELD(MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout->batch_stride)};
    return set_attribute(fields, LENGTH(fields), attribute, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *created)
{
    REQUIRE(created, INVALID_VALUE);
    const struct preference initial = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *created = create(&initial, sizeof initial);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t descriptor)
{
    return destroy(descriptor);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t descriptor,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size)
{
    REQUIRE(descriptor, INVALID_VALUE);
    struct preference *preference = (struct preference *)descriptor;
    const struct field fields[] = {
        FIELD(MATMUL_PREF_MAX_WORKSPACE_BYTES, preference->workspace_bytes),
        FIELD(MATMUL_PREF_REDUCTION_SCHEME_MASK, preference->reduction_schemes),
        FIELD(MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, preference->alignments[A]),
        FIELD(MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, preference->alignments[B]),
        FIELD(MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, preference->alignments[C]),
        FIELD(MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, preference->alignments[D])};
    return set_attribute(fields, LENGTH(fields), attribute, value, size);
}
