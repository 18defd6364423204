#include "system/gpus.h"

#include <glob.h>
#include <stdlib.h>

int nvidia_gpu_count(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (*visible == '\0' || *visible == '-'))
        return 0;
    glob_t found = {0};
    const int count = glob("/dev/nvidia[0-9]*", 0, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
    globfree(&found);
    return count;
}
