"""Training in bf16, in turns with PyTorch on the same settings."""

from __future__ import annotations

import json
import math
import re
import statistics
from contextlib import AbstractContextManager
from pathlib import Path

from .check import FAILED, SKIPPED, Check, Ended, Json, Process, require, require_ok
from .machine import Machine
from .training import require_sound

Rates = dict[str, list[float]]

PEER = Path(__file__).resolve().parent.parent / "gpu_peer.py"
ROUNDS = 2
GOALS = {"eager": 1.3, "compiled": 1.0}

# Both sides hold their memory at once, and these batches leave room for that in 64 GiB.
BATCHES, THEIR_MEMORY = {"resnet50": 256, "gpt2": 16}, 64 << 30
FULL = {"resnet50": ["--steps=40"], "gpt2": ["--steps=40", "--seq=1024"]}
SMALL = {
    "resnet50": ["--steps=3", "--batch=2", "--image-size=32", "--lr=1e-6", "--tune=0"],
    "gpt2": ["--steps=3", "--batch=2", "--size=tiny", "--seq=16", "--tune=0"],
}


def flags_for(machine: Machine, model: str) -> list[str]:
    if machine.is_small:
        return SMALL[model]
    halvings = max(math.ceil(math.log2(THEIR_MEMORY / machine.gpus[0]["memory"])), 0)
    return [*FULL[model], f"--batch={max(BATCHES[model] >> halvings, 1)}"]


def ask_peer(peer: Process, form: str) -> float:
    def answers() -> list[str]:
        return re.findall(r'^{"throughput".*}$', peer.output, re.M)

    before = len(answers())
    peer.tell(form)
    peer.wait(until=lambda: len(answers()) > before)
    if len(answers()) == before:
        raise Ended(FAILED, f"PyTorch failed, {form}: {peer.ending}")
    return float(json.loads(answers()[-1])["throughput"])


def describe(model: str, rates: Rates, goals: dict[str, float]) -> list[str]:
    """Whatever was measured, even if the rest failed or ran out of time."""
    lines = []
    for side, own in rates.items():
        if not own:
            continue
        line = f"{model}, {side}: {' and '.join(f'{rate:.1f}' for rate in own)} samples/s"
        if side in goals and rates["trainmark"]:
            ratio = statistics.median(a / b for a, b in zip(rates["trainmark"], own))
            outcome = "met" if ratio >= goals[side] else "MISSED"
            line += f". trainmark: {ratio:.3f} times that; the goal of {goals[side]} is {outcome}"
        lines.append(line)
    return lines


def note_costs(check: Check, record: Json) -> None:
    check.note(json.dumps({key: record[key] for key in ("config", "metrics")}))
    check.note("The costliest calls, in ms of a step, judged by their trials:")
    costs = [(1e3 * kernel["uses"] * kernel["seconds"], kernel) for kernel in record["kernels"]]
    for cost, kernel in sorted(costs, key=lambda pair: -pair[0])[:40]:
        check.note(f"{cost:9.3f}  {kernel['op']} ({kernel['shapes']}) by {kernel['kernel']}")


def start_peer(machine: Machine, check: Check, config: Json) -> AbstractContextManager[Process]:
    pytorch = machine.require_pytorch(check)
    is_enough = config["model"] == "gpt2" or pytorch["has_torchvision"]
    require(is_enough, "PyTorch has no torchvision", SKIPPED)
    require(pytorch["sees_gpu"] or machine.is_small, "PyTorch sees no GPU", SKIPPED)
    device = "cuda" if pytorch["sees_gpu"] else "cpu"
    return check.started(machine.python, PEER, device, json.dumps(config))


def time_peer_alone(machine: Machine, check: Check, config: Json, rates: Rates) -> None:
    """Its figures are worth having when trainmark has failed, and may not hide that failure."""
    try:
        with start_peer(machine, check, config) as peer:
            for form in GOALS:
                rates[form].append(ask_peer(peer, form))
    except Ended as ended:
        check.note(ended.reason)


def take_turns(machine: Machine, model: str, check: Check, rates: Rates) -> Json:
    words = [machine.trainmark, "train", model, "--device=cuda", "--precision=bf16", "--dropout=0"]
    words += flags_for(machine, model)
    record, process = check.attempt(*words)
    config: Json = record.get("config", {})
    if record.get("status") != "ok" and "optimizer" in config:
        time_peer_alone(machine, check, config, rates)
    note_costs(check, require_ok(record, process))
    require_sound(check, record)
    rates["trainmark"].append(record["metrics"]["throughput"]["value"])
    with start_peer(machine, check, config) as peer:
        for turn in range(ROUNDS):
            if turn:
                rates["trainmark"].append(check.record(*words)["metrics"]["throughput"]["value"])
            for form in GOALS:
                rates[form].append(ask_peer(peer, form))
    return config


def beside_pytorch(machine: Machine, model: str, check: Check) -> str:
    machine.require_precision("bf16")
    rates: Rates = {side: [] for side in ("trainmark", *GOALS)}
    try:
        config = take_turns(machine, model, check, rates)
    finally:
        check.findings = describe(model, rates, {} if machine.is_small else GOALS)
    pytorch = machine.require_pytorch(check)
    place = "" if pytorch["sees_gpu"] else " on the CPU"
    return f"timed at batch {config['batch']}, beside PyTorch {pytorch['version']}{place}"
