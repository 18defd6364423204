"""Inference beside the faster of two tuned forms of PyTorch. Exits 1 if a target is missed."""

import argparse
import statistics
import sys

from harness import beside_pytorch, describe_machine, metric, spread

TARGET_RATIO = 1.1


def compare(model: str, batch: int, rounds: int) -> bool:
    pairs = beside_pytorch(rounds, "infer", model, "--batch", batch, "--duration", 3)
    ours, theirs = ([metric(pair[side], "throughput") for pair in pairs] for side in (0, 1))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    medians = " | ".join(f"{statistics.median(side):.3g}" for side in (ours, theirs))
    print(f"| {model} | {batch} | {medians} | {spread(ratios)} |", flush=True)
    return bool(statistics.median(ratios) >= TARGET_RATIO)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="resnet18,resnet50,mobilenet_v2")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Model | Batch | trainmark | PyTorch | Ratio |\n|---|---|---|---|---|")
    cases = [(model, batch) for model in arguments.models.split(",") for batch in (1, 16)]
    missed = [case for case in cases if not compare(*case, arguments.rounds)]
    if missed:
        sys.exit(f"Missed a target: {missed}")


if __name__ == "__main__":
    main()
