#include "comparison.h"

#include "backend/reference/plain_runner.h"
#include "nn/nn.h"
#include "support.h"

#include <omp.h>

enum { GUARD = 256, GUARD_BYTE = 0xff };
static const double TOLERANCE = 2e-5;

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
    const struct shape *shape = &node->call.in[slot];
    const struct range range = trial_range(node->op, &node->call, slot);
    const double low = range.low, width = range.high - low;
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

static void run_and_wait(const struct kernel *kernel, const struct operands *operands)
{
    omp_set_num_threads(kernel->device->threads);
    if (kernel->packed_bytes)
        kernel->def->pack(kernel, operands);
    kernel->def->run(kernel, operands);
    ASSERT_OK(kernel->device->backend->sync(kernel->device, &error));
}

/* Takes the buffers there and back, with their guards. */
static void run_in_own_memory(const struct kernel *kernel, struct operands operands)
{
    struct device *device = kernel->device;
    struct {
        void **operand;
        size_t bytes;
        char *host, *copy;
    } all[MAX_INPUTS + MAX_OUTPUTS + 1] = {{&operands.workspace, kernel->workspace_bytes}};
    size_t count = 1;
    for (int slot = 0; slot < MAX_OUTPUTS + MAX_INPUTS; slot++) {
        const bool is_output = slot < MAX_OUTPUTS;
        all[count].operand = is_output ? &operands.out[slot] : &operands.in[slot - MAX_OUTPUTS];
        all[count].bytes = shape_bytes(is_output ? &kernel->call->out[slot]
                                                 : &kernel->call->in[slot - MAX_OUTPUTS]);
        count += *all[count].operand != NULL;
    }
    for (size_t i = 0, first; i < count; i++) {
        all[i].host = (char *)*all[i].operand - GUARD;
        all[i].bytes += 2 * (size_t)GUARD;
        for (first = 0; all[first].host != all[i].host;)
            first++;
        if (first == i) {
            ASSERT_OK(
                device->backend->allocate(device, all[i].bytes, (void **)&all[i].copy, &error));
            device->backend->copy(device, STREAM_COMPUTE, all[i].copy, all[i].host, all[i].bytes);
        }
        *all[i].operand = all[first].copy + GUARD;
    }
    run_and_wait(kernel, &operands);
    for (size_t i = 0; i < count; i++) {
        if (all[i].copy)
            ASSERT_OK(device_copy_now(device, all[i].host, all[i].copy, all[i].bytes, &error));
        device->backend->deallocate(device, all[i].copy, all[i].bytes);
    }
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
    if (kernel->device->backend->uses_host_memory || kernel->def == &plain_runner)
        run_and_wait(kernel, &operands);
    else
        run_in_own_memory(kernel, operands);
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

/* Then each element is within one step of the type from the plain kernel's, however small it is. */
static bool rounds_once(const struct kernel *kernel)
{
    const struct op_def *op = kernel->op;
    return kernel->device->backend == &cpu_backend && !starts_with(kernel->name, "onednn") &&
           !op->direction && op != &op_attention && op != &op_attention_grad;
}

static void compare(const struct node *node, const struct kernel *kernel, int overwritten,
                    const struct operands *expected)
{
    const struct call *call = &node->call;
    const struct operands got = run_kernel(node, kernel, overwritten);
    for (int slot = 0; slot < call->outputs; slot++) {
        const struct shape *shape = &call->out[slot];
        /* ReLU6 hides how large the sums were: a typical product times the root of their length. */
        const double product = floor(pow(trial_range(node->op, call, 0).high, 2) / 3);
        const double terms = node->op->restrict_inputs
                                 ? 0
                                 : call_flops(node->op, call) / 2 / (double)shape_elements(shape);
        const double scale =
            fmax(largest_magnitude(shape, expected->out[slot]), product * sqrt(terms));
        /* Two roundings of nearly the same value can differ by a whole step. */
        const double rounding = trial_rounding(kernel->device->precision, node->op, call, slot) *
                                (node->op->flops ? 0.5 : 2);
        for (int64_t i = 0; i < shape_elements(shape); i++) {
            const double value = element_load(shape->dtype, got.out[slot], i);
            const double right = element_load(shape->dtype, expected->out[slot], i);
            const double step = shape->dtype == DT_BF16 ? 0x1p-7 * fabs(right) : 0;
            const double allowed =
                TOLERANCE * scale + (rounds_once(kernel) ? step : rounding * scale);
            if (value != right && !(fabs(value - right) <= allowed))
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

static void check_node(struct comparison *comparison, const struct node *node)
{
    struct kernel kernel;
    assert_true(kernel_prepare(&kernel, &plain_runner, comparison->targets[0].device, node->op,
                               &node->call));
    const struct operands expected = run_kernel(node, &kernel, -1);
    if (node->op->may_overwrite)
        compare_in_and_out_of_place(node, &kernel, &expected);
    for (struct target *target = comparison->targets;
         target < comparison->targets + comparison->target_count; target++) {
        struct device *device = target->device;
        for (int i = 0; device->candidates[i]; i++) {
            assert_true(i < MOST_CANDIDATES);
            omp_set_num_threads(device->threads);
            if (device->candidates[i]->op != node->op ||
                !kernel_prepare(&kernel, device->candidates[i], device, node->op, &node->call))
                continue;
            target->used[i] = true;
            compare_in_and_out_of_place(node, &kernel, &expected);
        }
        if (comparison->includes_plain &&
            kernel_prepare(&kernel, device->plain, device, node->op, &node->call))
            compare_in_and_out_of_place(node, &kernel, &expected);
        ASSERT_OK(device->backend->sync(device, &error));
    }
    free_outputs(&node->call, &expected, "plain");
}

static struct node narrowed(struct node node, enum dtype dtype, bool widens)
{
    const unsigned outputs = widens ? 0 : node.op->narrow_outputs;
    const unsigned followers = 1U << IN_ADDEND | 1U << IN_GATE | (node.op->widens ? 1U << 2 : 0);
    const unsigned inputs = node.op->narrow_inputs | (outputs & 1 ? followers : 0);
    for (int slot = 0; slot < MAX_INPUTS; slot++)
        if (inputs >> slot & 1 && node.call.in[slot].dtype == DT_F32)
            node.call.in[slot].dtype = dtype;
    for (int slot = 0; slot < node.call.outputs; slot++)
        if (outputs >> slot & 1)
            node.call.out[slot].dtype = dtype;
    return node;
}

static void check_casts(struct comparison *comparison, const struct shape *shape, enum dtype dtype)
{
    struct node casts[2] = {{&op_cast, {{*shape}, {*shape}, .outputs = 1}}};
    casts[1] = casts[0];
    casts[0].call.in[0].dtype = casts[1].call.out[0].dtype = dtype;
    check_node(comparison, &casts[0]);
    check_node(comparison, &casts[1]);
}

static void check_plan(struct comparison *comparison, const struct plan *plan)
{
    const struct device *device = comparison->targets[0].device;
    const enum dtype dtype = precision_dtype(device->precision);
    for (int i = 0; i < plan->graph.node_count; i++) {
        const struct node *node = plan->graph.nodes[i];
        struct node variant = narrowed(*node, dtype, false);
        if (device->precision != PRECISION_FP32 && !node->op->flops &&
            memcmp(&variant.call, &node->call, sizeof node->call) == 0)
            continue;
        check_node(comparison, &variant);
        variant.call.has_fixed_weights = true;
        if (node->op == &op_conv && device->backend->uses_host_memory)
            check_node(comparison, &variant);
        variant = narrowed(*node, dtype, true);
        if (node->op->widens && dtype != DT_F32)
            check_node(comparison, &variant);
        if (i == 0 && dtype != DT_F32)
            check_casts(comparison, &node->call.out[0], dtype);
    }
}

void compare_on_case(struct comparison *comparison, const struct op_case *c)
{
    struct engine engine;
    engine_init(&engine, comparison->targets[0].device->backend);
    check_plan(comparison, build_op_case(&engine, c));
    engine_release(&engine);
}

static int draw(uint64_t *counter, int low, int high)
{
    return low + (int)(random_bits(2024, (*counter)++) % (uint64_t)(high - low + 1));
}

void compare_on_random_convolutions(struct comparison *comparison, int rounds)
{
    uint64_t counter = 0;
    for (int round = 0; round < rounds; round++) {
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
        compare_on_case(comparison, &c);
    }
}

void compare_on_long_sums(struct comparison *comparison)
{
    struct op_case rows = case_called("column sums"), sample = case_called("blend, by sample");
    rows.inputs[0] = SHAPE(DT_F32, 2, 32771);
    sample.inputs[0] = SHAPE(DT_F32, 1, 3, 83, 71);
    sample.inputs[1] = sample.inputs[2] = SHAPE(DT_F32, 1);
    compare_on_case(comparison, &rows);
    compare_on_case(comparison, &sample);
    sample.number = 70;
    sample.inputs[0] = SHAPE(DT_F32, 1, 70, 19, 13);
    sample.inputs[1] = sample.inputs[2] = SHAPE(DT_F32, 1, 70);
    compare_on_case(comparison, &sample);
}

void compare_on_optimizers(struct comparison *comparison)
{
    for (int variant = 0; variant < 12; variant++) {
        struct recipe recipe = default_recipe((enum optimizer)(variant % 4));
        recipe.momentum = variant < 4 ? 0 : 0.9;
        recipe.weight_decay = variant < 4 ? 0 : 0.1;
        recipe.nesterov = variant >= 8;
        recipe.clip = variant >= 8;
        recipe.scales_loss = comparison->includes_plain && variant % 3 == 0;
        struct engine engine;
        engine_init(&engine, comparison->targets[0].device->backend);
        struct plan *plan = engine_begin_plan(&engine, true);
        const tensor weights =
            parameter(&plan->graph, "w", SHAPE(DT_F32, variant == 8 ? 9003 : 1003), CONSTANT(0));
        add_training_step(sum_rows(weights, SCALAR(DT_F32)), &recipe, 1);
        ASSERT_OK(engine_finish_plan(plan, &error));
        check_plan(comparison, plan);
        engine_release(&engine);
    }
}
