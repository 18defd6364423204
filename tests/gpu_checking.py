"""Runs scripts/gpu-check, and reads its report."""

import re
import subprocess
from dataclasses import dataclass

from running import ENVIRONMENT, ROOT

SUMMARY_LINE = re.compile(r"^(passed|failed|timed out|skipped) +(\S+) +\d+ s  (.*)$", re.M)


@dataclass
class Checked:
    code: int
    stderr: str
    report: str

    @property
    def verdicts(self):
        return {name: verdict for verdict, name, _ in SUMMARY_LINE.findall(self.report)}

    @property
    def reasons(self):
        return {name: reason for _, name, reason in SUMMARY_LINE.findall(self.report)}


def start(folder, *flags, env, root=ROOT):
    words = [root / "scripts" / "gpu-check", "--out=out", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(words, cwd=folder, env=ENVIRONMENT | env, text=True, **pipes)


def finish(folder, process):
    _, stderr = process.communicate()
    (report,) = [path.read_text() for path in (folder / "out").glob("*")] or [""]
    assert not re.search("^test double:|Sanitizer", report, re.M), report
    return Checked(process.returncode, stderr, report)


def gpu_check(folder, *flags, **options):
    return finish(folder, start(folder, *flags, **options))
