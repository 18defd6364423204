"""Checks of what the machine has and allows."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path

from .check import FAILED, SKIPPED, Check, Ended, require, require_ok
from .machine import Machine
from .training import SANITIZED_RUNS, require_sound

LAUNCHES = 100
LAUNCHING = f"""
import torch
x = torch.zeros(1024, device="cuda")
for _ in range({LAUNCHES}):
    x += 1
assert x.sum().item() == {1024 * LAUNCHES}
"""
# CUPTI's names for what a machine does not allow, as opposed to what goes wrong.
CUPTI_REFUSAL = r"CUPTI (is missing.*|refuses with \w*(NOT_SUPPORTED|PRIVILEGES).*)"


def libraries(machine: Machine, check: Check) -> str:
    found = machine.system["gpu_libraries"]
    for library in found:
        check.note(json.dumps(library))
    check.note(json.dumps(machine.system["system"]))
    require(machine.system["status"] == "ok", machine.system.get("message", ""))
    return ", ".join(
        f"{one['name']} {'unusable' if 'problem' in one else one['version']}" for one in found
    )


def program(machine: Machine, name: str, check: Check) -> str:
    return check.ask(machine.program(name))


def require_gpus(machine: Machine, count: int) -> None:
    require(len(machine.gpus) >= count, "there is only one GPU", SKIPPED)


def nccl(machine: Machine, ranks: int, check: Check) -> str:
    require_gpus(machine, ranks)
    return check.ask(machine.program("nccl_ranks"), ranks)


def operators(machine: Machine, precision: str, check: Check) -> str:
    machine.require_precision(precision)
    process = check.run(machine.program("test_cuda_kernels"), precision)
    failed = dict.fromkeys(
        re.findall(r"^\[  FAILED  \] (?!.*listed below)(.*)", process.output, re.M)
    )
    require(not failed, f"{len(failed)} failed: {'; '.join(failed)}")
    passed = re.findall(r"^\[       OK \]", process.output, re.M)
    require(passed and process.child.returncode == 0, process.ending)
    return f"{len(passed)} cases match the reference"


def sanitizer(machine: Machine, model: str, check: Check) -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "bin"
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    require(tool, "compute-sanitizer is neither on the PATH nor in CUDA_HOME", SKIPPED)
    # The libraries make calls that are meant to fail, and trainmark checks its own.
    flags = ("--tool=memcheck", "--target-processes=all", "--report-api-errors=no")
    record, process = check.attempt(
        *(tool, *flags, "--error-exitcode=1", machine.trainmark, "train", model),
        *(*SANITIZED_RUNS[model], "--device=cuda", "--steps=2", "--tune=0"),
    )
    refused = "Device not supported" in process.output
    require(not refused, "compute-sanitizer does not support this device", SKIPPED)
    counts = [int(count) for count in re.findall(r"ERROR SUMMARY: (\d+) error", process.output)]
    require(counts, f"compute-sanitizer gave no summary: {process.ending}")
    require(not sum(counts), f"memcheck found {sum(counts)} errors")
    require(record.get("status") == "ok", record.get("message") or process.ending)
    require_sound(check, record)
    return "memcheck found no error"


def cupti(machine: Machine, check: Check) -> str:
    library = machine.program("libcupti_injection.so")
    require(library.exists(), "this build had no cupti.h", SKIPPED)
    require(machine.require_pytorch(check)["sees_gpu"], "PyTorch sees no GPU", SKIPPED)
    process = check.run(
        machine.python, "-c", LAUNCHING, env={"CUDA_INJECTION64_PATH": str(library)}
    )
    if refusal := re.search(CUPTI_REFUSAL, process.output):
        raise Ended(SKIPPED, refusal[0])
    require(process.child.returncode == 0, process.ending)
    counts = re.search(r"CUPTI saw (\d+) kernels.*", process.output)
    if not counts:
        raise Ended(FAILED, f"the injected library traced nothing: {process.ending}")
    require(int(counts[1]) >= LAUNCHES, f"{counts[0]}, though PyTorch launched over {LAUNCHES}")
    return counts[0]


def mig_list(machine: Machine, check: Check) -> str:
    cards = check.record(machine.trainmark, "mig", "list")["cards"]
    check.note(json.dumps(cards))
    return ", ".join(f"{card['name']}: {card['layout']['name']}" for card in cards)


def share(machine: Machine, mode: str, check: Check) -> str:
    """It changes no setting of the GPU, so MIG needs two slices that exist."""
    model = ("convnet", "--image-size=8", "--max-batch=2", "--tune=0", "--threads=1")
    record, process = check.attempt(
        *(machine.trainmark, "share", *model, "--rate=50", "--duration=0.3", f"--mode={mode}")
    )
    require(record.get("status") != "unsupported", record.get("message", ""), SKIPPED)
    return str(require_ok(record, process)["proof"])


def probe(machine: Machine, part: str, precision: str | None, check: Check) -> str:
    flags = ["--duration=0.05"] if machine.is_small else [f"--duration={4 if part == 'bus' else 1}"]
    if part == "bus" and machine.is_small:
        flags.append("--max-size=64KiB")
    if precision:
        machine.require_precision(precision)
        flags.append(f"--precision={precision}")
    record = check.record(machine.trainmark, "probe", part, "--device=cuda", *flags)
    check.note(json.dumps({key: record[key] for key in ("config", "metrics")}))
    rates = [
        f"{name} {metric['value']:.3g} {metric['unit']}"
        for name, metric in record["metrics"].items()
        if metric["unit"].endswith("/s") and metric["value"]
    ]
    require(rates, "the record holds no rate")
    return ", ".join(rates[:2])
