"""The twin of wgan_gp."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate, relu

from draws import Draws

NOISE_SIZE, CRITIC_STEPS, PENALTY_WEIGHT = 128, 5, 10
WIDTHS = (1, 2, 4, 8, 8)


class GrowingBlock(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.BatchNorm2d(before), nn.BatchNorm2d(width)
        self.conv1 = nn.Conv2d(before, width, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.shortcut = nn.Conv2d(before, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.conv1(interpolate(relu(self.norm1(x), inplace=True), scale_factor=2))
        y = self.conv2(relu(self.norm2(y), inplace=True))
        return y + self.shortcut(interpolate(x, scale_factor=2))


class ShrinkingBlock(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.GroupNorm(1, before), nn.GroupNorm(1, before)
        self.conv1 = nn.Conv2d(before, before, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(before, width, 3, padding=1)
        self.shortcut = nn.Conv2d(before, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.conv1(relu(self.norm1(x), inplace=True))
        y = self.conv2(relu(self.norm2(y), inplace=True))
        return avg_pool2d(y, 2) + self.shortcut(avg_pool2d(x, 2))


class Generator(nn.Module):
    def __init__(self, widths: list[int], channels: int, side: int) -> None:
        super().__init__()
        self.start = (widths[-1], side, side)
        self.input = nn.Linear(NOISE_SIZE, widths[-1] * side * side)
        self.blocks = nn.Sequential(*map(GrowingBlock, widths[:0:-1], widths[-2::-1]))
        self.norm = nn.BatchNorm2d(widths[0])
        self.output = nn.Conv2d(widths[0], channels, 3, padding=1)

    def forward(self, noise: torch.Tensor) -> torch.Tensor:
        x = self.input(noise.to(self.input.weight.dtype)).view(-1, *self.start)
        if not self.output.weight.is_contiguous():
            x = x.contiguous(memory_format=torch.channels_last)
        return self.output(relu(self.norm(self.blocks(x)), inplace=True)).tanh()


class Critic(nn.Module):
    def __init__(self, widths: list[int], channels: int, side: int) -> None:
        super().__init__()
        self.input = nn.Conv2d(channels, widths[0], 3, padding=1)
        self.blocks = nn.Sequential(*map(ShrinkingBlock, widths, widths[1:]))
        self.output = nn.Linear(widths[-1] * side * side, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.output(self.blocks(self.input(x)).flatten(1))


class Wgan(nn.Module):
    def __init__(self, size: str, channels: int, image_size: int) -> None:
        super().__init__()
        widths = [multiple * (8 if size == "tiny" else 64) for multiple in WIDTHS]
        self.generator = Generator(widths, channels, image_size // 16)
        self.critic = Critic(widths, channels, image_size // 16)

    def critic_losses(self, real: torch.Tensor, draws: Draws) -> torch.Tensor:
        """The difference of its scores, and the penalty."""
        with torch.no_grad():
            fake = self.generator(draws.normal("critic", len(real), NOISE_SIZE))
        of_fake, of_real = self.critic(torch.cat([fake, real])).chunk(2)
        shares = draws.uniform("mixing", len(real), 1, 1, 1).to(real.dtype)
        between = (fake + shares * (real - fake)).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(between).sum(), between, create_graph=True)
        norms = (slope.square().sum((1, 2, 3)) + 1e-12).sqrt()
        penalty = PENALTY_WEIGHT * (norms - 1).square().mean()
        return torch.stack([of_fake.mean() - of_real.mean(), penalty])

    def generator_loss(self, batch: int, draws: Draws) -> torch.Tensor:
        return -self.critic(self.generator(draws.normal("generator", batch, NOISE_SIZE))).mean()


def take_step(
    model: Wgan,
    batches: Iterator[torch.Tensor],
    optimizers: tuple[torch.optim.Optimizer, torch.optim.Optimizer],
    draws_of_part: Callable[[int], Draws],
) -> torch.Tensor:
    """Gives the means of the critic's two losses, and the generator's."""
    of_critic, of_generator = optimizers
    sums = torch.zeros(2)
    for part in range(CRITIC_STEPS):
        real = next(batches)
        losses = model.critic_losses(real, draws_of_part(part))
        losses.sum().backward(inputs=list(model.critic.parameters()))
        of_critic.step()
        of_critic.zero_grad()
        sums = sums + losses.detach()
    loss = model.generator_loss(len(real), draws_of_part(0))
    loss.backward(inputs=list(model.generator.parameters()))
    of_generator.step()
    of_generator.zero_grad()
    return torch.cat([sums / CRITIC_STEPS, loss.detach()[None]])
