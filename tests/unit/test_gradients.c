/* Every gradient rule against central differences, unfused and fused. */
#include "op_cases.h"
#include "support.h"

enum { PROBES = 24 };
static const double TOLERANCE = 3e-3;

static int64_t whole_input(const struct op_case *c, const char *name, int64_t i)
{
    if (strcmp(name, "lengths") == 0)
        return c->longest - i;
    if (strcmp(name, "label_lengths") == 0)
        return i == 2 ? 0 : c->number - i;
    /* Some labels repeat, so that CTC may not skip the blank between them. */
    if (strcmp(name, "labels") == 0)
        return 1 + i / 2 % 3;
    return i == 2 && strcmp(name, "target") == 0 ? IGNORED_TARGET : i % 2;
}

static void fill_inputs(const struct plan *plan, const struct op_case *c)
{
    const int spread = c->spread ? c->spread : 4;
    for (int id = 1; id < plan->graph.value_count; id++) {
        const struct value *value = &plan->graph.values[id];
        if (value->home != HOME_INPUT)
            continue;
        const int64_t count = shape_elements(&value->shape);
        void *data = plan_address(plan, value->name);
        if (value->shape.dtype == DT_F32)
            random_fill_uniform(data, random_key(1, value->name), 0, count, -spread, spread);
        for (int64_t i = 0; value->shape.dtype == DT_I64 && i < count; i++)
            ((int64_t *)data)[i] = whole_input(c, value->name, i);
    }
}

/* In double, from y itself: the graph's own float total is too coarse to difference. */
static double weighted_output(const struct plan *plan)
{
    const struct shape *shape = plan_shape(plan, "y");
    const float *y = plan_address(plan, "y"), *weights = plan_address(plan, "w");
    double sum = 0;
    plan_run(plan);
    for (int64_t i = 0; i < shape_elements(shape); i++)
        sum += (double)y[i] * weights[storage_to_logical(shape, i)];
    return sum;
}

static double slope(const struct plan *plan, float *x, const float steps[2])
{
    const float middle = *x, above = middle + steps[1], below = middle - steps[0];
    *x = above;
    const double high = weighted_output(plan);
    *x = below;
    const double low = weighted_output(plan);
    *x = middle;
    return (high - low) / (above - below);
}

static void check_input(const struct plan *plan, const struct op_case *c, int input)
{
    const struct phrase name = format_phrase("x%d", input), result = format_phrase("d%d", input);
    const int64_t count = shape_elements(plan_shape(plan, name.text));
    float *x = plan_address(plan, name.text), *analytic = xcalloc((size_t)count, sizeof(float));
    plan_run(plan);
    if (graph_find(&plan->graph, result.text))
        memcpy(analytic, plan_address(plan, result.text), (size_t)count * sizeof(float));
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)analytic[i] * analytic[i];
    const double allowed = TOLERANCE * sqrt(squares / (double)count);

    for (int64_t probe = 0; probe < MIN(count, PROBES); probe++) {
        const int64_t at = random_permute(7, probe, count);
        /* A difference across an activation's corner is no slope, but a corner has a clear side. */
        const float steps[][2] = {{0x1p-6F, 0x1p-6F}, {0x1p-9F, 0}, {0, 0x1p-9F}};
        double numeric = INFINITY;
        for (size_t i = 0; i < COUNT_OF(steps) && fabs(numeric - analytic[at]) > allowed; i++)
            numeric = slope(plan, x + at, steps[i]);
        if (!(fabs(numeric - analytic[at]) <= allowed))
            fail_test("%s on %s: d/d%s[%ld] is %g, but numerically %g", c->name,
                      plan->engine->backend->name, name.text, (long)at, analytic[at], numeric);
    }
    free(analytic);
}

static void check_all_cases(const struct backend *backend)
{
    struct device *device = open_device(backend, 1);
    for (const struct op_case *c = op_cases; c->name; c++) {
        if (c->is_large)
            continue;
        struct engine engine;
        engine_init(&engine, backend);
        const struct plan *plan = build_op_case(&engine, c);
        engine_attach(&engine, device);
        ASSERT_OK(engine_start(&engine, 0, 0, &error));
        fill_inputs(plan, c);
        for (int input = 0; graph_find(&plan->graph, format_phrase("x%d", input).text); input++)
            check_input(plan, c, input);
        engine_release(&engine);
    }
    backend->close(device);
}

TEST(plain_kernels_have_the_right_gradients)
{
    check_all_cases(&reference_backend);
}

TEST(fused_and_tuned_kernels_have_the_right_gradients)
{
    check_all_cases(&cpu_backend);
}

RUN_TESTS(CASE(plain_kernels_have_the_right_gradients),
          CASE(fused_and_tuned_kernels_have_the_right_gradients))
