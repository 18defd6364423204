"""The probes beside likwid-bench. Exits 1 if a median ratio is more than 10% from 1."""

import argparse
import os
import re
import statistics
import subprocess
import sys

from harness import describe_machine, metric, spread, trainmark

TOLERANCE = 0.1

# trainmark asks for huge pages, and without them likwid would also time its misses in the TLB.
HUGE_PAGES = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def likwid(kernel: str, kilobytes: int, threads: int, figure: str) -> float:
    command = ["likwid-bench", "-t", kernel, "-W", f"N:{kilobytes}kB:{threads}"]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, env=HUGE_PAGES)
    return 1e6 * float(re.findall(rf"{figure}/s:\s*([\d.]+)", output)[0])


def one_round() -> dict[str, tuple[float, float]]:
    compute = trainmark("probe", "compute", "--duration", 2)
    threads = compute["config"]["threads"]
    isa = "avx512" if compute["config"]["isa"] == "avx512" else "avx"
    peak = likwid(f"peakflops_sp_{isa}_fma", 16 * threads, threads, "MFlops")
    memory = trainmark("probe", "memory", "--duration", 3)
    kilobytes = int(memory["series"]["working_set"][-1] / 1000)
    read = likwid(f"sum_sp_{isa}", kilobytes, threads, "MByte")
    copy = likwid(f"copy_{isa}", kilobytes, threads, "MByte")
    return {
        "Multiply-adds, GFLOP/s": (metric(compute, "flop_rate"), peak),
        "Read, GB/s": (metric(memory, "bandwidth"), read),
        "Copy, GB/s": (metric(memory, "copy_bandwidth"), copy),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = [one_round() for _ in range(parser.parse_args().rounds)]
    print(describe_machine())
    print("| Ceiling | trainmark | likwid-bench | Ratio |\n|---|---|---|---|")
    missed = False
    for name in rounds[0]:
        pairs = [results[name] for results in rounds]
        ratios = [ours / theirs for ours, theirs in pairs]
        ours, theirs = (statistics.median(side) / 1e9 for side in zip(*pairs, strict=True))
        print(f"| {name} | {ours:.3g} | {theirs:.3g} | {spread(ratios)} |")
        missed |= abs(statistics.median(ratios) - 1) > TOLERANCE
    if missed:
        sys.exit("Missed the target")


if __name__ == "__main__":
    main()
