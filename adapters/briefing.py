"""What trainmark tells an adapter and leaves in its folder, for any framework."""

from __future__ import annotations

import ctypes
import json
import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
FOLDER = Path(__file__).parent
TYPE_NAMES = {"F32": "float32", "I64": "int64", "I32": "int32", "U8": "uint8"}


class Refusal(Exception):
    """`kind` is "unsupported" or "invalid"."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "RESOURCE_EXHAUSTED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


@dataclass
class Job:
    config: Json  # the record's
    trains: bool
    rank: int
    gpu: int | None
    images: Json | None  # how those of a folder are scaled and standardised
    own_model: str | None
    positions: int
    token_types: int

    def __post_init__(self) -> None:
        self.is_tuned = not self.config.get("untuned")
        # The user's code may change the working folder.
        self._start = Path.cwd()

    def own_file(self) -> Path | None:
        return self._start / self.own_model.rpartition(":")[0] if self.own_model else None


def take_tensors(name: str) -> Iterator[tuple[str, str, list[int], memoryview]]:
    """The name, type, shape and bytes of each. The file is removed, since it may lie in memory."""
    with (FOLDER / name).open("rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    (FOLDER / name).unlink()
    start = 8 + int.from_bytes(whole[:8], "little")
    for key, entry in json.loads(bytes(whole[8:start])).items():
        if key != "__metadata__":
            first, end = entry["data_offsets"]
            yield key, TYPE_NAMES[entry["dtype"]], entry["shape"], whole[start:][first:end]


def forget_peak_memory() -> None:
    """Loading, checking and tuning are no part of what a step needs."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int | None:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else None
