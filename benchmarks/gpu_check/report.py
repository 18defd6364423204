"""The report: a summary, and then what each check printed."""

from __future__ import annotations

import os
import re
import tempfile
import threading
import time
from pathlib import Path

from .check import VERDICTS, Check
from .machine import Machine

MOST_CHARACTERS, MOST_IN_A_REASON = 200_000, 400
SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|PROXY", re.I)
# Shorter values are switches, and would match all over.
SHORTEST_SECRET = 8


def without_secrets(text: str) -> str:
    """No check prints the environment, but a library's message might quote it."""
    for name, value in sorted(os.environ.items(), key=lambda pair: -len(pair[1])):
        if SECRET_NAME.search(name) and len(value) >= SHORTEST_SECRET:
            text = text.replace(value, f"[{name}]")
    home = os.environ.get("HOME", "").rstrip("/")
    return text.replace(f"{home}/", "~/") if home else text


def shortened(text: str, most: int) -> str:
    text = without_secrets(text)
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"


def verdict_line(check: Check) -> str:
    reason = shortened(" ".join(check.reason.split()), MOST_IN_A_REASON)
    return f"{check.verdict:9}  {check.name:21} {check.seconds:4.0f} s  {reason}"


def describe(machine: Machine) -> list[str]:
    system, commit = machine.system["system"], machine.build / "commit"
    names = [f"{gpu['name']} (sm_{gpu['capability']})" for gpu in machine.gpus]
    return [
        f"GPU: {names[0]}" + (f", and then {', '.join(names[1:])}" if names[1:] else ""),
        f"Driver: {system.get('nvidia_driver') or 'unknown'}",
        f"Host: {system['cpu']}, {system['cpus_usable']} CPUs, Linux {system['kernel']}",
        f"Build: {machine.system['run']['version']}"
        + (f", commit {commit.read_text().strip()}" if commit.exists() else ""),
        f"Python with PyTorch: {machine.python or 'none'}",
    ]


class Report:
    """Written anew after each check, so that a run that is killed still leaves one."""

    def __init__(self, folder: Path, heading: list[str], checks: list[Check]) -> None:
        self.heading, self.checks = heading, checks
        self.start = time.monotonic()
        self.lock = threading.Lock()
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".txt", f"gpu-check-{stamp}-", folder)
        os.close(descriptor)
        self.path = Path(name)
        self.write()

    def summary(self) -> str:
        groups = {v: [check for check in self.checks if check.verdict == v] for v in VERDICTS}
        counts = ", ".join(f"{len(group)} {verdict}" for verdict, group in groups.items())
        parts = [
            ["trainmark's GPU check", *self.heading],
            [f"{counts}, in {time.monotonic() - self.start:.0f} s"],
            [verdict_line(check) for v in (*VERDICTS[1:], VERDICTS[0]) for check in groups[v]],
            [finding for check in self.checks for finding in check.findings],
        ]
        return without_secrets("\n\n".join("\n".join(part) for part in parts if part))

    def write(self) -> None:
        with self.lock:
            sections = [self.summary()]
            for check in self.checks:
                output = shortened("\n".join(check.lines), MOST_CHARACTERS)
                sections.append(f"==== {check.name}: {check.verdict}\n{output}".rstrip())
            draft = self.path.with_suffix(".draft")
            try:
                draft.write_text("\n\n".join(sections) + "\n", "utf-8", errors="replace")
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
