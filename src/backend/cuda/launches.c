#include "backend/cuda/launches.h"

#include "base/memory.h"

struct launches {
    int count;
    struct launch all[OWN_INPUTS];
};

struct coverage all_packs(const char *file, const char *name, const struct shape *shape)
{
    return (struct coverage){
        file, name, shape->dtype, shape_rows(shape), shape_columns(shape), shape_elements(shape)};
}

struct coverage packs_by_row(const char *file, const char *name, const struct shape *shape)
{
    struct coverage coverage = all_packs(file, name, shape);
    coverage.divisible = coverage.columns;
    return coverage;
}

struct launch launch_over_packs(const struct kernel *kernel, struct coverage coverage)
{
    struct gpu *gpu = gpu_of(kernel);
    const struct flavour flavour = flavour_of(coverage.real, coverage.divisible);
    const int64_t count = coverage.rows * coverage.columns / flavour.width;
    struct launch launch = {gpu_function(gpu, coverage.file, coverage.name, flavour),
                            grid_over(gpu, count),
                            {.activation = kernel->call->activation,
                             .count = count,
                             .rows = coverage.rows,
                             .columns = coverage.columns}};
    memcpy(launch.arguments.attrs, kernel->call->attrs, sizeof launch.arguments.attrs);
    return launch;
}

struct launch launch_over_rows(const struct kernel *kernel, struct coverage coverage)
{
    struct launch launch = launch_over_packs(kernel, coverage);
    launch.grid = grid_over(gpu_of(kernel), coverage.rows * WARP);
    return launch;
}

void launch_run(const struct kernel *kernel, const struct launch *launch,
                const struct operands *operands)
{
    struct node_arguments arguments = launch->arguments;
    memcpy(arguments.in, operands->in, sizeof arguments.in);
    memcpy(arguments.out, operands->out, sizeof arguments.out);
    arguments.workspace = operands->workspace;
    LAUNCH(gpu_of(kernel), launch->function, launch->grid, arguments);
}

struct launch *add_launch(struct kernel *kernel, struct launch launch)
{
    struct launches *launches = kernel->state =
        kernel->state ? kernel->state : xcalloc(1, sizeof *launches);
    if (launches->count == COUNT_OF(launches->all))
        BUG("%s takes too many launches", kernel->op->name);
    launches->all[launches->count] = launch;
    return &launches->all[launches->count++];
}

void run_launches(const struct kernel *kernel, const struct operands *operands)
{
    const struct launches *launches = kernel->state;
    struct operands own = *operands;
    for (int i = 0; i < launches->count; i++) {
        own.in[0] = operands->in[launches->all[i].first_input];
        launch_run(kernel, &launches->all[i], &own);
    }
}

struct launch launch_epilogue(const struct kernel *kernel)
{
    const struct call *call = kernel->call;
    return launch_over_packs(kernel, (has_input(call, 2) ? packs_by_row : all_packs)(
                                         "pointwise.h", "pointwise", &call->out[0]));
}

void run_epilogue(const struct kernel *kernel, const struct launch *launch,
                  const struct operands *operands, bool adds_bias)
{
    struct operands own = *operands;
    own.in[0] = operands->out[0];
    own.in[2] = adds_bias ? operands->in[2] : NULL;
    launch_run(kernel, launch, &own);
}

struct launch launch_slice(const struct kernel *kernel, const struct shape *to, int64_t available,
                           int64_t first_column)
{
    struct launch launch = launch_over_packs(kernel, all_packs("layout.h", "slice", to));
    launch.arguments.other.columns = available;
    launch.arguments.other.first_column = first_column;
    return launch;
}

/* random_unit has 53 bits. */
uint64_t drop_threshold(double probability)
{
    return (uint64_t)ceil(ldexp(probability, 53));
}
