/*
 * Preloaded by balance.py, in front of libgomp. It logs the CPU time of each piece of work, which
 * does not depend on how many cores the threads have. A line is "step", or else
 * "function phase thread first nanoseconds": a phase ends at a barrier, `first` starts the chunk of
 * a shared loop or is -1, and function 0 is the serial work between two parallel regions.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <omp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* libgomp has no header for what the compiler calls. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#define REAL(name)                                                                                 \
    static __typeof__(&(name)) real;                                                               \
    if (!real)                                                                                     \
    *(void **)&real = dlsym(RTLD_NEXT, #name)

enum { NO_CHUNK = -1, IN_A_LIBRARY = 1, GOMP_TASK_FLAG_IF = 1 << 10 };

static FILE *log_file;
static _Thread_local struct {
    long function, first, since;
    int phase;
} piece = {.first = NO_CHUNK};

static long thread_nanoseconds(void)
{
    struct timespec spent;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
    return spent.tv_sec * 1000000000 + spent.tv_nsec;
}

static void end_piece(void)
{
    const long spent = thread_nanoseconds() - piece.since;
    if (!log_file)
        log_file = fopen(getenv("BALANCE_LOG"), "a");
    fprintf(log_file, "%ld %d %d %ld %ld\n", piece.function, piece.phase, omp_get_thread_num(),
            piece.first, spent);
}

static void start_piece(long first)
{
    piece.first = first;
    piece.since = thread_nanoseconds();
}

/* The timing loop reads the clock between steps, and nothing else does within one. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    REAL(clock_gettime);
    if (clock_id == CLOCK_MONOTONIC && log_file && !piece.function && gettid() == getpid()) {
        end_piece();
        fputs("step\n", log_file);
        fflush(log_file);
        start_piece(NO_CHUNK);
    }
    return real(clock_id, tp);
}

struct region {
    void (*function)(void *);
    void *data;
    long offset; /* in the program, for addr2line */
};

static void run_region(void *context)
{
    const struct region *region = context;
    piece.function = region->offset;
    piece.phase = 0;
    start_piece(NO_CHUNK);
    region->function(region->data);
    end_piece();
    piece.function = piece.phase = 0;
}

void GOMP_parallel(void (*function)(void *), void *data, unsigned threads, unsigned flags)
{
    REAL(GOMP_parallel);
    if (piece.function) {
        real(function, data, threads, flags);
        return;
    }
    end_piece();
    Dl_info file;
    dladdr(*(void **)&function, &file);
    const long offset = strstr(file.dli_fname, ".so")
                            ? IN_A_LIBRARY
                            : (long)((uintptr_t)function - (uintptr_t)file.dli_fbase);
    real(run_region, &(struct region){function, data, offset}, threads, flags);
    start_piece(NO_CHUNK);
}

#define ENDS_PHASE(name)                                                                           \
    void name(void)                                                                                \
    {                                                                                              \
        REAL(name);                                                                                \
        end_piece();                                                                               \
        real();                                                                                    \
        piece.phase++;                                                                             \
        start_piece(NO_CHUNK);                                                                     \
    }

ENDS_PHASE(GOMP_barrier)
ENDS_PHASE(GOMP_loop_end)

#define TAKES_CHUNK(name, parameters, arguments)                                                   \
    bool name parameters                                                                           \
    {                                                                                              \
        REAL(name);                                                                                \
        end_piece();                                                                               \
        const bool got_one = real arguments;                                                       \
        start_piece(got_one ? *first : NO_CHUNK);                                                  \
        return got_one;                                                                            \
    }
#define SHARED_LOOP(kind)                                                                          \
    TAKES_CHUNK(GOMP_loop_nonmonotonic_##kind##_start,                                             \
                (long from, long to, long step, long size, long *first, long *end),                \
                (from, to, step, size, first, end))                                                \
    TAKES_CHUNK(GOMP_loop_nonmonotonic_##kind##_next, (long *first, long *end), (first, end))

SHARED_LOOP(dynamic)
SHARED_LOOP(guided)

/* Tasks stay with the thread that makes them, so what idle threads would take over is not seen. */
void GOMP_taskloop(void (*function)(void *), void *data, void (*copy)(void *, void *), long size,
                   long alignment, unsigned flags, unsigned long tasks, int priority, long from,
                   long to, long step)
{
    REAL(GOMP_taskloop);
    real(function, data, copy, size, alignment, flags & ~GOMP_TASK_FLAG_IF, tasks, priority, from,
         to, step);
}
