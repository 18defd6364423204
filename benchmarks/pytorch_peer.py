"""The peer: PyTorch tuned with channels_last and a fused optimiser, on a record's settings."""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy

import twins
from idx_data import fashion_mnist

Json = dict[str, Any]


def prepare(config: Json) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    torch.set_num_threads(config["threads"])
    torch.set_flush_denormal(True)
    torch.manual_seed(config["seed"])
    model = twins.build(config["model"], config["classes"]).to(memory_format=torch.channels_last)
    recipe = {key: config[key] for key in ("lr", "momentum", "weight_decay", "nesterov")}
    return model, torch.optim.SGD(model.parameters(), fused=True, **recipe)


def step(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor
) -> None:
    optimizer.zero_grad()
    cross_entropy(model(x), y).backward()
    optimizer.step()


def peak_memory() -> int:
    found = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[0])


def throughput(config: Json) -> Json:
    model, optimizer = prepare(config)
    side, batch = config["image_size"], config["batch"]
    x = torch.randn(batch, config["channels"], side, side)
    x = x.contiguous(memory_format=torch.channels_last)
    y = torch.randint(config["classes"], (batch,))
    seconds = []
    for _ in range(config["steps"]):
        start = time.perf_counter()
        step(model, optimizer, x, y)
        seconds.append(time.perf_counter() - start)
    timed = seconds[2:]
    return {"throughput": batch * len(timed) / sum(timed), "peak_memory": peak_memory()}


@torch.inference_mode()
def accuracy(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(part).argmax(1) for part in images.split(256)])
    model.train()
    return float((guesses == labels).float().mean())


def time_to_accuracy(config: Json) -> Json:
    """From the first step to the end of the first test that meets the target, as trainmark."""
    (images, labels), test = fashion_mnist()
    model, optimizer = prepare(config)
    batch, cycle = config["batch"], config["schedule_steps"]
    steps = 0
    start = time.perf_counter()
    while time.perf_counter() - start < config["duration"]:
        for chosen in torch.randperm(len(images))[: len(images) // batch * batch].split(batch):
            if steps % cycle == 0:
                schedule = torch.optim.lr_scheduler.OneCycleLR(
                    optimizer, config["lr"], total_steps=cycle, cycle_momentum=False
                )
            step(model, optimizer, images[chosen], labels[chosen])
            schedule.step()
            steps += 1
        reached = accuracy(model, *test)
        if reached >= config["target_accuracy"]:
            return {"seconds": time.perf_counter() - start, "accuracy": reached}
    sys.exit("PyTorch did not reach the target")


if __name__ == "__main__":
    task = {"throughput": throughput, "time_to_accuracy": time_to_accuracy}[sys.argv[1]]
    print(json.dumps(task(json.loads(sys.argv[2])) | {"version": torch.__version__}))
