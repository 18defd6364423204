/* Every candidate of every instruction set against the plain kernel, on every element. */
#include "backend/cpu/cpu.h"
#include "comparison.h"
#include "support.h"

extern const struct vector_kernels vector_kernels_wide;

static struct comparison comparison;

static void add_target(const struct vector_kernels *vector, int threads)
{
    struct target target = {0};
    ASSERT_OK(cpu_open_with(vector, &(struct device_settings){.threads = threads}, &target.device,
                            &error));
    APPEND(comparison.targets, comparison.target_count, target);
}

TEST(opens_every_instruction_set_that_runs_here)
{
    /* An emulator takes hours over these, which differ only in how they split the work. */
    if (!getenv("TRAINMARK_UNDER_EMULATOR")) {
        add_target(cpu_vector_kernels(NULL), 2);
        add_target(cpu_vector_kernels(NULL), 1);
        add_target(cpu_vector_kernels("baseline"), 64); /* which the sanitizers see into */
        add_target(&vector_kernels_wide, 3);
    }
    for (const char *const *isa = cpu_isa_names; *isa; isa++)
        if (cpu_vector_kernels(*isa))
            add_target(cpu_vector_kernels(*isa), 3);
    assert_string_equal(comparison.targets[comparison.target_count - 1].device->isa, "baseline");
}

TEST(candidates_match_on_the_operator_cases)
{
    for (const struct op_case *c = op_cases; c->name; c++)
        compare_on_case(&comparison, c);
}

TEST(candidates_match_on_random_convolutions)
{
    compare_on_random_convolutions(&comparison, 40);
}

TEST(candidates_match_on_long_sums)
{
    compare_on_long_sums(&comparison);
}

TEST(candidates_match_on_every_optimizer)
{
    compare_on_optimizers(&comparison);
}

TEST(no_candidate_went_untested)
{
    for (struct target *target = comparison.targets;
         target < comparison.targets + comparison.target_count; target++) {
        for (int i = 0; target->device->candidates[i]; i++) {
            const struct kernel_def *def = target->device->candidates[i];
            if (!target->used[i])
                fail_test("no case reaches %s for %s", def->name, def->op->name);
        }
        cpu_backend.close(target->device);
    }
    free(comparison.targets);
}

RUN_TESTS(CASE(opens_every_instruction_set_that_runs_here),
          CASE(candidates_match_on_the_operator_cases),
          CASE(candidates_match_on_random_convolutions), CASE(candidates_match_on_long_sums),
          CASE(candidates_match_on_every_optimizer), CASE(no_candidate_went_untested))
