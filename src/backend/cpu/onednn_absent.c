/* Stands in for onednn.c in a build without oneDNN. */
#include "backend/cpu/onednn.h"

const struct kernel_def *const onednn_kernels[] = {NULL};
const struct kernel_def *const onednn_bf16_kernels[] = {NULL};

enum status onednn_open(const char *isa, struct onednn **onednn, struct error *error)
{
    (void)isa;
    (void)error;
    *onednn = NULL;
    return ST_OK;
}

void onednn_close(struct onednn *onednn)
{
    (void)onednn;
}

struct phrase onednn_version(void)
{
    return format_phrase("none");
}

bool onednn_has_tiles(void)
{
    return false;
}
