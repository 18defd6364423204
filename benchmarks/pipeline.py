"""The ImageNet training pipeline on one core, beside torchvision. Exits 1 if it misses 2 times."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from harness import describe_machine, metric, run_quietly, spread, trainmark, tuned_pytorch

TARGET_RATIO = 2
PEERS = {
    "pillow_pipeline": "ImageFolder, with Pillow",
    "tensor_pipeline": "decode_jpeg and v2, on bytes",
}


def compare(folder: Path, rounds: int) -> bool:
    # The peers' processes inherit this, so neither side can borrow a second core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ours: list[float] = []
    theirs: dict[str, list[float]] = {task: [] for task in PEERS}
    for _ in range(rounds):
        record = trainmark("data", "speed", folder, "--workers", 1, "--duration", 6)
        ours.append(metric(record, "throughput"))
        for task, rates in theirs.items():
            rates.append(tuned_pytorch(task, record["config"])["throughput"])
    print("| Peer | trainmark | torchvision | Ratio |\n|---|---|---|---|")
    medians = []
    for task, rates in theirs.items():
        ratios = [a / b for a, b in zip(ours, rates, strict=True)]
        medians.append(statistics.median(ratios))
        sides = " | ".join(f"{statistics.median(side):.0f}" for side in (ours, rates))
        print(f"| {PEERS[task]} | {sides} | {spread(ratios)} |")
    return min(medians) >= TARGET_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="class folders (default: a look-alike)")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.data:
            run_quietly(
                "data",
                "generate",
                "imagenet",
                "--samples=500",
                "--to",
                f"{scratch}/d",
                "--out",
                scratch,
            )
        if not compare(arguments.data or Path(scratch, "d", "train"), arguments.rounds):
            sys.exit("Missed the target")


if __name__ == "__main__":
    main()
