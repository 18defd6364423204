"""Training throughput and peak memory beside tuned PyTorch. Exits 1 if a target is missed."""

import argparse
import statistics
import sys

from harness import beside_pytorch, describe_machine, metric, spread

# The least ratio of throughputs, and the most of PyTorch's memory.
TARGETS = {
    "resnet50": (1.5, 0.6),
    "vgg16": (2.0, 0.85),
    "mobilenet_v2": (2.0, 0.6),
    "squeezenet1_1": (1.6, 0.6),
    "gpt2": (1.4, 0.85),
    "bert-base": (1.4, 0.85),
}
USUAL_TARGET = (1.25, 0.85)
BF16_TARGETS = dict.fromkeys(("resnet50", "gpt2", "bert-base"), (1.3, 0.85))
STARTUP_LIMITS = {"resnet50": 3.0}

# Two are warm-up. The rest take a few seconds at least.
STEPS = {"resnet50": 5, "mobilenet_v2": 14, "squeezenet1_1": 18, "vgg16": 5}
STEPS |= {"convnet": 200, "resnet20": 40, "resnet18": 7, "resnet34": 5, "inception_v3": 4}
STEPS |= {"resnet101": 4, "resnet152": 4}
STEPS |= {"faster_rcnn": 3, "wgan_gp": 3, "a3c": 200}
SEQUENCE_STEPS = {
    "gpt2": 5,
    "bert-base": 4,
    "bert-large": 3,
    "roberta-base": 4,
    "distilbert": 5,
    "vit_b_16": 5,
    "transformer": 5,
    "seq2seq": 8,
    "deepspeech2": 4,
}

# Without dropout, which PyTorch draws slowly and which keeps it from its fused attention.
FLAGS = {model: ["--dropout=0"] for model in SEQUENCE_STEPS}
FLAGS["deepspeech2"] += ["--batch=4", "--seq=60"]


def compare(model: str, arguments: argparse.Namespace) -> bool:
    steps = (STEPS | SEQUENCE_STEPS).get(model, 6)
    words = ("train", model, "--steps", steps, *FLAGS.get(model, []), *arguments.flags)
    pairs = beside_pytorch(
        arguments.rounds,
        *words,
        f"--precision={arguments.precision}",
        own_flags=("--isa=baseline",) * arguments.emulate,
        peer_flags=("--compile",) * arguments.compile,
    )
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
    targets = BF16_TARGETS if arguments.precision == "bf16" else TARGETS
    least_ratio, most_memory = (1, 1) if arguments.compile else targets.get(model, USUAL_TARGET)
    return bool(
        statistics.median(ratios) >= least_ratio
        and our_memory <= most_memory * their_memory
        and statistics.median(startups) <= STARTUP_LIMITS.get(model, float("inf"))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flags", nargs="*", help="for both sides, after --")
    parser.add_argument("--models", help="(default: all that have a target in the precision)")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--emulate", action="store_true", help="try bf16 on a CPU that lacks it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="the peer uses torch.compile")
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Model | Batch | trainmark | PyTorch | Ratio | Peak GiB | Start-up, s |")
    print("|---|---|---|---|---|---|---|")
    usual = BF16_TARGETS if arguments.precision == "bf16" else STEPS | SEQUENCE_STEPS
    models = arguments.models.split(",") if arguments.models else list(usual)
    missed = [model for model in models if not compare(model, arguments)]
    if arguments.emulate:
        sys.exit("bf16 was emulated, so these speeds mean nothing.")
    if missed:
        sys.exit(f"Missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
