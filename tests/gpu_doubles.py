"""Runs the program against the doubles of NVIDIA's libraries: see doubles/README.md."""

import os
import sys

import pytest

from running import PROGRAM, ROOT, Trainmark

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


# The ids of an H100's profiles, and of the compute instance that fills each.
PROFILES = {
    "1g": (19, 0),
    "1g.20gb": (15, 0),
    "2g": (14, 1),
    "3g": (9, 2),
    "4g": (5, 3),
    "7g": (0, 4),
}


def slices(*placed):
    """The state of a card with MIG on, from words such as "3g@4"."""
    state = set()
    for name, start in (word.split("@") for word in placed):
        profile, filling = PROFILES[name]
        state.add((profile, int(start), ((filling, 0),)))
    return state


class MigCard:
    """A first GPU whose state is None with MIG off, and else a set of (profile, start, parts)."""

    def __init__(self, folder, state):
        self.folder = folder / "card"
        (self.folder / "bin").mkdir(parents=True)
        control = self.folder / "bin" / "nvidia-cuda-mps-control"
        script = ROOT / "tests" / "doubles" / "mps_control.py"
        control.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{script}" "$@"\n')
        control.chmod(0o755)
        self.set(state)

    def set(self, state):
        lines = ["0 0" if state is None else "1 1"]
        for number, (profile, start, parts) in enumerate(sorted(state or ()), 1):
            lines.append(f"{number} -1 {profile} {start}")
            lines += [f"{number} {at} {part} {at}" for part, at in parts]
        (self.folder / "state").write_text("\n".join(lines) + "\n")

    @property
    def state(self):
        modes, *rows = (self.folder / "state").read_text().splitlines()
        assert modes in ("0 0", "1 1"), "no change of mode is left pending"
        rows = [[int(word) for word in row.split()] for row in rows]

        def parts_of(number):
            return tuple(
                sorted((row[2], row[3]) for row in rows if row[0] == number and row[1] >= 0)
            )

        found = {
            (profile, start, parts_of(number)) for number, part, profile, start in rows if part < 0
        }
        return found if modes == "1 1" else None

    def environment(self, **settings):
        files = {"mig_state": self.folder / "state", "mps_log": self.folder / "daemon"}
        return environment(**{"count": 1, "processes": 0} | files | settings) | {
            "XDG_STATE_HOME": str(self.folder / "home"),
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
        }
