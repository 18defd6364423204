"""Every check with its limit in seconds, the most valuable first."""

from __future__ import annotations

from functools import partial

from . import platform_checks as platform
from . import speed, training
from .check import Check
from .machine import Machine

PRECISIONS = ("fp32", "bf16", "fp16", "tf32")
IN_EVERY_PRECISION = ("convnet", "gpt2")


def all_checks(machine: Machine) -> list[Check]:
    checks = []

    def add(name: str, limit: float, work: partial[str], is_timed: bool = False) -> None:
        checks.append(Check(name, limit, work, is_timed))

    has_bf16 = machine.gpus[0]["capability"] >= 80
    narrow = "bf16" if has_bf16 else "fp16"
    add("libraries", 10, partial(platform.libraries, machine))
    add("cudnn-properties", 40, partial(platform.program, machine, "cudnn_properties"))
    add("nvml", 20, partial(platform.program, machine, "nvml_queries"))
    for precision in PRECISIONS:
        add(f"operators/{precision}", 150, partial(platform.operators, machine, precision))
    for model in (facts["name"] for facts in machine.models):
        precisions = PRECISIONS if has_bf16 and model in IN_EVERY_PRECISION else ("fp32", narrow)
        add(f"losses/{model}", 90, partial(training.against_cpu, machine, model, precisions))
    for model in training.SANITIZED_RUNS:
        add(f"sanitizer/{model}", 75, partial(platform.sanitizer, machine, model))
    for model, precision in (("convnet", "fp32"), ("gpt2", "fp16")):
        add(f"replay/{model}", 45, partial(training.replay, machine, model, precision))
    for model in ("resnet18", "bert-base"):
        add(f"infer/{model}", 45, partial(training.inference, machine, model, narrow))
    for ranks in (1, 2):
        add(f"nccl/{ranks}", 45, partial(platform.nccl, machine, ranks))
    add("nccl/training", 60, partial(training.two_ranks, machine))
    add("green-contexts", 30, partial(platform.program, machine, "green_contexts"))
    add("mig-list", 15, partial(platform.mig_list, machine))
    for mode in ("timeslice", "green", "mps", "mig"):
        add(f"share/{mode}", 45, partial(platform.share, machine, mode))
    add("cupti", 60, partial(platform.cupti, machine))
    for precision in PRECISIONS:
        work = partial(platform.probe, machine, "compute", precision)
        add(f"probe/compute-{precision}", 25, work, is_timed=True)
    for part in ("memory", "bus"):
        add(f"probe/{part}", 40, partial(platform.probe, machine, part, None), is_timed=True)
    for model in speed.BATCHES:
        add(f"speed/{model}", 220, partial(speed.beside_pytorch, machine, model), is_timed=True)
    return checks
