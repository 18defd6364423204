"""Checks trainmark on a real GPU, and writes one report. docs/gpu-check.md describes the checks.

`scripts/gpu-check --pack` first builds all that a machine with no network needs.
"""

from __future__ import annotations

import argparse
import math
import os
import shlex
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from .check import EXIT_UNSUPPORTED, FAILED, PASSED, TIMED_OUT, Check, interrupted
from .machine import Machine, survey
from .plan import all_checks
from .report import Report, describe, verdict_line

EXIT_FAILED, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130
USUAL_SECONDS, SURVEY_SECONDS, MOST_JOBS = 510, 60, 10


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default="trainmark-results",
        help="for the report (default %(default)s)",
    )
    add(
        "--python",
        metavar="PATH",
        default=os.environ.get("TRAINMARK_PYTHON"),
        help="an interpreter with PyTorch (default: TRAINMARK_PYTHON, or the first found)",
    )
    add("--only", metavar="LIST", help="run these checks or groups, as in nvml,losses/gpt2,speed")
    add(
        "--time",
        metavar="SECONDS",
        type=positive,
        default=USUAL_SECONDS,
        help="for all checks (default %(default)s); with more, each one's limit grows too",
    )
    add(
        "--jobs",
        metavar="N",
        type=positive,
        default=min(len(os.sched_getaffinity(0)) * 2 // 3, MOST_JOBS) or 1,
        help="checks that may run at once, of those that time nothing (default %(default)s)",
    )
    add("--small", action="store_true", help="shrink the probes and the speed checks, to try them")
    add(
        "--build", metavar="DIR", type=Path, help="check this build, which has the target gpu_check"
    )
    add("--only-parse", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def leave(code: int, message: str) -> NoReturn:
    print(f"gpu-check: {message}", file=sys.stderr)
    sys.exit(code)


def find_machine(flags: argparse.Namespace, deadline: float) -> Machine:
    found = []

    def work(check: Check) -> str:
        found.append(survey(check, flags.build.resolve(), flags.small, flags.python))
        return ""

    if not (flags.build / "trainmark").is_file():
        leave(EXIT_USAGE, f"--build: {flags.build} holds no trainmark")
    check = Check("survey", SURVEY_SECONDS, work)
    check.perform(deadline, 1)
    if not found:
        print("\n".join(check.lines), file=sys.stderr)
        code = EXIT_INTERRUPTED if interrupted.is_set() else EXIT_FAILED
        leave(code, f"the search for a GPU {check.verdict}: {check.reason}")
    machine = found[0]
    if flags.python and not machine.python:
        leave(EXIT_USAGE, f"--python: {flags.python} has no PyTorch")
    if not machine.gpus:
        leave(EXIT_UNSUPPORTED, machine.system["message"].removeprefix("--require cuda: "))
    return machine


def select(checks: list[Check], only: str | None) -> list[Check]:
    if only is None:
        return checks
    names = only.split(",")
    for name in names:
        if not any(name in (check.name, check.name.split("/")[0]) for check in checks):
            leave(EXIT_USAGE, f"--only: '{name}' is not one of {', '.join(c.name for c in checks)}")
    return [check for check in checks if {check.name, check.name.split("/")[0]} & set(names)]


def run(checks: list[Check], report: Report, flags: argparse.Namespace, deadline: float) -> None:
    def perform(check: Check) -> None:
        check.perform(deadline, max(flags.time / USUAL_SECONDS, 1))
        sys.stderr.write(f"{verdict_line(check)}\n")
        report.write()

    with ThreadPoolExecutor(math.ceil(flags.jobs)) as pool:
        list(pool.map(perform, [check for check in checks if not check.is_timed]))
    for check in checks:
        if check.is_timed:
            perform(check)


def main() -> int:
    flags = parse_flags()
    if flags.only_parse:
        return 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: interrupted.set())
    deadline = time.monotonic() + flags.time
    machine = find_machine(flags, deadline)
    every_check = all_checks(machine)
    checks = select(every_check, flags.only)
    heading = [*describe(machine), f"Flags: {shlex.join(sys.argv[1:])}"]
    if len(checks) < len(every_check):
        heading.append(f"Only {len(checks)} of the {len(every_check)} checks were asked for.")
    try:
        report = Report(flags.out, heading, checks)
    except OSError as error:
        leave(EXIT_USAGE, f"--out: {flags.out} cannot be written: {error.strerror}")
    try:
        run(checks, report, flags, deadline)
    except OSError as error:
        print(report.summary())
        leave(EXIT_FAILED, str(error))
    print(f"{report.summary()}\n\nThe report is {report.path}")
    verdicts = {check.verdict for check in checks}
    if interrupted.is_set():
        return EXIT_INTERRUPTED
    if verdicts & {FAILED, TIMED_OUT}:
        return EXIT_FAILED
    return 0 if PASSED in verdicts else EXIT_UNSUPPORTED


sys.exit(main())
