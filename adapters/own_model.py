"""A model of the user's own: FILE.py:FUNCTION. docs/frameworks.md describes the function."""

from __future__ import annotations

import importlib.util
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from briefing import FOLDER, Json, Refusal, is_out_of_memory
from torch_tasks import Batch, Task
from torch_tuning import tensors_in

PASSED_ON = ("image_size", "seq", "classes")


def load_function(path: Path, name: str) -> Callable[..., Any]:
    """As if the file were run, but not as __main__. Its own `recipes` or `twins` must win."""
    for key, module in list(sys.modules.items()):
        if key != "__main__" and (FOLDER / f"{key}.py").exists() and module:
            del sys.modules[key]
    sys.path[:] = [str(path.parent), *(place for place in sys.path if place != str(FOLDER))]
    sys.argv = [str(path)]
    # A file called random.py must not take the library's place.
    key = "own_model_file" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(key, path)
    assert spec and spec.loader
    module = sys.modules[key] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise Refusal("invalid", f"{path.name} has no function called {name}")
    return function


def usual_loss(outputs: Any, targets: Tensor) -> Tensor:
    return functional.cross_entropy(getattr(outputs, "logits", outputs), targets)


class OwnModel(Task):
    def build(self) -> nn.Module:
        path, title = self.job.own_file(), self.config["model"]
        assert path
        function = load_function(path, title.rpartition(":")[2])
        batch = self.config["batch"]
        settings = {key: self.config[key] for key in PASSED_ON if key in self.config}
        try:
            inspect.signature(function).bind(batch, **settings)
        except TypeError as error:
            words = ", ".join([str(batch), *(f"{key}={value}" for key, value in settings.items())])
            raise Refusal("invalid", f"{title} cannot be called with ({words}): {error}") from error
        result = function(batch, **settings)
        is_sound = isinstance(result, (tuple, list)) and len(result) in (3, 4)
        if not is_sound or not isinstance(result[0], nn.Module):
            raise Refusal("invalid", f"{title} must return model, inputs, targets and maybe a loss")
        model, self.inputs, self.targets, self.loss_of = (*result, usual_loss)[:4]
        # Or else the samples in a second would be made up.
        if not self._holds(batch):
            shapes = [tuple(each.shape) for each in tensors_in(self.inputs)]
            raise Refusal("invalid", f"{title} was asked for {batch} samples, but gave {shapes}")
        if isinstance(self.loss_of, nn.Module):
            self.loss_of.to(self.device)
        return model

    def _holds(self, batch: int) -> bool:
        """Sequences may have their steps first, and a detector takes a list of images."""
        inputs, targets = tensors_in(self.inputs), tensors_in(self.targets)
        if isinstance(self.inputs, (tuple, list)) and any(
            isinstance(each, list) and len(each) == batch for each in self.inputs
        ):
            return True
        if any(each.shape[:1] == (batch,) for each in inputs):
            return True
        sequences = [each for each in inputs if each.ndim == 2 + each.is_floating_point()]
        return any(each.shape[1] == batch for each in sequences) and (
            not targets or any(batch in each.shape[:2] for each in targets)
        )

    def invent_batch(self) -> Batch:
        return {"input": self.inputs, "target": self.targets}

    def output(self, model: nn.Module, batch: Batch) -> Any:
        inputs = batch["input"]
        if isinstance(inputs, Mapping):
            return model(**inputs)
        return model(*inputs) if isinstance(inputs, (tuple, list)) else model(inputs)

    def loss(self, batch: Batch) -> Tensor:
        return self.loss_of(self.output(self.model, batch), batch["target"])

    def fetch(self, output: Any) -> Tensor:
        fetched = [each.cpu() for each in tensors_in(output)]
        return fetched[0] if fetched else torch.zeros(0)

    def count(self, batch: Batch) -> Json:
        """Plain attention in fp32 may not fit where the real step does."""
        try:
            flops = self._count_flops(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            flops = {}
        return {**flops, "parameters": sum(each.numel() for each in self.model.parameters())}

    def _count_flops(self, batch: Batch) -> Json:
        """PyTorch's counter is blind to fused attention and recurrent layers, so those are off."""
        from torch.utils.flop_counter import FlopCounterMode

        rules = {torch.ops.aten.convolution_backward: convolution_backward_flops}
        counter = FlopCounterMode(display=False, custom_mapping=rules)
        with (
            torch.backends.mkldnn.flags(enabled=False),
            torch.backends.cudnn.flags(enabled=False),
            plain_attention(),
            counter,
        ):
            # With gradients wanted, nn.Transformer does not take its own fused path.
            result = self.loss(batch) if self.job.trains else self.output(self.model, batch)
            forward = counter.get_total_flops()
            if self.job.trains:
                result.backward()
        return {"forward_flops": float(forward), "flops": float(counter.get_total_flops())}


def plain_attention() -> Any:
    if hasattr(torch.nn, "attention"):
        return torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    return torch.backends.cuda.sdp_kernel(enable_flash=False, enable_mem_efficient=False)


def convolution_backward_flops(
    of_output: list[int], of_input: list[int], of_weight: list[int], *rest: Any, **_: Any
) -> int:
    """Each gradient costs what the convolution does. PyTorch's own rule forgets the groups."""
    is_transposed, wanted = rest[4], rest[7]
    count, _channels, *sides = of_input if is_transposed else of_output
    return int(2 * count * math.prod(sides) * math.prod(of_weight) * sum(wanted[:2]))
