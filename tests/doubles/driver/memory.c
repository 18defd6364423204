/*
 * Device memory comes from one reserved range, whose addresses are never used twice. It is
 * accessible only while work runs. Each allocation ends as close to a guard page as its alignment
 * allows, and what is left of its pages must stay as it was.
 */
#include "driver/driver.h"

#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 256, GUARD_BYTES = 1 << 20 };
/* ThreadSanitizer leaves a process no room for twice as much. */
static const size_t RESERVED_BYTES = (size_t)1 << 39;
static const int MAPPING = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct range {
    struct range *next;
    CUcontext context;
    char *start;
    size_t bytes;
    bool is_portable;
    char *pages;
    size_t page_bytes;
};

static struct range *allocations, *pinned;
static char *reserved;
static size_t reserved_used, in_use[DOUBLE_MAX_GPUS];
static bool is_open[DOUBLE_MAX_GPUS];
static struct sigaction earlier_action;

static size_t rounded(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static bool is_reserved(const void *address)
{
    return reserved && (uintptr_t)address - (uintptr_t)reserved < RESERVED_BYTES;
}

/* The access is then repeated, and faults as it would have. */
static void explain_fault(int number, siginfo_t *fault, void *unused)
{
    static const char text[] = "test double: device memory was touched by the host, by another "
                               "GPU, or outside any live allocation\n";
    (void)unused;
    sigaction(number, &earlier_action, NULL);
    if (is_reserved(fault->si_addr) && write(STDERR_FILENO, text, sizeof text - 1) < 0)
        return;
    if (fault->si_code <= 0) /* sent by a process, so it will not come again by itself */
        raise(number);
}

static bool reserve(void)
{
    void *start = mmap(NULL, RESERVED_BYTES, PROT_NONE, MAPPING, -1, 0);
    if (start == MAP_FAILED)
        return false;
    reserved = start;
    reserved_used = GUARD_BYTES;
    madvise(reserved, RESERVED_BYTES, MADV_HUGEPAGE); /* which makes mprotect cheap */
    const struct sigaction action = {.sa_sigaction = explain_fault,
                                     .sa_flags = SA_SIGINFO | SA_ONSTACK};
    return sigaction(SIGSEGV, &action, &earlier_action) == 0;
}

static struct range *overlapping(struct range *list, const void *start, size_t bytes)
{
    const uintptr_t from = (uintptr_t)start;
    while (list &&
           (from >= (uintptr_t)list->start + list->bytes || from + bytes <= (uintptr_t)list->start))
        list = list->next;
    return list;
}

enum place memory_place(const void *start, size_t bytes, CUcontext *owner)
{
    const bool is_device = is_reserved(start);
    const struct range *range = overlapping(is_device ? allocations : pinned, start, bytes);
    *owner = range && is_device ? range->context : NULL;
    if (!range)
        return is_device || !start ? PLACE_INVALID : PLACE_PAGEABLE;
    const size_t offset = (uintptr_t)start - (uintptr_t)range->start;
    if (offset > range->bytes || bytes > range->bytes - offset)
        return PLACE_INVALID;
    if (is_device)
        return PLACE_DEVICE;
    return range->is_portable || range->context == this_context ? PLACE_PINNED : PLACE_PAGEABLE;
}

bool double_is_device_range(const void *start, size_t bytes)
{
    LOCK();
    CUcontext owner;
    return memory_place(start, bytes ? bytes : 1, &owner) == PLACE_DEVICE && owner == this_context;
}

size_t double_memory_in_use(int gpu)
{
    LOCK();
    return in_use[gpu];
}

static void open_gpu(int gpu)
{
    for (const struct range *range = allocations; range && !is_open[gpu]; range = range->next)
        if (range->context->gpu == gpu)
            mprotect(range->pages, range->page_bytes, PROT_READ | PROT_WRITE);
    is_open[gpu] = true;
}

void memory_open(CUcontext context)
{
    for (int gpu = 0; gpu < DOUBLE_MAX_GPUS; gpu++)
        if (gpu == context->gpu || context->reaches[gpu])
            open_gpu(gpu);
}

__attribute__((no_sanitize("address", "undefined"))) static bool is_garbage(const char *from,
                                                                            const char *to)
{
    uint8_t common = DOUBLE_GARBAGE;
    for (; from < to; from++)
        common &= (uint8_t)*from;
    return common == DOUBLE_GARBAGE;
}

void memory_close(void)
{
    for (const struct range *range = allocations; range; range = range->next) {
        if (!is_open[range->context->gpu])
            continue;
        if (!range->context->failure &&
            !(is_garbage(range->pages, range->start) &&
              is_garbage(range->start + range->bytes, range->pages + range->page_bytes)))
            range->context->failure =
                VIOLATION(CUDA_ERROR_ILLEGAL_ADDRESS,
                          "something wrote just outside an allocation of %zu bytes", range->bytes);
        mprotect(range->pages, range->page_bytes, PROT_NONE);
    }
    memset(is_open, 0, sizeof is_open);
}

static size_t available_bytes(void)
{
    return double_machine()->gpus[this_context->gpu].memory - in_use[this_context->gpu];
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    ENTER();
    REQUIRE(available && total);
    *available = available_bytes();
    *total = double_machine()->gpus[this_context->gpu].memory;
    return CUDA_SUCCESS;
}

static void add(struct range **list, struct range range)
{
    range.next = *list;
    *list = memcpy(double_allocate(sizeof range), &range, sizeof range);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    ENTER();
    CHECK(capture_forbid(__func__, NULL));
    REQUIRE(address && bytes > 0);
    if (fault_is_due("out-of-memory", &this_context->allocations) || bytes > available_bytes() ||
        (!reserved && !reserve()))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const size_t page_bytes = rounded(bytes, (size_t)sysconf(_SC_PAGESIZE));
    char *pages = reserved + reserved_used;
    if (page_bytes + GUARD_BYTES > RESERVED_BYTES - reserved_used ||
        mprotect(pages, page_bytes, PROT_READ | PROT_WRITE) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *start = pages + page_bytes - rounded(bytes, ALIGNMENT);
    memset(pages, DOUBLE_GARBAGE, page_bytes);
    ASAN_POISON_MEMORY_REGION(pages, (size_t)(start - pages));
    ASAN_POISON_MEMORY_REGION(start + bytes, rounded(bytes, ALIGNMENT) - bytes);
    mprotect(pages, page_bytes, PROT_NONE);
    reserved_used += page_bytes + GUARD_BYTES;
    in_use[this_context->gpu] += bytes;
    add(&allocations, (struct range){NULL, this_context, start, bytes, .pages = pages, page_bytes});
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

static void drop(struct range **link)
{
    struct range *range = *link;
    if (range->pages) {
        madvise(range->pages, range->page_bytes, MADV_DONTNEED);
        in_use[range->context->gpu] -= range->bytes;
    }
    *link = range->next;
    free(range);
}

/* Waits for the work that may use it, as the real driver does. */
static bool drop_starting_at(struct range **link, const void *start)
{
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    if (!*link)
        return false;
    context_drain((*link)->context);
    drop(link);
    return true;
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER();
    CHECK(capture_forbid(__func__, NULL));
    if (address && !drop_starting_at(&allocations, pointer_to(address)))
        return VIOLATION(CUDA_ERROR_INVALID_VALUE, "cuMemFree of what is no live allocation");
    return this_context->failure;
}

CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags)
{
    ENTER();
    CHECK(capture_forbid(__func__, NULL));
    REQUIRE(start && bytes > 0 && !is_reserved(start));
    REQUIRE(flags <= (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    if (overlapping(pinned, start, bytes))
        return VIOLATION(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "pinned ranges overlap");
    if (double_fault("no-pinning", this_context->gpu))
        return CUDA_ERROR_OUT_OF_MEMORY;
    add(&pinned,
        (struct range){NULL, this_context, start, bytes, flags & CU_MEMHOSTREGISTER_PORTABLE});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start)
{
    ENTER();
    CHECK(capture_forbid(__func__, NULL));
    if (!drop_starting_at(&pinned, start))
        return VIOLATION(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "no pinned range starts there");
    return this_context->failure;
}

static int drop_all(struct range **link, CUcontext context)
{
    int count = 0;
    while (*link) {
        if ((*link)->context == context) {
            drop(link);
            count++;
        } else {
            link = &(*link)->next;
        }
    }
    return count;
}

int memory_release(CUcontext context)
{
    return drop_all(&allocations, context) + drop_all(&pinned, context);
}
