"""One rank of tuned DistributedDataParallel or Horovod, started by MPICH's mpirun."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

RANK, RANKS = (int(os.environ[f"PMI_{name}"]) for name in ("RANK", "SIZE"))
# Before PyTorch starts any thread: each rank gets its own cores, as trainmark's do.
_cpus = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, _cpus[RANK * len(_cpus) // RANKS : (RANK + 1) * len(_cpus) // RANKS])

import torch  # noqa: E402

import twins  # noqa: E402

Json = dict[str, Any]
Prepared = tuple[torch.nn.Module, torch.optim.Optimizer]


def with_ddp(model: torch.nn.Module, recipe: Json) -> Prepared:
    torch.distributed.init_process_group("gloo", rank=RANK, world_size=RANKS)
    wrapped = torch.nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, static_graph=True, broadcast_buffers=False
    )
    return wrapped, torch.optim.SGD(wrapped.parameters(), fused=True, **recipe)


class AsStored:
    """Horovod refuses channels-last gradients. Posing as a compression, this hands it views."""

    @staticmethod
    def compress(gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.permute(0, 2, 3, 1) if gradient.ndim == 4 else gradient, None

    @staticmethod
    def decompress(view: torch.Tensor, _: None) -> torch.Tensor:
        return view.permute(0, 3, 1, 2) if view.ndim == 4 else view


def with_horovod(model: torch.nn.Module, recipe: Json) -> Prepared:
    import horovod.torch as hvd

    hvd.init()
    # The newest PyTorch that Horovod builds with has no fused optimiser for the CPU.
    optimizer = torch.optim.SGD(model.parameters(), foreach=True, **recipe)
    return model, hvd.DistributedOptimizer(optimizer, model.named_parameters(), AsStored)


def throughput(config: Json, prepare: Callable[[torch.nn.Module, Json], Prepared]) -> float:
    torch.set_num_threads(config["threads"])
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    model = twins.build(config["model"], config["classes"]).to(memory_format=torch.channels_last)
    recipe = {key: config[key] for key in ("lr", "momentum", "weight_decay", "nesterov")}
    model, optimizer = prepare(model, recipe)
    side, batch = config["image_size"], config["batch"]
    x = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    y = torch.randint(config["classes"], (batch,))
    ends = []
    for _ in range(config["steps"]):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return float(RANKS * batch * (len(ends) - 2) / (ends[-1] - ends[1]))


if __name__ == "__main__":
    rate = throughput(
        json.loads(sys.argv[2]), {"ddp": with_ddp, "horovod": with_horovod}[sys.argv[1]]
    )
    if RANK == 0:
        print(json.dumps({"throughput": rate}))
