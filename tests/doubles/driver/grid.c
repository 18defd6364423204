/*
 * Blocks run one after another. Within one, each warp gets as far ahead as barriers allow, and each
 * lane as far as shuffles allow. A thread keeps a fibre to itself only once it has to wait.
 */
#include "driver/grid.h"

#include "driver/fibres.h"

enum { WARP = 32 };
enum state { UNSTARTED, READY, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct thread {
    enum state state;
    int line;
    struct kernel_index index;
    struct fibre *fibre;
    unsigned lanes;
    int partner;
    float offered, received;
};

static void barrier(int line);
static float shuffle_xor(int line, unsigned lanes, float value, int distance, int width);
static void bad_access(const char *file, unsigned line, const void *address);

static struct kernel_runtime runtime = {
    .barrier = barrier, .shuffle_xor = shuffle_xor, .bad_access = bad_access};
static struct thread threads[MAX_BLOCK_THREADS], *running;
static struct {
    const struct grid *grid;
    const void *parameter;
    bool is_descending;
    CUresult result;
    int threads, warps, warps_done, lanes_done;
    int waiting_at_shuffle, waiting_at_barrier;
    uint64_t blocks, blocks_done;
} launch;

static struct kernel_index index_in(struct kernel_index size, uint64_t flat)
{
    return (struct kernel_index){(unsigned)(flat % size.x), (unsigned)(flat / size.x % size.y),
                                 (unsigned)(flat / size.x / size.y)};
}

static void abandon(CUresult result)
{
    launch.result = result;
    fibre_switch(NULL);
}

static void report_divergence(const char *what, int line)
{
    abandon(VIOLATION(CUDA_ERROR_LAUNCH_FAILED, "in %s, not all reach the %s at line %d",
                      launch.grid->entry->name, what, line));
}

static void bad_access(const char *file, unsigned line, const void *address)
{
    abandon(VIOLATION(CUDA_ERROR_MISALIGNED_ADDRESS,
                      "in %s, a misaligned or invalid access to %p at %s:%u",
                      launch.grid->entry->name, address, file, line));
}

/* Volatile, since memset would trip over the sanitizer's zones between the arrays. */
__attribute__((no_sanitize("address", "undefined"))) static void spoil_shared_memory(void)
{
    const struct kernel_module *module = launch.grid->module;
    volatile char *at = module->shared_start;
    for (; at < module->shared_end && (uintptr_t)at % sizeof(uint64_t); at++)
        *at = (char)DOUBLE_GARBAGE;
    for (; at + sizeof(uint64_t) <= module->shared_end; at += sizeof(uint64_t))
        *(volatile uint64_t *)at = UINT64_MAX;
}

static void set_all(enum state state)
{
    for (int i = 0; i < launch.threads; i++)
        threads[i].state = state;
    launch.warps_done = launch.waiting_at_barrier = 0;
}

static void start_block(void)
{
    const uint64_t done = launch.blocks_done;
    runtime.block =
        index_in(runtime.grid_size, launch.is_descending ? launch.blocks - 1 - done : done);
    spoil_shared_memory();
    set_all(UNSTARTED);
}

static void pass_barrier(void)
{
    const struct thread *first = threads;
    while (first->state != AT_BARRIER)
        first++;
    for (int i = 0; i < launch.threads; i++)
        if (threads[i].state != AT_BARRIER || threads[i].line != first->line)
            report_divergence("barrier", first->line);
    set_all(READY);
}

/* Releases one group of lanes that name each other and have all arrived. */
static void pass_shuffle(struct thread *warp, int size)
{
    int line = 0;
    for (const struct thread *leader = warp; leader < warp + size; leader++) {
        if (leader->state != AT_SHUFFLE)
            continue;
        unsigned arrived = 0;
        line = leader->line;
        for (int lane = 0; lane < size; lane++)
            if (warp[lane].state == AT_SHUFFLE && warp[lane].lanes == leader->lanes &&
                leader->lanes >> warp[lane].partner & 1)
                arrived |= 1U << lane;
        if (!arrived || arrived != leader->lanes)
            continue;
        for (int lane = 0; lane < size; lane++)
            if (arrived >> lane & 1) {
                warp[lane].received = warp[warp[lane].partner].offered;
                warp[lane].state = READY;
                launch.waiting_at_shuffle--;
            }
        return;
    }
    report_divergence("shuffle", line);
}

static struct thread *next_in_warp(void)
{
    const int first =
        WARP * (launch.is_descending ? launch.warps - 1 - launch.warps_done : launch.warps_done);
    const int size = launch.threads - first < WARP ? launch.threads - first : WARP;
    for (;;) {
        while (launch.lanes_done < size) {
            const int done = launch.lanes_done++;
            struct thread *lane = &threads[first + (launch.is_descending ? size - 1 - done : done)];
            if (lane->state <= READY)
                return lane;
        }
        launch.lanes_done = 0;
        if (!launch.waiting_at_shuffle)
            return NULL;
        pass_shuffle(&threads[first], size);
    }
}

/* Sets `running`, to NULL at the end of the launch. */
static void choose_next(void)
{
    while (!(running = next_in_warp())) {
        if (++launch.warps_done < launch.warps)
            continue;
        if (launch.waiting_at_barrier)
            pass_barrier();
        else if (++launch.blocks_done < launch.blocks)
            start_block();
        else
            return;
    }
    runtime.thread = running->index;
}

static void run_threads(void)
{
    for (;;) {
        launch.grid->entry->run(launch.parameter);
        running->state = FINISHED;
        choose_next();
        if (!running || running->state != UNSTARTED) {
            fibre_give_back();
            fibre_switch(running ? running->fibre : NULL);
        }
    }
}

static void wait_at(enum state state, int line)
{
    struct thread *self = running;
    self->state = state;
    self->line = line;
    self->fibre = fibre_running();
    choose_next();
    if (running && running != self)
        fibre_switch(running->state == UNSTARTED ? fibre_take(run_threads) : running->fibre);
}

static void barrier(int line)
{
    launch.waiting_at_barrier++;
    wait_at(AT_BARRIER, line);
}

static float shuffle_xor(int line, unsigned lanes, float value, int distance, int width)
{
    struct thread *self = running;
    const int lane = (int)(self - threads) % WARP, partner = (lane ^ distance) & (WARP - 1);
    /* A lane that names one in a later group of `width` gets its own value. */
    self->partner = partner > (lane | (width - 1)) ? lane : partner;
    self->lanes = lanes;
    self->offered = value;
    launch.waiting_at_shuffle++;
    wait_at(AT_SHUFFLE, line);
    return self->received;
}

CUresult grid_run(const struct grid *grid, const void *parameter)
{
    const int count = (int)(grid->threads.x * grid->threads.y * grid->threads.z);
    launch =
        (__typeof__(launch)){grid,
                             parameter,
                             double_setting("DESCENDING_THREADS", 0),
                             .threads = count,
                             .warps = (count + WARP - 1) / WARP,
                             .blocks = (uint64_t)grid->blocks.x * grid->blocks.y * grid->blocks.z};
    runtime.block_size = grid->threads;
    runtime.grid_size = grid->blocks;
    *grid->module->runtime = &runtime;
    for (int i = 0; i < count; i++)
        threads[i].index = index_in(grid->threads, (uint64_t)i);
    start_block();
    choose_next();
    fibre_switch(fibre_take(run_threads));
    if (launch.result != CUDA_SUCCESS)
        fibres_abandon();
    return launch.result;
}
