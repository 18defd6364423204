"""Two ranks beside DistributedDataParallel and Horovod, on one host and over a limited link. Then
the all-reduce's share of that link, and what overlap hides. Needs root. Exits 1 on a missed target.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import (
    TRAINMARK,
    Json,
    describe_machine,
    in_framework,
    json_from,
    metric,
    spread,
)
from namespaces import Hosts, hosts_on_a_switch

LINK_RATE = 1e9
TARGET_WITHIN_HOST, TARGET_OVER_LINK, TARGET_LINK_SHARE, TARGET_HIDDEN = 1.1, 1.0, 0.8, 0.7
TRAINING = ("train", "resnet50", "--batch=8", "--steps=5")


@dataclass
class Setting:
    """Both sides start on the first host, so that nothing can leave the namespaces."""

    hosts: Hosts
    uses_link: bool

    def ours(self, *words: str) -> Json:
        where = f"--hosts={self.hosts.addresses}" if self.uses_link else "--ranks=2"
        command = [str(TRAINMARK), *words, where, "--json", f"--out={self.hosts.folder}/records"]
        # Or else Horovod's MPICH would see that the hosts share a kernel, and pass the link by.
        over_tcp = {"UCX_TLS": "self,tcp", "FI_PROVIDER": "tcp"} if self.uses_link else {}
        return json_from([*self.hosts.on(1), *command], self.hosts.environment | over_tcp)


def compare_with_peers(setting: Setting, rounds: int) -> bool:
    rates: dict[str, list[float]] = {"ours": [], "pytorch": [], "horovod": []}
    for _ in range(rounds):
        record = setting.ours(*TRAINING)
        rates["ours"].append(metric(record, "throughput"))
        for name in ("pytorch", "horovod"):
            rates[name].append(metric(setting.ours(*TRAINING, *in_framework(name)), "throughput"))
    ratios = [
        [a / b for a, b in zip(rates["ours"], rates[name], strict=True)]
        for name in ("pytorch", "horovod")
    ]
    medians = " | ".join(f"{statistics.median(side):.3g}" for side in rates.values())
    print(f"| {record['transport']} | {medians} | {' | '.join(map(spread, ratios))} |", flush=True)
    target = TARGET_OVER_LINK if setting.uses_link else TARGET_WITHIN_HOST
    return all(statistics.median(side) >= target for side in ratios)


def link_share(setting: Setting, rounds: int) -> bool:
    records = [setting.ours("probe", "network", "--duration=4") for _ in range(rounds)]
    one_way, all_reduce = (
        [8 * metric(record, name) / LINK_RATE for record in records]
        for name in ("bandwidth", "busbw")
    )
    print(f"Share of the link: one way {spread(one_way)}, all-reduce {spread(all_reduce)}")
    return bool(statistics.median(all_reduce) >= TARGET_LINK_SHARE)


def overlap(setting: Setting, rounds: int) -> bool:
    """Sets the link so that the all-reduce takes half as long as the backward pass."""
    first = setting.ours(*TRAINING, "--profile")
    rate = 8 * metric(first, "bytes_sent") / (first["profile"]["passes"]["backward"] / 2)
    for host in (1, 2):
        setting.hosts.limit(host, rate)
    by_waiting, by_step = [], []
    for _ in range(rounds):
        apart, together = (setting.ours(*TRAINING, f"--overlap={word}") for word in ("no", "yes"))
        whole = metric(apart, "communication_exposed")
        steps = [
            statistics.median(record["series"]["step_seconds"]) for record in (apart, together)
        ]
        by_waiting.append(1 - metric(together, "communication_exposed") / whole)
        by_step.append((steps[0] - steps[1]) / whole)
    print(f"Hidden at {rate / 1e9:.2f} Gbit/s: {spread(by_waiting)} of the wait")
    print(f"and {spread(by_step)} by the time of a step")
    return bool(min(statistics.median(by_waiting), statistics.median(by_step)) >= TARGET_HIDDEN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", default="host,link,share,overlap")
    arguments = parser.parse_args()
    print(describe_machine())
    print("| Over | trainmark | DDP | Horovod | Ratio to DDP | Ratio to Horovod |")
    print("|---|---|---|---|---|---|")
    parts = {
        "host": compare_with_peers,
        "link": compare_with_peers,
        "share": link_share,
        "overlap": overlap,
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        hosts_on_a_switch(2, LINK_RATE, Path(folder)) as hosts,
    ):
        missed = [
            name
            for name, part in parts.items()
            if name in arguments.parts.split(",")
            and not part(Setting(hosts, name != "host"), arguments.rounds)
        ]
    if missed:
        sys.exit(f"Missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
