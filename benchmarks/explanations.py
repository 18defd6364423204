"""Plants a bottleneck in each stage in turn. `explain` must name it, and predict within 15% what
`train` gains once it is gone. Needs root. Exits 1 on a missed target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from PIL import Image

from harness import TRAINMARK, Json, describe_machine, json_from, metric, spread
from namespaces import hosts_on_a_switch

TARGET_ERROR = 0.15
SMALL_IMAGES = ("--image-size=32", "--batch=64", "--tune=0")

# Runs a command of trainmark, with the plant or without.
Job = Callable[[list[str], bool], Json]


def run(
    folder: Path,
    words: list[str],
    prefix: list[str] | None = None,
    environment: dict[str, str] | None = None,
) -> Json:
    command = [*(prefix or []), str(TRAINMARK), *words, "--json", f"--out={folder}/records"]
    return json_from(command, environment or {})


def write_images(folder: Path, side: int, count: int) -> str:
    picture = Image.effect_noise((side, side), 60).convert("RGB")
    for number in range(count):
        (folder / f"class{number % 4}").mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"class{number % 4}" / f"{number}.jpg", quality=90)
    os.sync()
    return f"--data={folder}"


@contextmanager
def plain_kernels(folder: Path) -> Iterator[Job]:
    """Without them, the arithmetic hides behind the decoding on the other core."""
    flags = [
        "convnet",
        write_images(folder / "d", 640, 256),
        "--cache=warm",
        "--image-size=32",
        "--threads=1",
        "--workers=1",
        "--batch=32",
        "--tune=0",
    ]
    yield lambda words, planted: run(
        folder, [*words, *flags, f"--device={'reference' if planted else 'cpu'}"]
    )


@contextmanager
def large_images(folder: Path) -> Iterator[Job]:
    small, large = (write_images(folder / str(side), side, 512) for side in (32, 640))
    yield lambda words, planted: run(
        folder, [*words, "resnet20", *SMALL_IMAGES, "--cache=warm", large if planted else small]
    )


@contextmanager
def throttled_disk(folder: Path) -> Iterator[Job]:
    """The kernel holds a control group to 100 reads a second."""
    flags = ["resnet20", *SMALL_IMAGES, write_images(folder / "d", 32, 20000), "--cache=cold"]
    disk, root = folder.stat().st_dev, Path("/sys/fs/cgroup")
    is_first_version = (root / "blkio").is_dir()
    group = (root / "blkio" if is_first_version else root) / f"trainmark{os.getpid()}"
    setting, limit = (
        ("blkio.throttle.read_iops_device", "100") if is_first_version else ("io.max", "riops=100")
    )
    group.mkdir()
    try:
        (group / setting).write_text(f"{os.major(disk)}:{os.minor(disk)} {limit}")
        inside = ["sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh"]
        yield lambda words, planted: run(folder, [*words, *flags], inside if planted else [])
    finally:
        group.rmdir()


@contextmanager
def slow_link(folder: Path) -> Iterator[Job]:
    with hosts_on_a_switch(2, 1e9, folder) as hosts:

        def job(words: list[str], planted: bool) -> Json:
            for host in (1, 2):
                hosts.limit(host, 40e6 if planted else 20e9)
            return run(
                folder,
                [*words, "resnet20", *SMALL_IMAGES, f"--hosts={hosts.addresses}"],
                hosts.on(1),
                hosts.environment,
            )

        yield job


@contextmanager
def busy_core(folder: Path) -> Iterator[Job]:
    def job(words: list[str], planted: bool) -> Json:
        spin = [
            "taskset",
            "-c",
            str(max(os.sched_getaffinity(0))),
            "sh",
            "-c",
            "while :; do :; done",
        ]
        # A session of its own gets a fair share of the core, as another user's job would.
        with subprocess.Popen(spin if planted else ["true"], start_new_session=True) as spinner:
            try:
                return run(folder, [*words, "resnet20", *SMALL_IMAGES, "--ranks=2", "--threads=1"])
            finally:
                spinner.kill()

    yield job


PLANTS: dict[str, Callable[[Path], AbstractContextManager[Job]]] = {
    "compute": plain_kernels,
    "input": large_images,
    "storage": throttled_disk,
    "network": slow_link,
    "straggler": busy_core,
}


def judge(stage: str, job: Job, rounds: int) -> bool:
    verdicts, predicted, measured = [], [], []
    for _ in range(rounds):
        explained = job(["explain", "--duration=12"], True)
        before, after = (job(["train", "--duration=5"], planted) for planted in (True, False))
        verdicts.append(explained["verdict"])
        predicted.append(metric(explained, f"gain_{stage}"))
        measured.append(metric(after, "throughput") / metric(before, "throughput"))
    ratios = [a / b for a, b in zip(predicted, measured, strict=True)]
    named = verdicts.count(stage)
    cells = " | ".join(map(spread, (predicted, measured, ratios)))
    print(f"| {stage} | {named} of {rounds} | {cells} |", flush=True)
    return named == rounds and abs(statistics.median(ratios) - 1) <= TARGET_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stages", default=",".join(PLANTS))
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Plant | Named | Predicted gain | Measured gain | Ratio |\n|---|---|---|---|---|")
    missed = []
    for stage in arguments.stages.split(","):
        with tempfile.TemporaryDirectory() as folder, PLANTS[stage](Path(folder)) as job:
            missed += [] if judge(stage, job, arguments.rounds) else [stage]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
