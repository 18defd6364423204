"""How long `trainmark run quick` keeps a newcomer waiting, and how much memory it takes."""

import resource
import subprocess
import sys
import tempfile
import time

from harness import TRAINMARK, describe_machine

FIRST_RESULT_SECONDS, TOTAL_SECONDS, MEMORY_GIB = 5, 90, 2


def main() -> None:
    print(describe_machine())
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [str(TRAINMARK), "run", "quick", "--out", out]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            seen = {line: time.perf_counter() - start for line in run.stdout or []}
        total = time.perf_counter() - start
    first = min(seconds for line, seconds in seen.items() if line.startswith("Ceilings"))
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"First result after {first:.1f} s, done after {total:.0f} s, in {memory:.2f} GiB")
    if (
        run.returncode
        or first > FIRST_RESULT_SECONDS
        or total > TOTAL_SECONDS
        or memory > MEMORY_GIB
    ):
        sys.exit("Missed a target")


if __name__ == "__main__":
    main()
