"""The peer on a GPU: PyTorch with bf16 autocast, channels_last, cuDNN's search and fused updates.

    gpu_peer.py DEVICE CONFIG

CONFIG is a record's. For each line of input, `eager` or `compiled`, it times steps and prints a
line of JSON. It stays between rounds, so that it compiles only once.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from recipes import make_update
from tuned_gpt2 import Gpt2

WARMUP_STEPS = 3


def make_task(config: dict[str, Any]) -> tuple[nn.Module, Tensor, Tensor]:
    batch = config["batch"]
    if config["model"] == "gpt2":
        tokens, targets = torch.randint(config["vocabulary"], (2, batch, config["seq"]))
        return Gpt2(config["size"], config["vocabulary"], config["dropout"]), tokens, targets
    # GPT-2 can do without torchvision.
    import twins

    model = twins.build(config["model"], config["classes"]).to(memory_format=torch.channels_last)
    images = torch.randn(batch, config["channels"], config["image_size"], config["image_size"])
    labels = torch.randint(config["classes"], (batch,))
    return model, images.contiguous(memory_format=torch.channels_last), labels


class Peer:
    def __init__(self, device: str, config: dict[str, Any]) -> None:
        torch.manual_seed(config["seed"])
        torch.backends.cudnn.benchmark = True
        self.device, self.config = device, config
        self.model, self.inputs, self.targets = (part.to(device) for part in make_task(config))
        self.update = make_update(self.model.train(), config)
        self.forms: dict[str, Callable[[], Tensor]] = {"eager": self.loss}

    def loss(self) -> Tensor:
        """Compiled as a whole, so that the loss is fused too."""
        with torch.autocast(self.device, torch.bfloat16):
            return cross_entropy(self.model(self.inputs).flatten(0, -2), self.targets.flatten())

    def seconds_for(self, form: str, steps: int) -> float:
        """The host runs ahead of the GPU, and waits only at the end."""
        start = time.perf_counter()
        for _ in range(steps):
            loss = self.forms[form]()
            loss.backward()
            self.update()
        if self.device == "cuda":
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        if not loss.isfinite():
            sys.exit(f"PyTorch's {form} loss is not finite")
        return seconds

    def measure(self, form: str) -> dict[str, Any]:
        if form not in self.forms:
            self.forms[form] = torch.compile(self.loss, fullgraph=True)
        warmup = self.seconds_for(form, WARMUP_STEPS)
        steps = self.config["steps"]
        return {
            "throughput": self.config["batch"] * steps / self.seconds_for(form, steps),
            "warmup_seconds": warmup,
        }


def main() -> None:
    peer = Peer(sys.argv[1], json.loads(sys.argv[2]))
    for line in sys.stdin:
        print(json.dumps(peer.measure(line.strip())), flush=True)


if __name__ == "__main__":
    main()
