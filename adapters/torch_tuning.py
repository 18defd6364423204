"""What PyTorch's experts do before they time it."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

import recipes
from briefing import Json

LAYOUTS = {"channels_last": torch.channels_last, "contiguous": torch.contiguous_format}
TRIAL_SECONDS = 0.3


def with_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: with_tensors(each, change) for key, each in value.items()}
    if type(value) in (tuple, list):
        return type(value)(with_tensors(each, change) for each in value)
    # A packed sequence must keep its lengths on the host.
    if hasattr(value, "_make") and not isinstance(value, nn.utils.rnn.PackedSequence):
        return value._make(with_tensors(each, change) for each in value)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    with_tensors(value, found.append)
    return found


def in_layout(tensor: Tensor, layout: str) -> Tensor:
    return tensor.contiguous(memory_format=LAYOUTS[layout]) if tensor.ndim == 4 else tensor


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    """The best of a few runs. The first two compile and choose kernels."""
    times: list[float] = []
    while len(times) < 3 or sum(times[2:]) < TRIAL_SECONDS:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def without_dropout(model: nn.Module, afterwards: float) -> Iterator[None]:
    places = [(module, "p") for module in model.modules() if isinstance(module, nn.Dropout)]
    places += [
        (module, name)
        for module in model.modules()
        for name in ("dropout", "dropout_prob", "attention_dropout")
        if isinstance(getattr(module, name, None), float)
    ]
    for module, name in places:
        setattr(module, name, 0.0)
    yield
    for module, name in places:
        setattr(module, name, afterwards)


def fastest_optimizer(model: nn.Module, config: Json) -> tuple[torch.optim.Optimizer, str]:
    """Which of them are fused, and on which device, depends on the version."""
    with suppress(TypeError, RuntimeError):
        return recipes.make_optimizer(model, config, True), "fused"
    return recipes.make_optimizer(model, config, None, foreach=True), "foreach"


def inference_forms(model: nn.Module, example: Tensor, can_freeze: bool) -> dict[str, nn.Module]:
    """Both fold the batch norms. The frozen one also packs its weights for oneDNN once."""
    from torch.fx.experimental.optimization import fuse

    forms = {"folded": fuse(model)}
    if can_freeze:
        plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
        forms["frozen"] = torch.jit.optimize_for_inference(torch.jit.trace(plain, example))
    return forms
