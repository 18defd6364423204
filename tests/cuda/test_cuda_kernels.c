/*
 * Every candidate of the CUDA back end against the plain kernel, on every element. It uses
 * whichever libraries trainmark would: the test doubles under ctest, and a real GPU under
 * scripts/gpu-check.
 *
 *   test_cuda_kernels fp32|tf32|bf16|fp16
 */
#include "../unit/comparison.h"
#include "../unit/support.h"
#include "backend/cuda/cuda_backend.h"

static struct device_settings settings = {.threads = 1};
static struct target target;
static struct comparison comparison = {&target, 1};

static int open_gpu(void **state)
{
    (void)state;
    ASSERT_OK(cuda_backend.open(&settings, &target.device, &error));
    print_message("%s in %s\n", cuda_facts(target.device)->name,
                  precision_names[settings.precision]);
    return 0;
}

static int close_gpu(void **state)
{
    (void)state;
    if (target.device)
        cuda_backend.close(target.device);
    return 0;
}

static void candidates_match(void **state)
{
    const struct op_case *c = *state;
    target.device->error = (struct error){0};
    comparison.includes_plain = settings.precision == PRECISION_FP32 && !c->is_large;
    compare_on_case(&comparison, c);
}

TEST(optimizers_match)
{
    comparison.includes_plain = true;
    compare_on_optimizers(&comparison);
}

/* How many engines and algorithms there are after the first is up to the libraries. */
TEST(no_kernel_of_ours_went_untested)
{
    const bool is_narrow = precision_dtype(settings.precision) != DT_F32;
    for (int i = 0; target.device->candidates[i]; i++) {
        const struct kernel_def *def = target.device->candidates[i];
        const bool is_ours = strcmp(def->name, "trainmark") == 0, is_cast = def->op == &op_cast;
        const bool is_due = is_narrow ? def->op->narrow_inputs || def->op->narrow_outputs || is_cast
                                      : settings.precision == PRECISION_FP32 && !is_cast;
        if (is_ours && is_due && !target.used[i])
            fail_test("no case reaches the kernel for %s", def->op->name);
    }
}

int main(int count, char **words)
{
    while (count == 2 && precision_names[settings.precision] &&
           strcmp(precision_names[settings.precision], words[1]) != 0)
        settings.precision++;
    if (count != 2 || !precision_names[settings.precision])
        return 2;
    struct CMUnitTest *tests = NULL;
    size_t test_count = 0;
    for (const struct op_case *c = op_cases; c->name; c++)
        APPEND(tests, test_count,
               (struct CMUnitTest){c->name, candidates_match, .initial_state = (void *)c});
    if (settings.precision == PRECISION_FP32)
        APPEND(tests, test_count, (struct CMUnitTest)CASE(optimizers_match));
    APPEND(tests, test_count, (struct CMUnitTest)CASE(no_kernel_of_ours_went_untested));
    const int failed =
        _cmocka_run_group_tests("cuda kernels", tests, test_count, open_gpu, close_gpu);
    free(tests);
    return failed != 0;
}
