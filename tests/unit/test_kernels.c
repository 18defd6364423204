/* Every candidate of every instruction set against the plain kernel, on every element. */
#include "backend/cpu/cpu.h"
#include "backend/reference/plain_runner.h"
#include "nn/nn.h"
#include "op_cases.h"
#include "support.h"

#include <omp.h>

extern const struct vector_kernels vector_kernels_wide;

enum { GUARD = 256, GUARD_BYTE = 0xff, MAX_DEFS = 64 };
static const double TOLERANCE = 2e-5;

struct target {
    struct device *device;
    bool used[MAX_DEFS];
};

static struct target *targets;
static int target_count;

/* The guard bytes read as NaN, so reading them shows too. */
static char *guarded(size_t bytes)
{
    char *memory = aligned_alloc(GUARD, align_bytes(bytes) + 2 * (size_t)GUARD);
    assert_non_null(memory);
    memset(memory, GUARD_BYTE, bytes + 2 * (size_t)GUARD);
    return memory + GUARD;
}

static void free_guarded(void *memory, size_t bytes, const char *what)
{
    const unsigned char *start = memory;
    for (size_t i = 0; start && i < GUARD; i++)
        if (start[bytes + i] != GUARD_BYTE || *(start - 1 - i) != GUARD_BYTE)
            fail_test("%s wrote outside its buffer", what);
    if (memory)
        free((char *)memory - GUARD);
}

static void fill_input(const struct node *node, int slot, void *data)
{
    struct range ranges[MAX_INPUTS];
    const struct shape *shape = &node->call.in[slot];
    ranges[slot] = (struct range){shape->dtype == DT_F32 ? -8 : 0, 8};
    if (node->op->restrict_inputs)
        node->op->restrict_inputs(&node->call, ranges);
    const double low = ranges[slot].low, width = ranges[slot].high - low;
    for (int64_t i = 0; i < shape_elements(shape); i++) {
        double value = low + width * random_unit((uint64_t)slot + 100, (uint64_t)i);
        /* Whole numbers give pools their ties, and gates their exact zeros and sixes. */
        if (slot == IN_GATE || node->op == &op_max_pool)
            value = round(value);
        element_store(shape->dtype, data, i, value);
    }
    if (slot == CE_TARGET && (node->op == &op_cross_entropy || node->op == &op_cross_entropy_grad))
        ((int64_t *)data)[1] = IGNORED_TARGET;
}

/* Output 0 takes the place of input `overwritten`, unless that is negative. */
static struct operands run_kernel(const struct node *node, const struct kernel *kernel,
                                  int overwritten)
{
    const struct call *call = &node->call;
    struct operands operands = {.workspace = guarded(kernel->workspace_bytes),
                                .packed = guarded(kernel->packed_bytes)};
    for (int slot = 0; slot < call->outputs; slot++)
        operands.out[slot] = guarded(shape_bytes(&call->out[slot]));
    bool owned[MAX_INPUTS] = {0};
    for (int slot = 0; slot < MAX_INPUTS; slot++) {
        if (!has_input(call, slot))
            continue;
        const bool updated = node->op->updates && slot < call->outputs;
        owned[slot] = !updated && slot != overwritten;
        operands.in[slot] =
            owned[slot] ? guarded(shape_bytes(&call->in[slot])) : operands.out[updated ? slot : 0];
        fill_input(node, slot, operands.in[slot]);
    }
    omp_set_num_threads(kernel->device->threads);
    if (kernel->packed_bytes)
        kernel->def->pack(kernel, &operands);
    kernel->def->run(kernel, &operands);
    ASSERT_OK(kernel->device->backend->sync(kernel->device, &error));
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        if (owned[slot])
            free_guarded(operands.in[slot], shape_bytes(&call->in[slot]), kernel->name);
    free_guarded(operands.workspace, kernel->workspace_bytes, kernel->name);
    free_guarded(operands.packed, kernel->packed_bytes, kernel->name);
    return operands;
}

static void free_outputs(const struct call *call, const struct operands *operands, const char *what)
{
    for (int slot = 0; slot < call->outputs; slot++)
        free_guarded(operands->out[slot], shape_bytes(&call->out[slot]), what);
}

static double largest_magnitude(const struct shape *shape, const void *data)
{
    double largest = 0;
    for (int64_t i = 0; i < shape_elements(shape); i++)
        if (isfinite(element_load(shape->dtype, data, i)))
            largest = fmax(largest, fabs(element_load(shape->dtype, data, i)));
    return largest;
}

static void compare(const struct node *node, const struct kernel *kernel, int overwritten,
                    const struct operands *expected)
{
    const struct call *call = &node->call;
    const struct operands got = run_kernel(node, kernel, overwritten);
    for (int slot = 0; slot < call->outputs; slot++) {
        const struct shape *shape = &call->out[slot];
        /* ReLU6 hides how large the sums were: about 21 times the root of their length. */
        const double terms = node->op->restrict_inputs
                                 ? 0
                                 : call_flops(node->op, call) / 2 / (double)shape_elements(shape);
        const double scale = fmax(largest_magnitude(shape, expected->out[slot]), 21 * sqrt(terms));
        for (int64_t i = 0; i < shape_elements(shape); i++) {
            const double value = element_load(shape->dtype, got.out[slot], i);
            const double right = element_load(shape->dtype, expected->out[slot], i);
            if (value != right && !(fabs(value - right) <= TOLERANCE * scale))
                fail_test("%s (%s) by %s on %d threads: output %d[%ld] is %.8g, not %.8g",
                          call_name(node->op, call).text, call_shapes(call).text, kernel->name,
                          kernel->device->threads, slot, (long)i, value, right);
        }
    }
    free_outputs(call, &got, kernel->name);
}

