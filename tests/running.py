"""Runs the program as a user would, and holds every record that it makes against the schema."""

import json
import math
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import jsonschema

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("TRAINMARK", ROOT / "build" / "trainmark"))
SANITIZED = "TRAINMARK_SANITIZED" in os.environ
# The compute probe sizes its matrices by the peak rate, which the sanitizers hardly slow, while
# they slow the products sixtyfold. A lower peak gives smaller matrices.
MODEST_PEAK = ("--isa=baseline",) if SANITIZED else ()
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
VALIDATOR = jsonschema.Draft7Validator(
    json.loads((ROOT / "docs" / "record.schema.json").read_text())
)

# So that `--device auto` means the CPU on a developer's GPU machine too.
ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


MPIRUN = (
    "mpirun.openmpi",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "--mca",
    "oob_tcp_if_include",
    "lo",
)


def parse_record(text):
    record = json.loads(text)
    VALIDATOR.validate(record)
    return record


def value(record, metric):
    return record["metrics"][metric]["value"]


def model_flops(kernel):
    """Of a profile's row. Winograd's are checked against the textbook's count on the way."""
    if not kernel["kernel"].startswith("winograd"):
        return kernel["flops"]
    shapes = [[int(n) for n in s.split("x")] for s in re.findall(r"\d[\dx]*", kernel["shapes"])]
    batch, _, height, width = shapes[0]
    pairs = math.prod(shapes[-1 if "weight" in kernel["name"] else 1][:2])
    each, tile = 2 * kernel["calls"] * batch * pairs, int(kernel["kernel"][len("winograd")])
    patches = math.ceil(height / tile) * math.ceil(width / tile)
    assert kernel["flops"] == each * patches * (tile + 2) ** 2
    return each * height * width * 9


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [parse_record(line) for line in self.stdout.splitlines()]


class Trainmark:
    """The program, working in a folder of its own."""

    def __init__(self, folder, program=PROGRAM, launcher=(), env=None):
        self.folder = folder
        self.program = program
        self.launcher = [str(word) for word in launcher]
        self.env = env or {}

    def start(self, *words, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(
            [*self.launcher, self.program, *(w if isinstance(w, bytes) else str(w) for w in words)],
            cwd=self.folder,
            env=ENVIRONMENT | self.env | (env or {}),
            text=True,
            **options,
        )

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
        assert "Sanitizer" not in (stderr or ""), stderr
        return Outcome(process.returncode, stdout, stderr)

    def __call__(self, *words, **options):
        return self.finish(self.start(*words, **options))

    def records(self, *words, code=0, **options):
        outcome = self(*words, "--json", **options)
        assert outcome.code == code, outcome.stderr
        return outcome.records

    def record(self, *words, **options):
        (record,) = self.records(*words, **options)
        return record

    def saved(self, folder="trainmark-results"):
        paths = sorted((self.folder / folder).glob("*.json"))
        return [parse_record(path.read_text()) for path in paths]

    def refuses(self, *words, saying, **options):
        """Bad usage or input: exit 2, the cause on standard error, and nothing written."""
        before = set(self.folder.rglob("*"))
        outcome = self(*words, **options)
        assert outcome.code == 2, outcome
        assert outcome.stdout == ""
        for part in [saying] if isinstance(saying, str) else saying:
            assert part in outcome.stderr
        assert set(self.folder.rglob("*")) == before
