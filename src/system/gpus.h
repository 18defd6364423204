#pragma once

/* NVIDIA GPUs whose device files this process can see, or 0 if CUDA_VISIBLE_DEVICES hides all. */
int nvidia_gpu_count(void);
