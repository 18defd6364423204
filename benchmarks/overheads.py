"""What the adapter and `watch` cost PyTorch, beside a bare script. Exits 1 on a missed target."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import (
    HERE,
    TRAINMARK,
    TUNED_ALLOCATOR,
    describe_machine,
    in_framework,
    metric,
    spread,
    trainmark,
)

ADAPTER_TOLERANCE, WATCH_COST = 0.03, 0.02
# Many small layers in a short step, where a fixed cost would show most.
MODEL, BATCH, SIDE = "mobilenet_v2", 8, 64
WARMUP_STEPS, ROUND_STEPS, TURN_STEPS, TURNS = 5, 40, 2, 30


@contextmanager
def bare_script(threads: int, *before: str) -> Iterator[tuple[Callable[[int], float], int]]:
    """Gives the function that times so many steps, and the process."""
    words = [sys.executable, HERE / "bare_pytorch.py", MODEL, BATCH, SIDE, threads]
    with subprocess.Popen(
        [*before, *map(str, words)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | TUNED_ALLOCATOR,
    ) as process:

        def seconds_for(steps: int) -> float:
            assert process.stdin and process.stdout
            print(steps, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        seconds_for(WARMUP_STEPS)
        yield seconds_for, process.pid


def adapter_ratio(threads: int) -> float:
    sizes = (f"--batch={BATCH}", f"--image-size={SIDE}", f"--threads={threads}")
    recipe = ("--optimizer=sgd", "--momentum=0.9")
    length = (f"--warmup={WARMUP_STEPS}", f"--steps={WARMUP_STEPS + ROUND_STEPS}")
    # The script has loaded by then, so that the two are timed within seconds of each other.
    with bare_script(threads) as (seconds_for, _):
        record = trainmark("train", MODEL, *sizes, *recipe, *length, *in_framework("pytorch"))
        return metric(record, "throughput") / (BATCH * ROUND_STEPS / seconds_for(ROUND_STEPS))


def own_cpu_seconds(escort: int) -> float:
    """Of trainmark's processes, whose looks may fall into either script's turn."""
    children = Path(f"/proc/{escort}/task/{escort}/children").read_text().split()
    ours = [pid for pid in (escort, *children) if Path(f"/proc/{pid}/exe").samefile(TRAINMARK)]
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in ours) / 1e9


def watch_cost(threads: int) -> float:
    """Both scripts stay alive and take short turns. All of trainmark's own time counts as lost."""
    with tempfile.TemporaryDirectory() as out:
        watch = (str(TRAINMARK), "watch", f"--out={out}", "--")
        with bare_script(threads) as (alone, _), bare_script(threads, *watch) as (watched, escort):
            start, spent, ratios = time.perf_counter(), own_cpu_seconds(escort), []
            for _ in range(TURNS):
                first, *middle, last = (
                    side(TURN_STEPS) for side in (alone, watched, watched, alone)
                )
                ratios.append(sum(middle) / (first + last))
            looking = (own_cpu_seconds(escort) - spent) / (time.perf_counter() - start)
        (record,) = Path(out).glob("*.json")
        assert metric(json.loads(record.read_text()), "steps") > TURNS, "the hooks were at work"
    return statistics.median(ratios) - 1 + looking


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, threads = parser.parse_args().rounds, trainmark("system")["system"]["default_threads"]
    print(describe_machine())
    ratios = [adapter_ratio(threads) for _ in range(rounds)]
    print(f"Through the adapter: {spread(ratios, 3)} of the bare script's throughput", flush=True)
    costs = [watch_cost(threads) for _ in range(rounds)]
    print(f"Under watch: steps take {spread([100 * cost for cost in costs], 1)}% longer")
    if (
        abs(statistics.median(ratios) - 1) > ADAPTER_TOLERANCE
        or statistics.median(costs) > WATCH_COST
    ):
        sys.exit("Missed a target")


if __name__ == "__main__":
    main()
