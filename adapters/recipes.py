"""The optimiser, schedule and clipping that a record's settings describe, in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import lr_scheduler


def make_optimizer(
    model: nn.Module, config: dict[str, Any], fused: bool | None, foreach: bool | None = None
) -> torch.optim.Optimizer:
    """With None, PyTorch chooses."""
    weights = [each for each in model.parameters() if each.requires_grad]
    shared = {"lr": config["lr"], "weight_decay": config["weight_decay"], "foreach": foreach}
    if fused is not None:
        shared["fused"] = fused
    if config["optimizer"] == "rmsprop":
        return torch.optim.RMSprop(weights, momentum=config["momentum"], **shared)
    if config["optimizer"] == "sgd":
        return torch.optim.SGD(
            weights, momentum=config["momentum"], nesterov=config["nesterov"], **shared
        )
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[config["optimizer"]]
    betas = (config.get("beta1", 0.9), config.get("beta2", 0.999))
    return kind(weights, betas=betas, eps=config.get("epsilon", 1e-8), **shared)


def _schedule(optimizer: torch.optim.Optimizer, config: dict[str, Any]) -> lr_scheduler.LRScheduler:
    warmup = config.get("lr_warmup", 0)
    if config["schedule"] == "noam":
        return lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / warmup, (warmup / (step + 1)) ** 0.5)
        )
    if config["schedule"] == "cosine" and not warmup:
        return lr_scheduler.CosineAnnealingLR(optimizer, config["schedule_steps"])
    if config["schedule"] == "constant":
        return lr_scheduler.LinearLR(optimizer, 1 / (warmup + 1), total_iters=warmup)
    raise ValueError(f"there is no twin of the schedule {config['schedule']}")


def make_update(model: nn.Module, config: dict[str, Any], fused: bool = True) -> Callable[[], None]:
    """What follows a backward pass."""
    optimizer = make_optimizer(model, config, fused)
    schedule = _schedule(optimizer, config)

    def update() -> None:
        if "clip" in config:
            nn.utils.clip_grad_norm_(model.parameters(), config["clip"], foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    return update
