"""PyTorch's operator times, sorted into the families of trainmark's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from briefing import Json

# An operator belongs to the first family that it, or anything that it was called from, speaks for.
FAMILIES = {
    "optimiser": ("Optimizer.", "_foreach_"),
    "attention": ("attention", "Attention"),
    "recurrent layers": ("lstm", "gru", "_rnn", "Rnn"),
    "convolutions": ("conv1d", "conv2d", "convolution", "Convolution"),
    "batch norm": ("batch_norm", "BatchNorm"),
    "pooling": ("_pool", "Pool"),
    "matrix products": ("::linear", "::matmul", "::mm", "::addmm", "::bmm", "mmBackward", "MmBack"),
}


def family_of(event: Any) -> str:
    names = ""
    while event:
        names, event = f"{names} {event.name}", event.cpu_parent
    matches = (family for family, signs in FAMILIES.items() if any(s in names for s in signs))
    return next(matches, "other operators")


def own_microseconds(event: Any, is_on_gpu: bool) -> float:
    if is_on_gpu:
        return float(sum(kernel.duration for kernel in event.kernels))
    return float(event.self_cpu_time_total)


def profile_steps(run: Callable[[], float], steps: int, is_on_gpu: bool) -> Json:
    """`run` takes the steps, and gives their time."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA][: 1 + is_on_gpu]) as profiler:
        seconds = run()
    rows: dict[tuple[str, str], Json] = {}
    for event in profiler.events():
        # The rest are spans of Python, of autograd and of waiting.
        if event.name.startswith(("aten::", "torchvision::", "mkldnn::", "triton", "cpp_fused")):
            name, family = event.name.rpartition("::")[2], family_of(event)
            row = rows.setdefault((name, family), {"name": name, "family": family})
            row["seconds"] = (
                row.get("seconds", 0) + own_microseconds(event, is_on_gpu) / 1e6 / steps
            )
            row["calls"] = row.get("calls", 0) + 1 / steps
    operators = sorted(rows.values(), key=lambda row: -row["seconds"])
    return {
        "steps": steps,
        "step_seconds": seconds / steps,
        "busy": sum(row["seconds"] for row in operators) * steps / seconds,
        "operators": [row for row in operators if row["seconds"] > 0],
    }
