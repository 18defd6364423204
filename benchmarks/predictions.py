"""Calibrates `predict` on two hosts at one rate of their link, and holds it against real runs at
others. Needs root. Exits 1 if it is over 10% off.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from harness import TRAINMARK, Json, describe_machine, json_from, metric, spread
from namespaces import Hosts, hosts_on_a_switch

CALIBRATION_RATE, OTHER_RATES, TARGET_ERROR = 1e9, (250e6, 500e6, 4e9), 0.1
CASES = (("resnet18", "--batch=8", "--image-size=128"),)


def train(hosts: Hosts, case: tuple[str, ...], rate: float, out: Path) -> Json:
    for host in (1, 2):
        hosts.limit(host, rate)
    words = [
        "train",
        *case,
        "--steps=6",
        "--tune=0",
        f"--hosts={hosts.addresses}",
        "--json",
        f"--out={out}",
    ]
    return json_from([*hosts.on(1), str(TRAINMARK), *words], hosts.environment)


def judge(hosts: Hosts, case: tuple[str, ...], rounds: int) -> bool:
    ratios: dict[float, list[float]] = {rate: [] for rate in OTHER_RATES}
    for index in range(rounds):
        known, scratch = hosts.folder / f"{case[0]}-{index}", hosts.folder / "scratch"
        train(hosts, case, CALIBRATION_RATE, known)
        for rate, found in ratios.items():
            words = [f"--from={known}", "--nodes=2", f"--link={rate:.0f}bit", f"--out={scratch}"]
            words.append(f"--measured-link={CALIBRATION_RATE:.0f}bit")
            predicted = json_from([str(TRAINMARK), "predict", *case, *words, "--json"], {})
            found.append(
                metric(predicted, "throughput")
                / metric(train(hosts, case, rate, scratch), "throughput")
            )
    print(f"| {case[0]} | {' | '.join(map(spread, ratios.values()))} |", flush=True)
    return all(abs(statistics.median(found) - 1) <= TARGET_ERROR for found in ratios.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine())
    rates = " | ".join(f"{rate / 1e9:g} Gbit" for rate in OTHER_RATES)
    print(f"| Predicted over measured | {rates} |")
    print("|---" * (1 + len(OTHER_RATES)) + "|")
    with (
        tempfile.TemporaryDirectory() as folder,
        hosts_on_a_switch(2, CALIBRATION_RATE, Path(folder)) as hosts,
    ):
        missed = [case[0] for case in CASES if not judge(hosts, case, arguments.rounds)]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
