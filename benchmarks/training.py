"""Training throughput and peak memory beside tuned PyTorch. Exits 1 if a target is missed."""

import argparse
import statistics
import sys

from harness import beside_pytorch, describe_machine, metric, spread

TARGET_RATIO = 1.1
STARTUP_LIMITS = {"resnet50": 3.0}

# Two are warm-up. The rest take a few seconds at least.
STEPS = {"resnet50": 5, "mobilenet_v2": 14, "squeezenet1_1": 18, "vgg16": 4}
STEPS |= {"faster_rcnn": 3, "wgan_gp": 3, "a3c": 200}
SEQUENCE_STEPS = {
    "gpt2": 5,
    "bert-base": 4,
    "vit_b_16": 5,
    "transformer": 5,
    "seq2seq": 8,
    "deepspeech2": 4,
}

# Without dropout, which PyTorch draws slowly and which keeps it from its fused attention.
FLAGS = {model: ["--dropout=0"] for model in SEQUENCE_STEPS}
FLAGS["deepspeech2"] += ["--batch=4", "--seq=60"]


def compare(model: str, rounds: int) -> bool:
    steps = (STEPS | SEQUENCE_STEPS).get(model, 6)
    pairs = beside_pytorch(rounds, "train", model, "--steps", steps, *FLAGS.get(model, []))
    ours, theirs = ([metric(pair[side], "throughput") for pair in pairs] for side in (0, 1))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    our_memory = max(metric(record, "peak_memory") for record, _ in pairs) / 2**30
    their_memory = min(metric(peer, "peak_memory") for _, peer in pairs) / 2**30
    startups = [metric(record, "startup") for record, _ in pairs]
    print(
        f"| {model} | {pairs[0][0]['config']['batch']} | {statistics.median(ours):.3g} "
        f"| {statistics.median(theirs):.3g} | {spread(ratios)} "
        f"| {our_memory:.2f} / {their_memory:.2f} | {spread(startups, 1)} |",
        flush=True,
    )
    return bool(
        statistics.median(ratios) >= TARGET_RATIO
        and our_memory < their_memory
        and statistics.median(startups) <= STARTUP_LIMITS.get(model, float("inf"))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(STEPS | SEQUENCE_STEPS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Model | Batch | trainmark | PyTorch | Ratio | Peak GiB | Start-up, s |")
    print("|---|---|---|---|---|---|---|")
    models = arguments.models.split(",")
    missed = [model for model in models if not compare(model, arguments.rounds)]
    if missed:
        sys.exit(f"Missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
