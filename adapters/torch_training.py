"""A training step in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

import recipes
from briefing import Json
from torch_tasks import Batch, Part, Task
from torch_teams import Alone
from torch_tuning import fastest_optimizer

REDUCED_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def in_precision(task: Task) -> Any:
    reduced = REDUCED_TYPES.get(task.config["precision"])
    return torch.autocast(task.device.type, reduced) if reduced else nullcontext()


class Objective(nn.Module):
    """The loss is inside, so that it is compiled too and DDP sees one pass for each backward."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.trained, self.loss = part.trained, part.loss

    def forward(self, batch: Batch) -> Tensor:
        return self.loss(batch)


class Learner:
    """Of one part of the model."""

    def __init__(self, task: Task, part: Part, team: Alone) -> None:
        config = task.config
        self.task, self.team, self.updates = task, team, part.updates
        self.batches = config.get("accumulate", 1)
        self.weights = [each for each in part.trained.parameters() if each.requires_grad]
        is_whole = part.trained is task.model
        # A generator's loss passes through its critic, which needs no gradients then.
        self.wanted = None if is_whole else self.weights
        is_plain = self.batches == 1 and not task.job.own_model and not config.get("compile")
        self.wrapped = team.wrap(Objective(part), is_whole and is_plain)
        part.trained.zero_grad()
        self.objective = torch.compile(self.wrapped) if config.get("compile") else self.wrapped

        if task.job.is_tuned:
            optimizer, self.kind = fastest_optimizer(part.trained, config)
        else:
            optimizer, self.kind = recipes.make_optimizer(part.trained, config, None), "default"
        own = set(map(id, self.weights))
        named = [(name, each) for name, each in task.model.named_parameters() if id(each) in own]
        self.optimizer = team.distribute(optimizer, named)
        self.scaler = torch.cuda.amp.GradScaler() if config["precision"] == "fp16" else None

    def backward(self, batch: Batch) -> Tensor:
        with in_precision(self.task):
            loss = self.objective(batch)
        share = loss / self.batches if self.batches > 1 else loss
        (self.scaler.scale(share) if self.scaler else share).backward(inputs=self.wanted)
        return share.detach()

    def apply_gradients(self) -> None:
        config = self.task.config
        with self.team.updating(self.optimizer):
            if "clip" in config:
                if self.scaler:
                    self.scaler.unscale_(self.optimizer)
                at_once = self.task.job.is_tuned or None
                nn.utils.clip_grad_norm_(self.weights, config["clip"], foreach=at_once)
            if self.scaler:
                self.scaler.step(self.optimizer)
                self.scaler.update()
            else:
                self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self, next_batch: Callable[[], Batch], rate: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        losses = []
        for _ in range(self.updates):
            for _ in range(self.batches - 1):
                with self.team.accumulating(self.wrapped):
                    losses.append(self.backward(next_batch()))
            losses.append(self.backward(next_batch()))
            self.apply_gradients()
        return losses[0] if len(losses) == 1 else torch.stack(losses).sum() / self.updates


class Training:
    def __init__(self, task: Task, team: Alone) -> None:
        team.share_weights(task.model)
        self.learners = [Learner(task, part, team) for part in task.parts()]

    def settings(self) -> Json:
        first = self.learners[0]
        of_ddp = ("gradient_as_bucket_view", "broadcast_buffers", "static_graph")
        known = {key: getattr(first.wrapped, key) for key in of_ddp if hasattr(first.wrapped, key)}
        return {"optimizer": first.kind, **known}

    def step(self, next_batch: Callable[[], Batch], rate: float) -> Tensor:
        """The first part's loss."""
        return [learner.step(next_batch, rate) for learner in self.learners][0]  # noqa: RUF015
