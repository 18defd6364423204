/* The CPU's bf16 kernels: emulated on any processor, and with the real instructions where they are.
 */
#include "backend/cpu/cpu.h"
#include "backend/cpu/onednn.h"
#include "comparison.h"
#include "support.h"

#include <omp.h>

static struct comparison comparison;

static struct device *open_in(enum precision precision, const char *isa, int threads)
{
    struct device *device;
    const struct device_settings settings = {.threads = threads, .precision = precision};
    ASSERT_OK(cpu_open_with(cpu_vector_kernels(isa), &settings, &device, &error));
    return device;
}

static void add_target(const char *isa, int threads)
{
    APPEND(comparison.targets, comparison.target_count,
           (struct target){open_in(PRECISION_BF16, isa, threads)});
}

TEST(opens_the_emulation)
{
    add_target("baseline", 3);
    assert_int_equal(comparison.targets[0].device->precision, PRECISION_BF16);
}

TEST(opens_the_real_instructions)
{
    const struct vector_kernels *narrow;
    if (cpu_narrow_kernels(NULL, &narrow, &(struct error){0}) != ST_OK)
        skip();
    assert_string_equal(narrow->isa, "avx512bf16");
    add_target(NULL, 2);
}

TEST(candidates_match_on_the_operator_cases)
{
    for (const struct op_case *c = op_cases; c->name; c++)
        compare_on_case(&comparison, c);
}

TEST(candidates_match_on_random_convolutions)
{
    compare_on_random_convolutions(&comparison, 12);
}

TEST(candidates_match_on_long_sums)
{
    compare_on_long_sums(&comparison);
}

/* A chunk holds twice as many elements as in fp32. */
TEST(a_sum_of_several_chunks_is_rounded_once)
{
    struct op_case deep = case_called("matmul, deep");
    deep.inputs[0] = SHAPE(DT_F32, 7, 3101);
    deep.inputs[1] = SHAPE(DT_F32, 3101, 35);
    deep.inputs[2] = SHAPE(DT_F32, 35);
    compare_on_case(&comparison, &deep);
}

TEST(candidates_match_on_many_threads)
{
    static const char *const names[] = {
        "conv 3x3",         "conv stem",       "conv 1x1, many pixels", "conv depthwise",
        "dense, sequences", "batch norm, add", "attention to memory",   "gru, wide"};
    struct target many = {open_in(PRECISION_BF16, "baseline", 64)};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct op_case c = case_called(names[i]);
        compare_on_case(&(struct comparison){&many, 1}, &c);
    }
    cpu_backend.close(many.device);
}

/* By the first of our own candidates that takes the call. */
static void run_call(struct device *device, const struct op_def *op, const struct call *call,
                     struct operands operands)
{
    struct kernel kernel;
    const struct kernel_def *const *def = device->candidates;
    while ((*def)->op != op || starts_with((*def)->name, "onednn") ||
           !kernel_prepare(&kernel, *def, device, op, call))
        def++;
    omp_set_num_threads(device->threads);
    operands.workspace = xcalloc(kernel.workspace_bytes, 1);
    kernel.def->run(&kernel, &operands);
    free(operands.workspace);
    kernel_release(&kernel);
}

/* Intel's manual, on VCVTNEPS2BF16. */
TEST(rounding_is_the_instructions)
{
    static const uint32_t cases[][2] = {
        {0x3f808000, 0x3f80}, {0x3f818000, 0x3f82}, /* ties go to even */
        {0x3f808001, 0x3f81}, {0xbf817fff, 0xbf81}, {0x7f7fffff, 0x7f80},
        {0xff800000, 0xff80}, {0x007fffff, 0x0000}, {0x80400000, 0x8000}, /* denormals */
        {0x00800000, 0x0080}, {0x7f800001, 0x7fc0}, {0xffffffff, 0xffff}, /* NaN turns quiet */
    };
    enum { COUNT = COUNT_OF(cases) };
    const struct call call = {{SHAPE(DT_F32, COUNT)}, {SHAPE(DT_BF16, COUNT)}, .outputs = 1};
    uint32_t floats[COUNT];
    for (int i = 0; i < COUNT; i++)
        floats[i] = cases[i][0];
    for (int t = 0; t < comparison.target_count; t++) {
        uint16_t rounded[COUNT] = {0};
        run_call(comparison.targets[t].device, &op_cast, &call,
                 (struct operands){{floats}, {rounded}});
        for (int i = 0; i < COUNT; i++)
            assert_int_equal(rounded[i], cases[i][1]);
    }
}

