"""Class folders through PyTorch's own DataLoader."""

from __future__ import annotations

import itertools
import os
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import io, transforms
from torchvision.transforms import v2

from briefing import FOLDER, Job


def transform_for(job: Job) -> Any:
    """docs/data.md names these as the twins of trainmark's own. Tuned, they work on tensors."""
    assert job.images
    kit = v2 if job.is_tuned else transforms
    side, augment = job.config["image_size"], job.config.get("augment", "none")
    steps = [kit.Resize(job.images["shorter_side"], antialias=True), kit.CenterCrop(side)]
    if augment == "resized-crop":
        steps = [kit.RandomResizedCrop(side, antialias=True)]
    if augment != "none":
        steps.append(kit.RandomHorizontalFlip())
    if augment == "pad-crop":
        steps.append(kit.RandomCrop(side, padding=4))
    mean, deviation = (
        [value / 255 for value in job.images[key][: job.config["channels"]]]
        for key in ("mean", "deviation")
    )
    steps.append(v2.ToDtype(torch.float32, scale=True) if job.is_tuned else transforms.ToTensor())
    return kit.Compose([*steps, kit.Normalize(mean, deviation, inplace=True)])


class ListedImages(Dataset):
    """The list stays in one piece: forked workers would each copy a million strings."""

    def __init__(self, job: Job) -> None:
        self.listing = (FOLDER / "images").read_bytes()
        self.starts = array("q", [0, *(end.end() for end in re.finditer(b"\0", self.listing))])
        self.transform, self.is_tuned = transform_for(job), job.is_tuned
        self.is_grey = job.config["channels"] == 1

    def __len__(self) -> int:
        return len(self.starts) - 1

    def decode(self, path: str) -> Any:
        """torchvision's decoders are faster, but take fewer kinds of file than Pillow."""
        with suppress(RuntimeError):
            mode = io.ImageReadMode.GRAY if self.is_grey else io.ImageReadMode.RGB
            pixels = io.decode_image(io.read_file(path), mode) if self.is_tuned else None
            if pixels is not None and pixels.dtype == torch.uint8 and pixels.ndim == 3:
                return pixels
        with Image.open(path) as stored:
            image = stored.convert("L" if self.is_grey else "RGB")
        return transforms.functional.pil_to_tensor(image) if self.is_tuned else image

    def __getitem__(self, index: int) -> dict[str, Any]:
        label, path = self.listing[self.starts[index] : self.starts[index + 1] - 1].split(b" ", 1)
        try:
            return {"input": self.transform(self.decode(os.fsdecode(path))), "target": int(label)}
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
