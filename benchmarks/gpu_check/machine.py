"""What the checks need to know of the machine and the build."""

from __future__ import annotations

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from .check import SKIPPED, Check, Json, last_line, require

# Prints one line of JSON, or fails.
ABOUT_PYTORCH = """
import importlib.util, json, torch
print(json.dumps({
    "version": torch.__version__,
    "sees_gpu": torch.cuda.is_available(),
    "has_torchvision": bool(importlib.util.find_spec("torchvision")),
}))
"""
HAS_PYTORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"


@dataclass
class Machine:
    build: Path
    is_small: bool
    system: Json
    models: list[Json]
    python: str | None  # that has PyTorch
    pytorch: Json | None = None

    @property
    def trainmark(self) -> Path:
        return self.build / "trainmark"

    @property
    def gpus(self) -> list[Json]:
        gpus: list[Json] = self.system["system"].get("gpus", [])
        return gpus

    def program(self, name: str) -> Path:
        """A packed build has them all in one folder."""
        return next((self.build / "tests" / "cuda").rglob(name), self.build / name)

    def require_precision(self, precision: str) -> None:
        is_there = precision in ("fp32", "fp16") or self.gpus[0]["capability"] >= 80
        require(is_there, f"GPUs before sm_80 have no {precision}", SKIPPED)

    def require_pytorch(self, check: Check) -> Json:
        require(self.python, "no Python here has PyTorch. --python names one", SKIPPED)
        if not self.pytorch:
            process = check.run(self.python, "-W", "ignore", "-c", ABOUT_PYTORCH)
            require(process.child.returncode == 0, f"PyTorch does not load: {process.ending}")
            self.pytorch = json.loads(last_line(process.output))
        return self.pytorch


def find_pytorch(check: Check, named: str | None) -> str | None:
    """Links are not followed, since a virtual environment is known by its interpreter's path."""
    folders = [
        f"{os.environ[name]}/bin" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in os.environ
    ]
    folders += os.get_exec_path()
    found = (
        shutil.which(name, path=folder) for folder in folders for name in ("python3", "python")
    )
    for python in dict.fromkeys([shutil.which(named)] if named else [sys.executable, *found]):
        if python and check.run(python, "-c", HAS_PYTORCH).child.returncode == 0:
            return python
    return None


def survey(check: Check, build: Path, is_small: bool, named_python: str | None) -> Machine:
    python = find_pytorch(check, named_python)
    if python:
        # trainmark looks for NVIDIA's wheels beside each folder of the PATH.
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(python).parent)])
    system, process = check.attempt(build / "trainmark", "system", "--require=cuda")
    require(system, f"trainmark does not run: {process.ending}")
    models = check.record(build / "trainmark", "list")["models"]
    return Machine(build, is_small, system, models, python)
