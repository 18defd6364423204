"""Class folders through PyTorch's own DataLoader, as its ImageNet example has it."""

from __future__ import annotations

import itertools
import os
import re
from array import array
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from briefing import FOLDER, Job


def steps_for(job: Job) -> list[Any]:
    """docs/data.md names these as the twins of trainmark's own."""
    assert job.images
    side, augment = job.config["image_size"], job.config.get("augment", "none")
    steps = [transforms.Resize(job.images["shorter_side"]), transforms.CenterCrop(side)]
    if augment == "resized-crop":
        steps = [transforms.RandomResizedCrop(side)]
    if augment != "none":
        steps.append(transforms.RandomHorizontalFlip())
    if augment == "pad-crop":
        steps.append(transforms.RandomCrop(side, padding=4))
    mean, deviation = (
        [value / 255 for value in job.images[key][: job.config["channels"]]]
        for key in ("mean", "deviation")
    )
    return [*steps, transforms.ToTensor(), transforms.Normalize(mean, deviation, inplace=True)]


class ListedImages(Dataset):
    """The list stays in one piece: forked workers would each copy a million strings."""

    def __init__(self, job: Job) -> None:
        self.listing = (FOLDER / "images").read_bytes()
        self.starts = array("q", [0, *(end.end() for end in re.finditer(b"\0", self.listing))])
        self.transform = transforms.Compose(steps_for(job))
        self.mode = "L" if job.config["channels"] == 1 else "RGB"

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> dict[str, Any]:
        label, path = self.listing[self.starts[index] : self.starts[index + 1] - 1].split(b" ", 1)
        try:
            with Image.open(os.fsdecode(path)) as image:
                return {"input": self.transform(image.convert(self.mode)), "target": int(label)}
        except OSError as error:
            advice = "'trainmark data scan' lists every such image"
            raise OSError(f"{os.fsdecode(path)}: {error}. {advice}") from None


def endless_order(job: Job, count: int) -> Iterator[int]:
    """So that the workers need not start again with each epoch."""
    generator = torch.Generator().manual_seed(job.config["seed"])
    epochs = (
        torch.randperm(count, generator=generator).tolist() if job.trains else range(count)
        for _ in itertools.count()
    )
    everyone = itertools.chain.from_iterable(epochs)
    return itertools.islice(everyone, job.rank, None, job.config["ranks"])


def batches(job: Job) -> Iterator[dict[str, Any]]:
    images, workers = ListedImages(job), job.config["workers"]
    loader = DataLoader(
        images,
        job.config["batch"],
        sampler=endless_order(job, len(images)),
        num_workers=workers,
        pin_memory=job.is_tuned and job.gpu is not None,
        multiprocessing_context="fork" if workers else None,
    )
    return iter(loader)
