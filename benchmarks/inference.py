"""Inference beside the faster of two tuned forms of PyTorch. Exits 1 if a target is missed."""

import argparse
import statistics
import sys

from harness import Json, alternate, describe_machine, metric, spread, trainmark, tuned_pytorch

TARGET_RATIO = 1.1
FORMS = ("eager", "frozen")


def best_peer(config: Json) -> Json:
    return {form: tuned_pytorch("inference", config | {"form": form}) for form in FORMS}


def compare(model: str, batch: int, rounds: int) -> bool:
    pairs = list(
        alternate(
            rounds,
            lambda _: trainmark("infer", model, "--batch", batch, "--duration", 3),
            best_peer,
        )
    )
    ours = [metric(record, "throughput") for record, _ in pairs]
    rates = {form: [peer[form]["throughput"] for _, peer in pairs] for form in FORMS}
    best = max(FORMS, key=lambda form: statistics.median(rates[form]))
    ratios = [a / b for a, b in zip(ours, rates[best], strict=True)]
    medians = " | ".join(f"{statistics.median(side):.3g}" for side in (ours, *rates.values()))
    print(f"| {model} | {batch} | {medians} | {spread(ratios)} |", flush=True)
    return bool(statistics.median(ratios) >= TARGET_RATIO)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="resnet18,resnet50,mobilenet_v2")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Model | Batch | trainmark | Eager | Frozen | Ratio |\n|---|---|---|---|---|---|")
    cases = [(model, batch) for model in arguments.models.split(",") for batch in (1, 16)]
    missed = [case for case in cases if not compare(*case, arguments.rounds)]
    if missed:
        sys.exit(f"Missed a target: {missed}")


if __name__ == "__main__":
    main()
