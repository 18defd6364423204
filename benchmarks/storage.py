"""`probe storage` beside fio on the same jobs. Exits 1 if a median ratio is over 15% from 1."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from harness import describe_machine, metric, spread, trainmark

TOLERANCE = 0.15
FILE_BYTES, SMALL_FILES = 1 << 30, 4096
JOBS = [(4096, 1), (4096, 16), (1 << 20, 1), (1 << 20, 4)]
TIMED = ("--time_based", "--runtime=2500ms", "--ramp_time=200ms")


def fio(folder: str, *flags: str) -> float:
    command = [
        "fio",
        "--name=job",
        f"--directory={folder}",
        "--ioengine=psync",
        "--group_reporting",
        "--output-format=json",
        *flags,
    ]
    (job,) = json.loads(subprocess.check_output(command))["jobs"]
    return float(job["read"]["bw_bytes"] + job["write"]["bw_bytes"])


def one_round(parent: Path, block: int, threads: int) -> dict[str, tuple[float, float]]:
    record = trainmark(
        "probe", "storage", parent, "--block-size", block, "--workers", threads, "--duration", 7.5
    )
    whole = ("--filename=large", f"--size={FILE_BYTES}")
    reading = ("--direct=1", f"--bs={block}", f"--numjobs={threads}", "--thread", *TIMED)
    part = FILE_BYTES // threads
    name = f"{block // 1024} KiB, {threads} thread{'s' * (threads > 1)}"
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        written = fio(
            folder,
            *whole,
            "--rw=write",
            "--bs=8M",
            "--fsync=16",
            "--end_fsync=1",
            "--fallocate=none",
        )
        # Untimed, as in the probe.
        fio(folder, *whole, "--rw=read", "--bs=1M", "--direct=1", "--time_based", "--runtime=2")
        in_order = fio(
            folder,
            "--filename=large",
            f"--size={part}",
            f"--offset_increment={part}",
            "--rw=read",
            *reading,
        )
        at_random = fio(folder, *whole, "--rw=randread", *reading)
        results = {
            "Checkpoint with fsync": (metric(record, "checkpoint_bandwidth"), written),
            f"In order, {name}": (metric(record, "bandwidth"), in_order),
            f"At random, {name}": (metric(record, "random_bandwidth"), at_random),
        }
        if threads == 1:
            files = (
                f"--nrfiles={SMALL_FILES}",
                "--filesize=16k",
                "--bs=16k",
                "--openfiles=1",
                "--file_service_type=sequential",
            )
            small = fio(folder, *files, "--rw=read", "--invalidate=1", *TIMED)
            results["Files of 16 KiB, 1 thread"] = (
                16384 * metric(record, "small_file_rate"),
                small,
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", type=Path, default=Path("/var/tmp"))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    pairs = defaultdict(list)
    for block, threads in JOBS * arguments.rounds:
        for name, pair in one_round(arguments.path, block, threads).items():
            pairs[name].append(pair)
    print(describe_machine())
    print("| Job | trainmark, MB/s | fio, MB/s | Ratio |\n|---|---|---|---|")
    missed = False
    for name, all_pairs in sorted(pairs.items()):
        ratios = [ours / theirs for ours, theirs in all_pairs]
        ours, theirs = (statistics.median(side) / 1e6 for side in zip(*all_pairs, strict=True))
        print(f"| {name} | {ours:.0f} | {theirs:.0f} | {spread(ratios)} |")
        missed |= abs(statistics.median(ratios) - 1) > TOLERANCE
    if missed:
        sys.exit("Missed the target")


if __name__ == "__main__":
    main()
