"""Runs each side in a fresh process, and summarises ratios."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TRAINMARK = HERE.parent / "build" / "trainmark"

# Without these, PyTorch spends much of a step faulting in pages that it has just given back.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}

Json = dict[str, Any]


def json_from(command: list[str], environment: dict[str, str]) -> Json:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    result: Json = json.loads(done.stdout)
    return result


def trainmark(*arguments: object, program: Path = TRAINMARK) -> Json:
    with tempfile.TemporaryDirectory() as out:
        return json_from([str(program), *map(str, arguments), "--json", "--out", out], {})


def in_framework(framework: str) -> tuple[str, str]:
    """The flags that run a case through an adapter."""
    python = os.environ.get(f"{framework.upper()}_PYTHON", sys.executable)
    return f"--framework={framework}", f"--python={python}"


def beside_pytorch(
    rounds: int,
    *arguments: object,
    own_flags: tuple[str, ...] = (),
    peer_flags: tuple[str, ...] = (),
) -> list[tuple[Json, Json]]:
    """Records of the native engine and of tuned PyTorch, in turns."""
    return list(
        alternate(
            rounds,
            lambda _: trainmark(*arguments, *own_flags),
            lambda _: trainmark(*arguments, *in_framework("pytorch"), *peer_flags),
        )
    )


def run_quietly(*arguments: object) -> None:
    subprocess.run([str(TRAINMARK), *map(str, arguments)], check=True, capture_output=True)


def tuned_pytorch(task: str, config: Json) -> Json:
    """Runs a task of a peer's script with the settings of a trainmark record."""
    script = str(HERE / f"{'sequence' if 'seq' in config else 'pytorch'}_peer.py")
    return json_from([sys.executable, script, task, json.dumps(config)], TUNED_ALLOCATOR)


def alternate(
    rounds: int, ours: Callable[[int], Json], peer: Callable[[Json], Json]
) -> Iterator[tuple[Json, Json]]:
    """Pairs of results from back-to-back runs, so that a slow minute slows both sides."""
    for index in range(rounds):
        record = ours(index)
        yield record, peer(record["config"])


def metric(record: Json, name: str) -> float:
    return float(record["metrics"][name]["value"])


def spread(values: list[float], digits: int = 2) -> str:
    """The median, then the range."""
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def describe_machine() -> str:
    system = trainmark("system")["system"]
    return (
        f"{system['cpu']}, {system['default_threads']} threads, {system['isa']}, "
        f"oneDNN {system['libraries']['onednn']}"
    )
