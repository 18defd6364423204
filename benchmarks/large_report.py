"""The time of a report on a fleet's records, each a real profiled ResNet-50's in size."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

from harness import describe_machine, run_quietly, trainmark

LIMIT_SECONDS = 5
COUNTS = (2500, 5000, 10000)


def main() -> None:
    print(describe_machine())
    record = trainmark(
        "train", "resnet50", "--batch=2", "--image-size=64", "--steps=20", "--profile"
    )
    throughput, generator = record["metrics"]["throughput"], random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for first, count in zip((0, *COUNTS), COUNTS, strict=False):
            for index in range(first, count):
                speed = generator.gauss(100, 3)
                throughput |= {"value": speed, "low": speed - 1, "high": speed + 1}
                record["run"]["id"] = f"{index:016x}"
                record["system"]["host"] = f"node{index // 4:04}"
                record["config"]["batch"] = 8 << index % 4
                Path(folder, f"{index:05}.json").write_text(json.dumps(record))
            start = time.perf_counter()
            run_quietly("report", folder)
            seconds = time.perf_counter() - start
            size = Path(folder, "report.html").stat().st_size / 1024
            print(f"{count} records: {seconds:.1f} s, a page of {size:.0f} KiB", flush=True)
    if seconds > LIMIT_SECONDS:
        sys.exit("Missed the target")


if __name__ == "__main__":
    main()
