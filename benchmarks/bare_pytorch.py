"""An ordinary tuned training script, which knows nothing of trainmark.

    bare_pytorch.py MODEL BATCH SIDE THREADS

For each line of input it takes that many steps, and prints how long they took.
"""

import sys
import time

import torch
import torchvision


def main() -> None:
    batch, side, threads = map(int, sys.argv[2:])
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    model = torchvision.models.get_model(sys.argv[1]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
    images = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
