"""Tuned PyTorch for what the adapters do not do: training to a target, and loading alone."""

import sys
import time
from collections.abc import Callable

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

import twins
from harness import Json
from idx_data import fashion_mnist
from peer_tasks import serve_task, set_up

IMAGENET_STANDARD = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def prepare(config: Json) -> torch.nn.Module:
    set_up(config)
    return twins.build(config["model"], config["classes"]).to(memory_format=torch.channels_last)


@torch.inference_mode()
def accuracy(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(part).argmax(1) for part in images.split(256)])
    model.train()
    return float((guesses == labels).float().mean())


def time_to_accuracy(config: Json) -> Json:
    """From the first step to the end of the first test that meets the target, as trainmark."""
    (images, labels), test = fashion_mnist()
    model = prepare(config)
    recipe = {key: config[key] for key in ("lr", "momentum", "weight_decay", "nesterov")}
    optimizer = torch.optim.SGD(model.parameters(), fused=True, **recipe)
    batch, cycle = config["batch"], config["schedule_steps"]
    steps = 0
    start = time.perf_counter()
    while time.perf_counter() - start < config["duration"]:
        for chosen in torch.randperm(len(images))[: len(images) // batch * batch].split(batch):
            if steps % cycle == 0:
                schedule = torch.optim.lr_scheduler.OneCycleLR(
                    optimizer, config["lr"], total_steps=cycle, cycle_momentum=False
                )
            optimizer.zero_grad()
            cross_entropy(model(images[chosen]), labels[chosen]).backward()
            optimizer.step()
            schedule.step()
            steps += 1
        reached = accuracy(model, *test)
        if reached >= config["target_accuracy"]:
            return {"seconds": time.perf_counter() - start, "accuracy": reached}
    sys.exit("PyTorch did not reach the target")


def rate_of(work: Callable[[], object], samples: int, seconds: float, warmup: int) -> Json:
    for _ in range(warmup):
        work()
    start, steps = time.perf_counter(), 0
    while steps < 2 or time.perf_counter() - start < seconds:
        work()
        steps += 1
    return {"throughput": samples * steps / (time.perf_counter() - start)}


def pipeline_rate(config: Json, folder: ImageFolder) -> Json:
    torch.set_num_threads(1)
    endless = RandomSampler(folder, num_samples=10**7)
    batches = iter(DataLoader(folder, config["batch"], sampler=endless))
    return rate_of(lambda: next(batches), config["batch"], 3, warmup=4)


def pillow_pipeline(config: Json) -> Json:
    """As PyTorch's ImageNet example has it."""
    steps = [
        transforms.RandomResizedCrop(config["image_size"]),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(*IMAGENET_STANDARD, inplace=True),
    ]
    return pipeline_rate(config, ImageFolder(config["data"], transforms.Compose(steps)))


def tensor_pipeline(config: Json) -> Json:
    """As torchvision's notes on performance advise."""
    steps = [
        v2.RandomResizedCrop(config["image_size"], antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(*IMAGENET_STANDARD, inplace=True),
    ]
    folder = ImageFolder(
        config["data"], v2.Compose(steps), loader=lambda path: decode_image(path, "RGB")
    )
    return pipeline_rate(config, folder)


if __name__ == "__main__":
    tasks = (time_to_accuracy, pillow_pipeline, tensor_pipeline)
    serve_task(tasks)
