"""Generates the records that `accept` leaves on a fleet, and times `check` on 1,000 nodes of eight
GPUs with every link between them. Exits 1 if that takes over 5 s.
"""

import copy
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import HERE, Json, describe_machine, run_quietly, spread

TARGET_SECONDS = 5
TEMPLATE = json.loads((HERE.parent / "tests" / "fixtures" / "record-v1.json").read_text())
MEDIANS = {"compute": ("flop_rate", "FLOP/s", 600e12), "memory": ("bandwidth", "B/s", 3e12)}


def name(number: int) -> str:
    return f"n{number:04}"


def probe(host: str, part: str, gpu: int | None = None) -> Json:
    record = {
        key: copy.deepcopy(TEMPLATE[key]) for key in ("schema", "status", "origin", "run", "system")
    }
    record |= {
        "command": "probe",
        "config": {"probe": part},
        "metrics": {},
        "series": {},
        "warnings": [],
    }
    record["run"] |= {"id": f"{host}{part}{gpu}", "case_command": ["trainmark", "probe", part]}
    record["system"] |= {"host": host, "nvidia_driver": "550.54"}
    if gpu is not None:
        record["config"] |= {"gpu": "NVIDIA H100 80GB HBM3", "gpu_number": gpu}
    return record


def fleet(
    nodes: int,
    gpus: int = 2,
    speed: Callable[[str, str, int], float] = lambda *_: 1,
    noise: float = 0.01,
    width: float = 0.01,
) -> list[Json]:
    draw, records = random.Random(1), []
    for host in map(name, range(nodes)):
        for part, (metric, unit, median) in MEDIANS.items():
            for gpu in range(gpus):
                record, rate = (
                    probe(host, part, gpu),
                    median * speed(host, part, gpu) * draw.gauss(1, noise),
                )
                record["system"]["memory"] -= 4096 * draw.randrange(1000)
                record["metrics"][metric] = {
                    "value": rate,
                    "unit": unit,
                    "low": rate * (1 - width),
                    "high": rate * (1 + width),
                }
                records.append(record)
    return records


def links(nodes: int, speed: Callable[[int, int], float] = lambda *_: 1) -> Json:
    draw, record = random.Random(2), probe(name(0), "network")
    record["config"] |= {"nodes": nodes, "ranks": nodes, "pairs": True}
    record["ranks"] = [{"rank": rank, "host": name(rank)} for rank in range(nodes)]
    record["pairs"] = [
        {
            "from": a,
            "to": b,
            "latency": 2e-6,
            "bandwidth": round(24e9 * speed(a, b) * draw.gauss(1, 0.01)),
        }
        for a in range(nodes)
        for b in range(nodes)
        if a != b
    ]
    return record


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for record in [*fleet(1000, gpus=8), links(1000)]:
            (Path(folder) / f"{record['run']['id']}.json").write_text(json.dumps(record))
        seconds = []
        for _ in range(3):
            start = time.monotonic()
            run_quietly("check", folder)
            seconds.append(time.monotonic() - start)
    print(f"{describe_machine()}\ncheck takes {spread(seconds)} s")
    sys.exit(sorted(seconds)[1] > TARGET_SECONDS)


if __name__ == "__main__":
    main()
