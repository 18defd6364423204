"""A step's serial share, and how evenly it splits over more threads than this machine has cores.

The CPU time of each piece of work is replayed as if every thread had a core. That leaves out the
memory's bandwidth and the cost of barriers, so real cores gain less.
"""

import argparse
import heapq
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from harness import HERE, TRAINMARK, describe_machine, json_from

CASES = (
    "train resnet50 --batch=1",
    "train resnet50 --batch=16",
    "train mobilenet_v2 --batch=1",
    "train mobilenet_v2 --batch=16",
    "train gpt2 --batch=1",
    "infer resnet50 --batch=1",
    "infer bert-base --batch=1",
)
STEPS = 4
SERIAL, IN_A_LIBRARY, NO_CHUNK = 0, 1, -1

# A region's number in the step, its function and its phase.
Phase = tuple[int, int, int]
# Seconds by phase, and then by thread for fixed work or by first index for a loop's chunks.
Step = dict[Phase, dict[tuple[bool, int], float]]


def read_step(lines: str) -> Step:
    step: Step = defaultdict(lambda: defaultdict(float))
    region = 0
    for line in lines.splitlines():
        function, phase, thread, first, nanoseconds = map(int, line.split())
        region += function == SERIAL
        is_chunk = first != NO_CHUNK
        step[region, function, phase][is_chunk, first if is_chunk else thread] += nanoseconds / 1e9
    return step


def log_step(words: list[str], shim: Path) -> Step:
    """Each piece at its shortest over the steps, since interruptions only add."""
    log = shim.with_suffix(".log")
    log.unlink(missing_ok=True)
    flags = [f"--steps={STEPS}", "--tune=0", "--device=cpu", "--json", f"--out={shim.parent}"]
    environment = {"LD_PRELOAD": str(shim), "BALANCE_LOG": str(log), "OMP_WAIT_POLICY": "passive"}
    json_from([str(TRAINMARK), *words, *flags], environment)
    by_shape = defaultdict(list)
    for stretch in map(read_step, log.read_text().split("step\n")):
        by_shape[frozenset(stretch)].append(stretch)
    repeated = (alike for alike in by_shape.values() if len(alike) >= STEPS - 1)
    steps = max(repeated, key=lambda alike: len(alike[0]))
    return {
        phase: {piece: min(step[phase][piece] for step in steps) for piece in pieces}
        for phase, pieces in steps[0].items()
    }


def length_of(pieces: dict[tuple[bool, int], float]) -> float:
    """Each chunk goes to the thread that is free first."""
    busy_until = sorted(seconds for (is_chunk, _), seconds in pieces.items() if not is_chunk)
    for (is_chunk, _), seconds in sorted(pieces.items()):
        if is_chunk:
            heapq.heapreplace(busy_until, busy_until[0] + seconds)
    return max(busy_until)


def work_of(step: Step) -> float:
    return sum(sum(pieces.values()) for pieces in step.values())


def name_of(function: int) -> str:
    if function in (SERIAL, IN_A_LIBRARY):
        return "serial" if function == SERIAL else "oneDNN"
    words = ["addr2line", "--functions", "--basenames", "-e", str(TRAINMARK), hex(function)]
    return " ".join(subprocess.check_output(words, text=True).split()[:2])


def print_kernels(step: Step, threads: int) -> None:
    lengths: dict[int, float] = defaultdict(float)
    works: dict[int, float] = defaultdict(float)
    for (_, function, _), pieces in step.items():
        lengths[function] += length_of(pieces)
        works[function] += sum(pieces.values())
    for function, length in Counter(lengths).most_common(8):
        share, busy = length / sum(lengths.values()), works[function] / length / threads
        print(f"    {share:4.0%} of the step, threads {busy:4.0%} busy: {name_of(function)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="commands, each in quotes")
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--kernels", action="store_true", help="also list the longest")
    flags = parser.parse_args()
    print(describe_machine())
    print(f"| Case | Serial share | {flags.threads} threads are busy |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        shim = Path(folder) / "shim.so"
        build = ["cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-fopenmp", "-o", str(shim)]
        subprocess.run([*build, str(HERE / "balance_shim.c")], check=True)
        for case in flags.cases:
            here = log_step(case.split(), shim)
            serial = work_of({phase: here[phase] for phase in here if phase[1] == SERIAL})
            step = log_step([*case.split(), f"--threads={flags.threads}"], shim)
            busy = work_of(step) / sum(map(length_of, step.values())) / flags.threads
            print(f"| `{case}` | {serial / work_of(here):.2%} | {busy:.0%} |", flush=True)
            if flags.kernels:
                print_kernels(step, flags.threads)


if __name__ == "__main__":
    main()
