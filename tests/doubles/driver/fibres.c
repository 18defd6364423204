#include "driver/fibres.h"

#include "doubles.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#define ANNOUNCE_LEAVING __sanitizer_start_switch_fiber
#define ANNOUNCE_ARRIVAL __sanitizer_finish_switch_fiber
#else
#define ANNOUNCE_LEAVING(...)
#define ANNOUNCE_ARRIVAL(...)
#endif
#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address", "undefined")))

enum { MAX_FIBRES = 1024, STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10 };

struct fibre {
    void *resume[5];
    bool has_started;
    void (*body)(void);
    char *stack;
    size_t stack_bytes;
    void *fake_stack; /* AddressSanitizer's */
};

static struct fibre host = {.has_started = true}, fibres[MAX_FIBRES], *idle[MAX_FIBRES];
static struct fibre *running = &host, *previous;
static int created, idle_count;

struct fibre *fibre_take(void (*body)(void))
{
    if (idle_count)
        return idle[--idle_count];
    char *pages = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (created == MAX_FIBRES || pages == MAP_FAILED || mprotect(pages, GUARD_BYTES, PROT_NONE))
        abort();
    /* Stacks of equal length would all compete for the same few lines of the cache. */
    fibres[created] = (struct fibre){.body = body,
                                     .stack = pages + GUARD_BYTES,
                                     .stack_bytes = STACK_BYTES - (size_t)created % 128 * 448};
    return &fibres[created++];
}

void fibre_give_back(void)
{
    idle[idle_count++] = running;
}

struct fibre *fibre_running(void)
{
    return running;
}

UNINSTRUMENTED static void arrive(void)
{
    ANNOUNCE_ARRIVAL(running->fake_stack, (const void **)&previous->stack, &previous->stack_bytes);
}

static void start(void)
{
    arrive();
    running->body();
}

/* Only a fibre's start pays for setcontext's system call. */
UNINSTRUMENTED static void jump(void)
{
    static ucontext_t context;
    if (running->has_started)
        __builtin_longjmp(running->resume, 1);
    running->has_started = true;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = running->stack_bytes};
    makecontext(&context, start, 0);
    setcontext(&context);
}

UNINSTRUMENTED void fibre_switch(struct fibre *to)
{
    previous = running;
    running = to ? to : &host;
    ANNOUNCE_LEAVING(&previous->fake_stack, running->stack, running->stack_bytes);
    if (__builtin_setjmp(previous->resume) == 0)
        jump();
    arrive();
}

void fibres_abandon(void)
{
    for (idle_count = 0; idle_count < created; idle_count++) {
        struct fibre *fibre = idle[idle_count] = &fibres[idle_count];
        fibre->has_started = false;
        ASAN_UNPOISON_MEMORY_REGION(fibre->stack, fibre->stack_bytes);
    }
}
