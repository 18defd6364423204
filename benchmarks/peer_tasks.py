"""What the PyTorch peers share. Each is a script that runs one task and prints its result."""

import json
import sys
from collections.abc import Callable, Iterable

import torch

from harness import Json


def set_up(config: Json) -> None:
    torch.set_num_threads(config["threads"])
    torch.set_flush_denormal(True)
    torch.manual_seed(config["seed"])


def serve_task(tasks: Iterable[Callable[[Json], Json]]) -> None:
    task = next(task for task in tasks if task.__name__ == sys.argv[1])
    print(json.dumps(task(json.loads(sys.argv[2])) | {"version": torch.__version__}))