/* Intel's manual, on VDPBF16PS: one fused multiply-add for the odd element, then one for the even.
 */
TEST(the_emulation_adds_as_the_instruction_does)
{
    enum { DEPTH = 90, COLUMNS = 40 };
    uint16_t a[DEPTH], b[DEPTH * COLUMNS];
    float got[COLUMNS] = {0};
    for (int i = 0; i < DEPTH * COLUMNS; i++)
        b[i] = float_to_bfloat((float)ldexp(random_unit(1, (uint64_t)i) - 0.5, i % 23));
    for (int i = 0; i < DEPTH; i++)
        a[i] = float_to_bfloat((float)random_unit(2, (uint64_t)i));
    struct call call = {{SHAPE(DT_BF16, 1, DEPTH), SHAPE(DT_BF16, DEPTH, COLUMNS)},
                        {SHAPE(DT_F32, 1, COLUMNS)},
                        .outputs = 1};
    const struct matmul_attrs attrs = {.rows = 1, .columns = COLUMNS, .depth = DEPTH};
    memcpy(call.attrs, &attrs, sizeof attrs);
    run_call(comparison.targets[0].device, &op_matmul, &call, (struct operands){{a, b}, {got}});
    for (int column = 0; column < COLUMNS; column++) {
        float sum = 0;
        for (int64_t i = 0; i < DEPTH; i++)
            sum = fmaf((float)element_load(DT_BF16, a, i ^ 1),
                       (float)element_load(DT_BF16, b, (i ^ 1) * COLUMNS + column), sum);
        assert_int_equal(float_bits(got[column]), float_bits(sum));
    }
}

TEST(the_arithmetic_load_counts_pairs_and_notices_one_wrong_bit)
{
    for (int t = 0; t < comparison.target_count; t++) {
        const struct cpu_loads *loads = cpu_loads_of(comparison.targets[t].device);
        struct arithmetic_load load;
        loads->prepare_arithmetic(&load);
        /* Instructions, times their lanes, times two multiply-adds. */
        assert_near(load.flops, 2 * 2048 * 12 * 16 * 4, 0);
        assert_true(loads->arithmetic(&load, 2));
        load.start[5] += 0x1p-14F;
        assert_false(loads->arithmetic(&load, 2));
    }
}

/* oneDNN has no bf16 below AVX-512. All but the type is the same in fp32, which it has anywhere. */
TEST(the_product_primitive_of_onednn_matches_in_fp32)
{
    const struct kernel_def *const *found = onednn_bf16_kernels;
    while (*found && (*found)->op != &op_matmul)
        found++;
    if (!*found) {
        skip();
        return;
    }
    struct kernel_def def = **found;
    def.activations = DT_F32;
    struct target target = {open_in(PRECISION_FP32, NULL, 2)};
    const struct kernel_def *const *own = target.device->candidates;
    target.device->candidates = (const struct kernel_def *[]){&def, NULL};
    for (const struct op_case *c = op_cases; c->name; c++)
        if (!c->is_large && (starts_with(c->name, "matmul") || starts_with(c->name, "dense")))
            compare_on_case(&(struct comparison){&target, 1}, c);
    assert_true(target.used[0]);
    target.device->candidates = own;
    cpu_backend.close(target.device);
}

TEST(no_candidate_went_untested)
{
    for (int t = 0; t < comparison.target_count; t++) {
        const struct target *target = &comparison.targets[t];
        for (int i = 0; target->device->candidates[i]; i++) {
            const struct kernel_def *def = target->device->candidates[i];
            const bool may_be_absent = t == 0 && starts_with(def->name, "onednn");
            if (def->activations == DT_BF16 && !may_be_absent && !target->used[i])
                fail_test("no case reaches %s for %s", def->name, def->op->name);
        }
        cpu_backend.close(target->device);
    }
    free(comparison.targets);
}

RUN_TESTS(CASE(opens_the_emulation), CASE(opens_the_real_instructions),
          CASE(candidates_match_on_the_operator_cases),
          CASE(candidates_match_on_random_convolutions), CASE(candidates_match_on_long_sums),
          CASE(a_sum_of_several_chunks_is_rounded_once), CASE(candidates_match_on_many_threads),
          CASE(rounding_is_the_instructions), CASE(the_emulation_adds_as_the_instruction_does),
          CASE(the_arithmetic_load_counts_pairs_and_notices_one_wrong_bit),
          CASE(the_product_primitive_of_onednn_matches_in_fp32), CASE(no_candidate_went_untested))
