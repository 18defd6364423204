"""A check: its processes, its time limit, what it printed and how it ended."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PASSED, FAILED, TIMED_OUT, SKIPPED = VERDICTS = ("passed", "failed", "timed out", "skipped")
EXIT_UNSUPPORTED = 3
POLL_SECONDS, GRACE_SECONDS = 0.02, 2

interrupted = threading.Event()


class Ended(Exception):
    """Ends a check with any verdict but a pass."""

    def __init__(self, verdict: str, reason: str) -> None:
        super().__init__(reason)
        self.verdict, self.reason = verdict, reason


def require(condition: object, otherwise: str, verdict: str = FAILED) -> None:
    if not condition:
        raise Ended(verdict, otherwise)


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["it printed nothing"])[-1].strip()


class Process:
    """Prints into a file, since a pipe could be held open by a child that hangs in the driver."""

    def __init__(self, check: Check, words: Sequence[object], env: dict[str, str]) -> None:
        self.check = check
        descriptor, name = tempfile.mkstemp(dir=check.folder)
        self.log = Path(name)
        try:
            self.child = subprocess.Popen(
                [str(word) for word in words],
                stdin=subprocess.PIPE,
                stdout=descriptor,
                stderr=descriptor,
                bufsize=0,
                env=os.environ | env,
                start_new_session=True,
            )
        finally:
            os.close(descriptor)

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    @property
    def ending(self) -> str:
        code = self.child.returncode
        how = f"exit {code}" if code >= 0 else signal.strsignal(-code)
        return f"{last_line(self.output)} ({how})"

    def tell(self, line: str) -> None:
        assert self.child.stdin
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(f"{line}\n".encode())

    def wait(self, until: Callable[[], object] = bool) -> None:
        while self.child.poll() is None and not until():
            self.check.require_time()
            time.sleep(POLL_SECONDS)

    def stop(self) -> None:
        assert self.child.stdin
        self.child.stdin.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.child.pid, number)
                self.child.wait(GRACE_SECONDS)


@dataclass
class Check:
    """`work` returns what it found, for a pass, or raises Ended."""

    name: str
    limit: float
    work: Callable[[Check], str]
    is_timed: bool = False  # so no other check may run beside it

    verdict: str = TIMED_OUT
    reason: str = "it was not started"
    seconds: float = 0
    lines: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # for the summary, whatever the verdict

    def perform(self, deadline: float, stretch: float) -> None:
        self.start = time.monotonic()
        if self.start >= deadline or interrupted.is_set():
            return
        self.end = min(self.start + stretch * self.limit, deadline)
        self.reason = "it had not ended"
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
            self.folder = Path(folder)
            try:
                self.verdict, self.reason = PASSED, self.work(self)
            except Ended as ended:
                self.verdict, self.reason = ended.verdict, ended.reason
            except Exception as surprise:
                self.note(traceback.format_exc())
                self.verdict, self.reason = FAILED, f"{type(surprise).__name__}: {surprise}"
        self.seconds = time.monotonic() - self.start

    def note(self, text: str) -> None:
        if text.strip():
            self.lines.append(text.rstrip())

    def require_time(self) -> None:
        require(not interrupted.is_set(), "it was interrupted", TIMED_OUT)
        reason = f"it was stopped after {self.end - self.start:.0f} s"
        require(time.monotonic() < self.end, reason, TIMED_OUT)

    @contextlib.contextmanager
    def started(self, *words: object, env: dict[str, str] | None = None) -> Iterator[Process]:
        self.require_time()
        self.note(f"$ {shlex.join(map(str, words))}")
        process = Process(self, words, env or {})
        try:
            yield process
        finally:
            process.stop()
            self.note(process.output)

    def run(self, *words: object, env: dict[str, str] | None = None) -> Process:
        with self.started(*words, env=env) as process:
            process.wait()
        return process

    def ask(self, *words: object) -> str:
        """Runs a program whose exit code is the verdict, and whose last line is the reason."""
        process = self.run(*words)
        code = process.child.returncode
        require(code != EXIT_UNSUPPORTED, last_line(process.output), SKIPPED)
        require(code == 0, process.ending)
        return last_line(process.output)

    def attempt(self, *words: object) -> tuple[Json, Process]:
        """Runs trainmark for one record, of any status."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        process = self.run(*words, "--out", out, env={"NO_COLOR": "1"})
        saved = list(out.glob("*.json"))
        return (json.loads(saved[0].read_text()) if len(saved) == 1 else {}), process

    def record(self, *words: object) -> Json:
        return require_ok(*self.attempt(*words))


def require_ok(record: Json, process: Process) -> Json:
    is_ok = record.get("status") == "ok" and process.child.returncode == 0
    require(is_ok, record.get("message") or process.ending)
    return record
