"""trainmark's counter-based random numbers, so that a twin can be given the same noise."""

from __future__ import annotations

import math

import torch

_MASK = 2**64 - 1


def bits(key: int, index: int) -> int:
    """SplitMix64."""
    value = (key + (index + 1) * 0x9E3779B97F4A7C15) & _MASK
    value = ((value ^ value >> 30) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ value >> 27) * 0x94D049BB133111EB) & _MASK
    return value ^ value >> 31


def unit(key: int, index: int) -> float:
    return (bits(key, index) >> 11) / 2**53


def named(seed: int, name: str) -> int:
    key = bits(seed, 0)
    for letter in name.encode():
        key = bits(key, letter)
    return key


def permuted(key: int, index: int, count: int) -> int:
    """Where a shuffle puts `index`: a Feistel network, repeated until the result is in range."""
    half = max(((count - 1).bit_length() + 1) // 2, 1)
    while True:
        left, right = divmod(index, 1 << half)
        for round_ in range(6):
            left, right = right, left ^ bits(bits(key, round_), right) % (1 << half)
        if (index := left << half | right) < count:
            return index


class Draws:
    """PyTorch's own random numbers."""

    def __init__(self, device: torch.device | None = None) -> None:
        self.device = device

    def uniform(self, name: str, *shape: int) -> torch.Tensor:
        return torch.rand(shape, device=self.device)

    def normal(self, name: str, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device)


class SameDraws(Draws):
    """Those of trainmark, for one part of the global batch of one step."""

    def __init__(self, seed: int, step: int, part: int, device: torch.device | None = None) -> None:
        super().__init__(device)
        self.seed, self.step, self.part = seed, step, part

    def _units(self, name: str, shape: tuple[int, ...], second: bool) -> torch.Tensor:
        key, count = bits(bits(named(0, name), self.seed), self.step), math.prod(shape)
        numbers = range(self.part * count, (self.part + 1) * count)
        values = [unit(key, 2 * number + second) for number in numbers]
        return torch.tensor(values, dtype=torch.float64, device=self.device).view(shape)

    def uniform(self, name: str, *shape: int) -> torch.Tensor:
        return self._units(name, shape, False).float()

    def normal(self, name: str, *shape: int) -> torch.Tensor:
        radius = (-2 * torch.log(1 - self._units(name, shape, False))).sqrt()
        return (radius * torch.cos(math.tau * self._units(name, shape, True))).float()
