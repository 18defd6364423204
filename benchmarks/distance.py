"""For each model, how far each kind of kernel runs from its ceiling, in one profile."""

import argparse
from collections import defaultdict

from harness import Json, describe_machine, metric, trainmark
from training import FLAGS, SEQUENCE_STEPS, STEPS

DIRECT, WINOGRAD, OTHER, MEMORY = KINDS = (
    "Direct convolutions and products",
    "Winograd",
    "Depthwise, attention or recurrent",
    "Passes over memory",
)


def kind_of(kernel: Json) -> str:
    if not kernel["flops"]:
        return MEMORY
    if kernel["kernel"].startswith("winograd"):
        return WINOGRAD
    is_dense = kernel["name"].startswith(("conv", "matmul"))
    return DIRECT if is_dense and not kernel["kernel"].startswith("depthwise") else OTHER


def cells_of(profile: Json) -> list[str]:
    seconds: dict[str, float] = defaultdict(float)
    at_ceiling: dict[str, float] = defaultdict(float)
    for kernel in profile["kernels"]:
        seconds[kind_of(kernel)] += kernel["seconds"]
        at_ceiling[kind_of(kernel)] += kernel["seconds"] * (kernel["ceiling_share"] or 0)
    return [
        f"{seconds[kind] / profile['step_seconds']:.0%} at {at_ceiling[kind] / seconds[kind]:.0%}"
        if seconds[kind]
        else ""
        for kind in KINDS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(STEPS | SEQUENCE_STEPS))
    models = parser.parse_args().models.split(",")
    print(describe_machine())
    print(f"| Model | {' | '.join(KINDS)} | Whole step |\n|---|---|---|---|---|---|")
    for model in models:
        steps = max((STEPS | SEQUENCE_STEPS).get(model, 6) // 2, 2)
        record = trainmark("train", model, f"--steps={steps}", "--profile", *FLAGS.get(model, []))
        cells = " | ".join(cells_of(record["profile"]))
        print(f"| {model} | {cells} | {metric(record, 'ceiling_share'):.0%} |", flush=True)


if __name__ == "__main__":
    main()
