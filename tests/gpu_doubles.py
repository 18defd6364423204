"""Runs the program against the doubles of NVIDIA's libraries: see doubles/README.md."""

import pytest

from running import PROGRAM, Trainmark

FOLDER = PROGRAM.resolve().parent / "tests" / "doubles"
LIBRARIES = FOLDER / "lib"


def environment(visible=None, **settings):
    """All GPUs are visible by default. `faults="lost-gpu=3"` sets GPU_DOUBLE_FAULTS, and so on."""
    if not (LIBRARIES / "libcuda.so.1").exists():
        pytest.skip("the doubles of NVIDIA's libraries were not built")
    every_gpu = ",".join(map(str, range(settings.get("count", 2))))
    return {
        "TRAINMARK_CUDA_PATH": str(LIBRARIES),
        "CUDA_VISIBLE_DEVICES": every_gpu if visible is None else visible,
        "XDG_CACHE_HOME": str(FOLDER / "cache"),
    } | {f"GPU_DOUBLE_{name.upper()}": str(value) for name, value in settings.items()}


class OnDoubles(Trainmark):
    """Any violation that a double reports fails the test."""

    def __init__(self, folder, env=None, **options):
        super().__init__(folder, env=environment() | (env or {}), **options)

    def finish(self, process):
        outcome = super().finish(process)
        lines = (outcome.stderr or "").splitlines()
        assert not any(line.startswith("test double:") for line in lines), outcome.stderr
        return outcome