static void compare_in_and_out_of_place(const struct node *node, struct kernel *kernel,
                                        const struct operands *expected)
{
    compare(node, kernel, -1, expected);
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        if (node->op->may_overwrite & 1U << slot && has_input(&node->call, slot))
            compare(node, kernel, slot, expected);
    kernel_release(kernel);
}

static void check_node(const struct node *node)
{
    struct kernel kernel;
    assert_true(kernel_prepare(&kernel, &plain_runner, targets[0].device, node->op, &node->call));
    const struct operands expected = run_kernel(node, &kernel, -1);
    if (node->op->may_overwrite)
        compare_in_and_out_of_place(node, &kernel, &expected);
    for (struct target *target = targets; target < targets + target_count; target++) {
        for (int i = 0; target->device->candidates[i]; i++) {
            const struct kernel_def *def = target->device->candidates[i];
            omp_set_num_threads(target->device->threads);
            if (def->op != node->op ||
                !kernel_prepare(&kernel, def, target->device, node->op, &node->call))
                continue;
            target->used[i] = true;
            compare_in_and_out_of_place(node, &kernel, &expected);
        }
    }
    free_outputs(&node->call, &expected, "plain");
}

static void check_plan(const struct plan *plan)
{
    for (int i = 0; i < plan->graph.node_count; i++) {
        struct node fixed = *plan->graph.nodes[i];
        fixed.call.has_fixed_weights = true;
        check_node(plan->graph.nodes[i]);
        if (fixed.op == &op_conv)
            check_node(&fixed);
    }
}

static void check_case(const struct op_case *c)
{
    struct engine engine;
    engine_init(&engine, &cpu_backend);
    check_plan(build_op_case(&engine, c));
    engine_release(&engine);
}

static void add_target(const struct vector_kernels *vector, int threads)
{
    struct target target = {0};
    ASSERT_OK(cpu_open_with(vector, &(struct device_settings){.threads = threads}, &target.device,
                            &error));
    APPEND(targets, target_count, target);
}

TEST(opens_every_instruction_set_that_runs_here)
{
    add_target(cpu_vector_kernels(NULL), 2);
    add_target(cpu_vector_kernels(NULL), 1);
    add_target(cpu_vector_kernels(NULL), 64);
    add_target(&vector_kernels_wide, 3);
    for (const char *const *isa = cpu_isa_names; *isa; isa++)
        if (cpu_vector_kernels(*isa))
            add_target(cpu_vector_kernels(*isa), 3);
    assert_string_equal(targets[target_count - 1].device->isa, "baseline");
}

TEST(candidates_match_on_the_operator_cases)
{
    for (const struct op_case *c = op_cases; c->name; c++)
        check_case(c);
}

static int draw(uint64_t *counter, int low, int high)
{
    return low + (int)(random_bits(2024, (*counter)++) % (uint64_t)(high - low + 1));
}

TEST(candidates_match_on_random_convolutions)
{
    uint64_t counter = 0;
    for (int round = 0; round < 40; round++) {
        struct op_case c = {"random", build_convolution};
        int size[2];
        for (int axis = 0; axis < 2; axis++) {
            c.window.kernel[axis] = draw(&counter, 1, 5);
            c.window.stride[axis] = draw(&counter, 1, 3);
            c.window.pad[axis] = draw(&counter, 0, c.window.kernel[axis] / 2);
            size[axis] = MAX(c.window.kernel[axis] - 2 * c.window.pad[axis], 1);
            size[axis] += draw(&counter, 0, 9);
        }
        const int batch = draw(&counter, 1, 3), in = draw(&counter, 1, 40);
        const int out = round % 3 ? draw(&counter, 1, 40) : in;
        c.number = round % 3 ? 1 : in;
        c.inputs[0] = SHAPE(DT_F32, batch, in, size[0], size[1]);
        c.inputs[1] = SHAPE(DT_F32, out, in / c.number, c.window.kernel[0], c.window.kernel[1]);
        check_case(&c);
    }
}

TEST(candidates_match_on_every_optimizer)
{
    for (int variant = 0; variant < 12; variant++) {
        struct recipe recipe = default_recipe((enum optimizer)(variant % 4));
        recipe.momentum = variant < 4 ? 0 : 0.9;
        recipe.weight_decay = variant < 4 ? 0 : 0.1;
        recipe.nesterov = variant >= 8;
        recipe.clip = variant >= 8;
        struct engine engine;
        engine_init(&engine, &cpu_backend);
        struct plan *plan = engine_begin_plan(&engine, true);
        const tensor weights =
            parameter(&plan->graph, "w", SHAPE(DT_F32, variant == 8 ? 9003 : 1003), CONSTANT(0));
        add_training_step(sum_rows(weights, SCALAR(DT_F32)), &recipe, 1);
        ASSERT_OK(engine_finish_plan(plan, &error));
        check_plan(plan);
        engine_release(&engine);
    }
}

TEST(no_candidate_went_untested)
{
    for (struct target *target = targets; target < targets + target_count; target++) {
        for (int i = 0; target->device->candidates[i]; i++) {
            const struct kernel_def *def = target->device->candidates[i];
            if (!target->used[i])
                fail_test("no case reaches %s for %s", def->name, def->op->name);
        }
        cpu_backend.close(target->device);
    }
    free(targets);
}

RUN_TESTS(CASE(opens_every_instruction_set_that_runs_here),
          CASE(candidates_match_on_the_operator_cases),
          CASE(candidates_match_on_random_convolutions), CASE(candidates_match_on_every_optimizer),
          CASE(no_candidate_went_untested))
