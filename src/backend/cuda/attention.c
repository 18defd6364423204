/*
 * Attention as batched cuBLASLt products around a softmax of our own, for any type and size.
 *
 * The heads of a batch do not lie evenly apart, so a group is one head of every sample or every
 * head of one sample, whichever is more. Only one group's scores exist at a time.
 */
#include "backend/cuda/attention_parts.h"
#include "backend/cuda/candidates.h"
#include "backend/cuda/gemm.h"
#include "base/memory.h"

enum { MOST_PRODUCTS = 5 };

struct matrix {
    enum { IN_INPUT, IN_OUTPUT, IN_WORKSPACE } home;
    int slot;
    size_t offset, group_step; /* in bytes */
    struct gemm_operand layout;
};

struct attending {
    struct attention_parts parts;
    struct head_group group;
    bool groups_by_head;
    struct step {
        struct gemm gemm;
        struct matrix a, b, out;
    } products[MOST_PRODUCTS];
    int count, before_softmax;
    struct launch softmax;
    size_t scores_bytes;
};

static struct matrix operand(const struct kernel *kernel, struct attention_part part, int home)
{
    const struct attending *attending = kernel->state;
    const size_t element = dtype_bytes(kernel->call->in[0].dtype);
    const int64_t sample = part.rows * part.row_stride, head = attending->group.size;
    return (struct matrix){home,
                           part.slot,
                           (size_t)part.offset * element,
                           (size_t)(attending->groups_by_head ? head : sample) * element,
                           {part.row_stride, attending->groups_by_head ? sample : head}};
}

/* The next of the matrices that kernels/attention.h expects in the workspace. */
static struct matrix scores(const struct kernel *kernel, enum dtype dtype)
{
    struct attending *attending = kernel->state;
    const struct head_group *group = &attending->group;
    const struct matrix matrix = {IN_WORKSPACE, .offset = attending->scores_bytes,
                                  .layout = {group->key_room, group->queries * group->key_room}};
    attending->scores_bytes +=
        (size_t)(group->heads * matrix.layout.batch_stride) * dtype_bytes(dtype);
    return matrix;
}

static struct matrix transposed(struct matrix matrix)
{
    matrix.layout.is_transposed = true;
    return matrix;
}

static bool add_product(struct kernel *kernel, struct matrix a, struct matrix b, struct matrix out,
                        float scale)
{
    struct attending *attending = kernel->state;
    const struct head_group *group = &attending->group;
    const bool gives_scores = out.home == IN_WORKSPACE, is_by_key = a.layout.is_transposed;
    const enum dtype type = kernel->call->in[0].dtype;
    const struct gemm_shape shape = {is_by_key ? group->keys : group->queries,
                                     gives_scores ? group->keys : group->size,
                                     gives_scores ? group->size
                                     : is_by_key  ? group->queries
                                                  : group->keys,
                                     group->heads,
                                     type,
                                     gives_scores ? DT_F32 : type,
                                     a.layout,
                                     b.layout,
                                     out.layout,
                                     scale,
                                     .offsets = group->size | group->key_room};
    struct step *step = &attending->products[attending->count++];
    *step = (struct step){.a = a, .b = b, .out = out};
    attending->before_softmax += gives_scores;
    if (!gemm_prepare(&step->gemm, gpu_of(kernel), &shape, kernel->def->variant))
        return false;
    kernel->workspace_bytes = MAX(kernel->workspace_bytes, step->gemm.algorithm.workspaceSize);
    return true;
}

static bool add_products(struct kernel *kernel)
{
    const struct attention_parts *parts = &((struct attending *)kernel->state)->parts;
    const enum dtype type = kernel->call->in[0].dtype;
    const struct matrix queries = operand(kernel, parts->queries, IN_INPUT),
                        keys = operand(kernel, parts->keys, IN_INPUT),
                        values = operand(kernel, parts->values, IN_INPUT);
    const struct matrix products = scores(kernel, DT_F32), weights = scores(kernel, type);
    struct matrix result =
        operand(kernel, parts->result, kernel->op == &op_attention ? IN_OUTPUT : IN_INPUT);
    result.slot = kernel->op == &op_attention ? 0 : ATTENTION_D_RESULT;
    if (!add_product(kernel, queries, transposed(keys), products, parts->scale))
        return false;
    if (kernel->op == &op_attention)
        return add_product(kernel, weights, values, result, 1);

    const struct matrix d_weights = scores(kernel, DT_F32), d_products = scores(kernel, type);
    kernel->executed_flops *= 1.25; /* for the scores, which are worked out again */
    return add_product(kernel, result, transposed(values), d_weights, 1) &&
           add_product(kernel, transposed(weights), result,
                       operand(kernel, parts->values, IN_OUTPUT), 1) &&
           add_product(kernel, d_products, keys, operand(kernel, parts->queries, IN_OUTPUT),
                       parts->scale) &&
           add_product(kernel, transposed(d_products), queries,
                       operand(kernel, parts->keys, IN_OUTPUT), parts->scale);
}

static bool prepare(struct kernel *kernel)
{
    const int64_t heads = ATTRS(attention_attrs, kernel->call)->heads;
    struct attending *attending = kernel->state = xcalloc(1, sizeof *attending);
    struct head_group *group = &attending->group;
    attending->parts = attention_parts_of(kernel->call);
    *group = attending->parts.all;
    attending->groups_by_head = group->batch >= heads;
    group->heads = MAX(group->batch, heads);
    group->head_step = attending->groups_by_head ? heads : 1;
    if (!add_products(kernel))
        return false;
    attending->softmax = attention_launch(
        kernel, kernel->op == &op_attention ? "attention_weights" : "attention_weights_grad",
        *group, group->heads * group->queries, 0);
    kernel->workspace_bytes += align_bytes(attending->scores_bytes);
    return true;
}

static void *address(const struct matrix *matrix, const struct operands *operands, int64_t group)
{
    char *base = matrix->home == IN_WORKSPACE ? operands->workspace
                 : matrix->home == IN_OUTPUT  ? operands->out[matrix->slot]
                                              : operands->in[matrix->slot];
    return base + matrix->offset + (size_t)group * matrix->group_step;
}

static void run(const struct kernel *kernel, const struct operands *operands)
{
    const struct attending *attending = kernel->state;
    const int64_t heads = attending->group.heads;
    struct launch softmax = attending->softmax;
    for (int64_t group = 0; group < attending->parts.all.heads / heads; group++) {
        softmax.arguments.group.first_head = attending->groups_by_head ? group : group * heads;
        for (int i = 0; i < attending->count; i++) {
            const struct step *step = &attending->products[i];
            if (i == attending->before_softmax)
                launch_run(kernel, &softmax, operands);
            gemm_run(&step->gemm, (struct gemm_operands){address(&step->a, operands, group),
                                                         address(&step->b, operands, group),
                                                         address(&step->out, operands, group),
                                                         (char *)operands->workspace +
                                                             align_bytes(attending->scores_bytes)});
        }
    }
}

static void release(struct kernel *kernel)
{
    struct attending *attending = kernel->state;
    for (int i = 0; i < attending->count; i++)
        gemm_release(&attending->products[i].gemm);
    free(attending);
}

#define ATTENTION(name, rank)                                                                      \
    {&op_attention, (name), prepare, run, release, .variant = (rank)},                             \
    {                                                                                              \
        &op_attention_grad, (name), prepare, run, release, .variant = (rank)                       \
    }

const struct kernel_def cuda_attention_kernels[] = {
    ATTENTION("cublaslt 1 and softmax", 0), ATTENTION("cublaslt 2 and softmax", 1), {0}};
