"""The twin of a3c, and of its game."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn.functional import relu

import draws

SIDE, FRAMES, ACTIONS = 84, 4, 3
DISCOUNT, VALUE_WEIGHT = 0.99, 0.5
SLANTS = (-2, -1, 1, 2)


class Agent(nn.Module):
    def __init__(self, size: str) -> None:
        super().__init__()
        width = 8 if size == "tiny" else 16
        self.conv1 = nn.Conv2d(FRAMES, width, 8, 4)
        self.conv2 = nn.Conv2d(width, 2 * width, 4, 2)
        self.fc = nn.Linear(2 * width * 9 * 9, 16 * width)
        self.heads = nn.Linear(16 * width, ACTIONS + 1)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """From bytes to the actions' logits, and then the value."""
        x = relu(self.conv1(frames.to(self.fc.weight.dtype).div_(255)), inplace=True)
        x = relu(self.conv2(x), inplace=True)
        return self.heads(relu(self.fc(x.flatten(1)), inplace=True))


def n_step_returns(rewards: torch.Tensor, ends: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
    """The first two are moves x games, and `last` is the value of where the games have got to."""
    returns = []
    for reward, ended in zip(rewards.flip(0), ends.flip(0)):
        last = reward + DISCOUNT * last * ~ended
        returns.append(last)
    return torch.stack(returns[::-1])


def losses(
    heads: torch.Tensor, actions: torch.Tensor, returns: torch.Tensor, entropy_weight: float
) -> torch.Tensor:
    """Of the policy, the value and the entropy."""
    policy = torch.distributions.Categorical(logits=heads[:, :ACTIONS], validate_args=False)
    advantages = returns - heads[:, ACTIONS]
    of_policy = -(policy.log_prob(actions) * advantages.detach()).mean()
    of_value = VALUE_WEIGHT * advantages.square().mean()
    return torch.stack([of_policy, of_value, -entropy_weight * policy.entropy().mean()])


class Game:
    """By the rules in docs/other-models.md."""

    def __init__(self, key: int) -> None:
        self.key, self.serves = key, 0
        self.frames = torch.zeros(FRAMES, SIDE, SIDE, dtype=torch.uint8)
        self._begin()
        self._draw()

    def _begin(self) -> None:
        self.bricks = {(row, column) for row in range(6) for column in range(12)}
        self.paddle, self.balls, self.moves = 36, 3, 0
        self._serve()

    def _serve(self) -> None:
        place, slant = divmod(draws.bits(self.key, self.serves), len(SLANTS))
        self.serves += 1
        self.x, self.y, self.across, self.down = 10 + place % 62, 36, SLANTS[slant], 1

    def _tick(self, push: int) -> None:
        self.paddle = min(max(self.paddle + push, 0), SIDE - 12)
        self.across *= 1 if 0 <= self.x + self.across <= SIDE - 2 else -1
        self.down *= 1 if self.y + self.down >= 0 else -1
        self.x, self.y = self.x + self.across, self.y + self.down
        if self.y == 77 and -1 <= self.x - self.paddle < 12:
            self.across, self.down = SLANTS[(self.x - self.paddle + 1) * 4 // 13], -1
        brick = ((self.y - 15) // 3, self.x // 7)
        if brick in self.bricks:
            self.bricks.remove(brick)
            self.down = -self.down

    def _draw(self) -> None:
        frame = torch.zeros(1, SIDE, SIDE, dtype=torch.uint8)
        for row, column in self.bricks:
            frame[0, 15 + 3 * row : 18 + 3 * row, 7 * column : 7 * column + 7] = 96 + 16 * row
        frame[0, 79:81, self.paddle : self.paddle + 12] = 255
        frame[0, self.y : self.y + 2, self.x : self.x + 2] = 255
        self.frames = torch.cat([self.frames[1:], frame])

    def move(self, action: int) -> tuple[int, bool]:
        """The reward, and whether the return ends here."""
        before = len(self.bricks)
        for _ in range(3):
            if self.y < SIDE - 2:
                self._tick((0, -2, 2)[action])
        reward, is_lost = before - len(self.bricks), self.y == SIDE - 2
        self.balls, self.moves = self.balls - is_lost, self.moves + 1
        is_over = not self.balls or not self.bricks or self.moves == 1000
        if is_over:
            self._begin()
        elif is_lost:
            self._serve()
        self._draw()
        return reward, is_lost or is_over
