"""Holds the reported throughput against a clock outside the program.

A long and a short run differ only in their number of steps, so the difference of their wall times
is the time of those steps, and start-up and checks cancel.
"""

import argparse
import statistics
import sys
import time

from harness import describe_machine, metric, spread, trainmark

TOLERANCE = 0.03
EXTRA_STEPS = {"convnet": 1500, "squeezenet1_1": 60}


def timed_run(model: str, steps: int) -> tuple[float, float, int]:
    start = time.perf_counter()
    record = trainmark("train", model, "--steps", steps, "--tune", 0)
    return time.perf_counter() - start, metric(record, "throughput"), record["config"]["batch"]


def reported_over_stopwatch(model: str, extra_steps: int) -> float:
    short, _, _ = timed_run(model, 2)
    long, reported, batch = timed_run(model, 2 + extra_steps)
    return reported / (batch * extra_steps / (long - short))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(describe_machine())
    for model, extra_steps in EXTRA_STEPS.items():
        ratios = [reported_over_stopwatch(model, extra_steps) for _ in range(rounds)]
        print(f"{model}: reported / stopwatch = {spread(ratios, 3)}", flush=True)
        if abs(statistics.median(ratios) - 1) > TOLERANCE:
            sys.exit("The two disagree")


if __name__ == "__main__":
    main()
