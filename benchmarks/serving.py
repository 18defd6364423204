"""What `serve` and the load generator cost, and how overload ends. Exits 1 on a missed target."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import TRAINMARK, Json, describe_machine, metric, spread, trainmark

LEAST_SHARE, MOST_ADDED, GENERATOR_RATE, OVERLOAD = 0.9, 1e-3, 10000, 5
BATCH = 8


@contextmanager
def server(*words: object) -> Iterator[tuple[str, int]]:
    """Gives the flag that reaches it, and its process."""
    with tempfile.TemporaryDirectory() as out:
        command = [str(word) for word in (TRAINMARK, "serve", *words, "--port=0", f"--out={out}")]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            assert process.stdout
            try:
                (url,) = re.findall(r"http://\S+", process.stdout.readline())
                yield f"--url={url}", process.pid
            finally:
                process.terminate()
                process.stdout.read()


def share_of_throughput(rounds: int) -> bool:
    with server("resnet50", f"--max-batch={BATCH}") as (url, _):
        pairs = [
            (
                trainmark("infer", "resnet50", url, f"--concurrency={2 * BATCH}", "--duration=8"),
                trainmark("infer", "resnet50", f"--batch={BATCH}", "--duration=8"),
            )
            for _ in range(rounds)
        ]
    shares = [metric(served, "throughput") / metric(own, "throughput") for served, own in pairs]
    print(f"resnet50 through serve: {spread(shares)} of the throughput in process", flush=True)
    return statistics.median(shares) >= LEAST_SHARE


def added_latency(rounds: int) -> bool:
    with server("convnet", "--threads=1") as (url, _):
        added = [
            metric(trainmark("infer", "convnet", url, "--duration=2"), "latency_p50")
            - metric(
                trainmark("infer", "convnet", "--threads=1", "--batch=1", "--duration=2"),
                "latency_p50",
            )
            for _ in range(rounds)
        ]
    print(f"convnet through serve: {spread([1e3 * s for s in added], 3)} ms more at the median")
    return statistics.median(added) < MOST_ADDED


def generator_holds(rounds: int) -> bool:
    with server(
        "convnet", "--image-size=8", "--threads=1", "--max-batch=64", "--max-queue=4096"
    ) as (url, _):
        load = (f"--rate={GENERATOR_RATE}", "--arrivals=constant", "--duration=3")
        records = [trainmark("infer", "convnet", url, *load) for _ in range(rounds)]
    rates = [metric(record, "throughput") for record in records]
    lags = [1e3 * metric(record, "generator_lag") for record in records]
    print(f"The generator: {spread(rates, 0)} requests/s, 99% sent within {spread(lags)} ms")
    return statistics.median(rates) >= 0.99 * GENERATOR_RATE


def peak_mebibytes(process: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kibibytes) / 1024


def survives_overload(rounds: int) -> bool:
    with server("resnet18", "--threads=1", "--max-queue=32") as (url, process):

        def load(*words: str) -> Json:
            return trainmark("infer", "resnet18", url, *words)

        capacity = metric(load(f"--concurrency={2 * BATCH}", "--duration=5"), "throughput")
        calm = (f"--rate={capacity / 4}", "--arrivals=constant", "--duration=4")
        before, floods, peaks = load(*calm), [], []
        for _ in range(rounds):
            floods.append(load(f"--rate={OVERLOAD * capacity}", "--duration=8"))
            peaks.append(peak_mebibytes(process))
        after = load(*calm)
    refused = [metric(flood, "failed_requests") / metric(flood, "requests") for flood in floods]
    kept = [metric(flood, "throughput") / capacity for flood in floods]
    calm_times = [1e3 * metric(record, "latency_p50") for record in (before, after)]
    print(
        f"At {OVERLOAD} times its capacity: {spread(refused)} are refused, and it keeps "
        f"{spread(kept)} of it. Its peak goes from {peaks[0]:.0f} to {peaks[-1]:.0f} MiB. "
        f"A calm median is {calm_times[0]:.1f} ms before and {calm_times[1]:.1f} ms after"
    )
    return (
        all("answered 503" in str(flood["warnings"]) for flood in floods)
        and peaks[-1] < 1.05 * peaks[0]
        and metric(after, "failed_requests") == 0
        and calm_times[1] < 2 * calm_times[0]
    )


def cores_keep_apart(rounds: int) -> bool:
    slowdowns: dict[str, list[float]] = {"cores": [], "timeslice": []}
    for _ in range(rounds):
        for mode, found in slowdowns.items():
            words = ("--task=train", "--image-size=64", "--batch=8", "--duration=3")
            found.append(
                metric(trainmark("share", "resnet18", f"--mode={mode}", *words), "slowdown")
            )
    apart, shared = slowdowns.values()
    print(f"Two trainings: slowed {spread(apart)} on their own cores, {spread(shared)} on shared")
    return max(apart) < min(shared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(describe_machine())
    targets = (
        share_of_throughput,
        added_latency,
        generator_holds,
        survives_overload,
        cores_keep_apart,
    )
    missed = [target.__name__ for target in targets if not target(rounds)]
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
