"""Fashion-MNIST as tensors, standardised as trainmark does it."""

import gzip
from pathlib import Path

import torch

FOLDER = Path("/usr/share/datasets/fashion-mnist")

Split = tuple[torch.Tensor, torch.Tensor]


def _bytes(name: str, header: int) -> torch.Tensor:
    content = bytearray(gzip.decompress((FOLDER / name).read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header)


def _split(prefix: str) -> Split:
    images = _bytes(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images.float(), _bytes(f"{prefix}-labels-idx1-ubyte.gz", 8).long()


def fashion_mnist() -> tuple[Split, Split]:
    """Images and labels for training, then for testing."""
    train, test = _split("train"), _split("t10k")
    deviation, mean = torch.std_mean(train[0])
    for images, _ in (train, test):
        images.sub_(mean).div_(deviation)
    return train, test
