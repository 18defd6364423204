"""Runs the program against the doubles of NVIDIA's libraries: see doubles/README.md."""

import functools
import hashlib

import pytest

from running import PROGRAM, Trainmark

FOLDER = PROGRAM.resolve().parent / "tests" / "doubles"
LIBRARIES = FOLDER / "lib"


@functools.cache
def kernel_cache():
    """The program's own key covers its sources, but not what the double compiles them with."""
    digest = hashlib.sha256()
    for name in ("libnvrtc.so.13", "kernel_shim.h", "kernel_abi.h"):
        digest.update((LIBRARIES / name).read_bytes())
    return FOLDER / "cache" / digest.hexdigest()[:16]


def environment(visible=None, **settings):
    """All GPUs are visible by default. `faults="lost-gpu=3"` sets GPU_DOUBLE_FAULTS, and so on."""
    if not (LIBRARIES / "libcuda.so.1").exists():
        pytest.skip("the doubles of NVIDIA's libraries were not built")
    every_gpu = ",".join(map(str, range(settings.get("count", 2))))
    return {
        "TRAINMARK_CUDA_PATH": str(LIBRARIES),
        "CUDA_VISIBLE_DEVICES": every_gpu if visible is None else visible,
        "XDG_CACHE_HOME": str(kernel_cache()),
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
