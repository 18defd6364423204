"""Checks that train a few steps in two ways, and compare the losses."""

from __future__ import annotations

import json
from dataclasses import dataclass

from .check import SKIPPED, Check, Json, require
from .machine import Machine

# With plain kernels for these, the losses would be right and the speed useless.
HOT_OPERATORS = ("conv", "matmul", "attention")


@dataclass
class Tolerance:
    """A loss may be off by a share of the first loss, and by one of what was learnt since."""

    of_loss: float
    of_change: float


FP32, NARROW = Tolerance(1e-4, 0.01), Tolerance(1e-2, 0.2)
# Fresh deep networks amplify rounding, in 16 bits until it hides all that a step learns.
DEEP_FP32 = Tolerance(1e-4, 0.25)
DEEP: tuple[str, ...] = ("resnet50", "resnet101", "resnet152", "mobilenet_v2", "inception_v3")
# So do the choices of boxes and actions, and a critic's second derivatives.
DEEP += ("faster_rcnn", "wgan_gp", "a3c")

# At these rates, a few steps on one batch lower the loss well beyond the tolerance, but not to 0.
IMAGES = "--batch=8 --image-size=64"
SETTINGS = {
    "resnet18": f"{IMAGES} --lr=2e-4",
    "resnet34": f"{IMAGES} --lr=5e-5",
    "resnet50": f"{IMAGES} --lr=1e-6",
    "resnet101": f"{IMAGES} --lr=1e-7",
    "resnet152": f"{IMAGES} --lr=2e-8",
    "vgg16": "--batch=4 --image-size=32 --lr=0.01",
    "mobilenet_v2": f"{IMAGES} --lr=1e-4",
    "squeezenet1_1": f"{IMAGES} --lr=0.01",
    "inception_v3": "--batch=4 --image-size=139 --lr=1e-6",
    "convnet": "--batch=8 --lr=0.01",
    "resnet20": "--batch=8 --lr=0.01",
    "transformer": "--batch=4 --lr=0.05",
    "faster_rcnn": "--batch=2 --image-size=72 --optimizer=sgd --lr=0.01",
    "wgan_gp": "--batch=2 --image-size=16 --optimizer=sgd --lr=1e-4",
}
SANITIZED_RUNS = {
    "resnet20": ("--batch=4", "--precision=fp32"),
    "gpt2": ("--size=tiny", "--batch=2", "--precision=fp16", "--dropout=0"),
}


def words_for(machine: Machine, model: str) -> list[object]:
    facts = next(facts for facts in machine.models if facts["name"] == model)
    size = ["--size=tiny"] if "tiny" in facts else []
    return [model, *size, *SETTINGS.get(model, "--batch=4").split(), "--tune=0", "--threads=2"]


def require_sound(check: Check, record: Json) -> None:
    """trainmark gets round a wrong or missing kernel, and here that should not go unseen."""
    wrong, plain = [], []
    for kernel in record["kernels"]:
        call = f"{kernel['op']} ({kernel['shapes']})"
        for rejection in kernel.get("rejected", []):
            if rejection["reason"] != "slower":
                check.note(f"{call}: {json.dumps(rejection)}")
            if rejection["reason"] == "wrong":
                wrong.append(f"{rejection['kernel']} for {call}")
        if kernel["kernel"] == "plain" and kernel["op"].startswith(HOT_OPERATORS):
            plain.append(call)
    require(not wrong, f"{len(wrong)} kernels gave wrong results, first {''.join(wrong[:1])}")
    require(not plain, f"{len(plain)} calls have only plain kernels, first {''.join(plain[:1])}")


def train(check: Check, machine: Machine, model: str, steps: int, *flags: str) -> list[float]:
    words = words_for(machine, model)
    record = check.record(machine.trainmark, "train", *words, f"--steps={steps}", *flags)
    losses: list[float] = record["series"]["loss"]
    check.note(f"losses: {losses}")
    require(len(losses) == steps, f"{steps} steps gave {len(losses)} losses")
    if record["config"]["device"] == "cuda":
        require_sound(check, record)
    return losses


def compare(what: str, losses: list[float], expected: list[float], tolerance: Tolerance) -> float:
    """Gives the largest gap, as a share of the first loss."""
    for step, (loss, right) in enumerate(zip(losses, expected), start=1):
        allowed = tolerance.of_loss * abs(expected[0]) + tolerance.of_change * abs(
            right - expected[0]
        )
        require(
            abs(loss - right) <= allowed,
            f"{what}, the loss of step {step} is {loss:.6g}, not {right:.6g} within {allowed:.2g}",
        )
    return max(abs(loss - right) for loss, right in zip(losses, expected)) / abs(expected[0])


def against_cpu(machine: Machine, model: str, precisions: tuple[str, ...], check: Check) -> str:
    """Without dropout, whose masks a library may draw in its own way."""
    steps = 2 if model in DEEP else 4
    expected = train(check, machine, model, steps, "--dropout=0", "--device=cpu")
    gaps = []
    for precision in precisions:
        flags = ("--dropout=0", "--device=cuda", f"--precision={precision}")
        losses = train(check, machine, model, steps, *flags)
        if model in DEEP and precision != "fp32":
            gaps.append(f"and in {precision} only its kernels are compared")
            continue
        tolerance = DEEP_FP32 if model in DEEP else FP32 if precision == "fp32" else NARROW
        gaps.append(f"{compare(f'in {precision}', losses, expected, tolerance):.1e} in {precision}")
    return f"off the CPU's losses by {', '.join(gaps)}"


def replay(machine: Machine, model: str, precision: str, check: Check) -> str:
    """A frozen rate, loss scale or dropout mask would show. Kernels that add atomically keep the
    last bits from repeating."""
    flags = ("--device=cuda", f"--precision={precision}")
    expected = train(check, machine, model, 6, *flags, "--eager")
    losses = train(check, machine, model, 6, *flags)
    gap = compare(
        "replayed", losses, expected, Tolerance(1e-5 if precision == "fp32" else 2e-4, 1e-3)
    )
    return f"off the eager losses by {gap:.1e}" if gap else "the losses equal the eager ones"


def inference(machine: Machine, model: str, precision: str, check: Check) -> str:
    words = [word for word in words_for(machine, model) if not str(word).startswith("--lr")]
    flags = ("--steps=4", "--device=cuda", f"--precision={precision}")
    record = check.record(machine.trainmark, "infer", *words, *flags)
    require_sound(check, record)
    return f"{len(record['kernels'])} kernels match the reference in {precision}"


def two_ranks(machine: Machine, check: Check) -> str:
    require(len(machine.gpus) >= 2, "there is only one GPU", SKIPPED)
    mpi, _ = check.attempt(machine.trainmark, "system", "--require=mpi")
    require(mpi["status"] == "ok", mpi.get("message", ""), SKIPPED)
    expected = train(check, machine, "convnet", 4, "--ranks=2", "--device=cpu")
    losses = train(check, machine, "convnet", 4, "--ranks=2", "--device=cuda")
    return f"off the CPU's losses by {compare('on two GPUs', losses, expected, FP32):.1e}"
