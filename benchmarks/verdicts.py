"""On real runs, a machine must not differ from itself, while one thread must from two."""

import argparse
import sys
import tempfile
from collections import Counter
from itertools import combinations, product
from pathlib import Path

from harness import describe_machine, run_quietly, trainmark

CASE = ("train", "resnet20", "--batch", 64, "--duration", 1, "--tune", 0)


def measure(folder: Path, threads: int, repeats: int) -> Path:
    run_quietly(*CASE, "--threads", threads, "--repeat", repeats, "--out", folder)
    return folder


def verdicts(pairs: list[tuple[Path, Path]]) -> Counter[str]:
    return Counter(trainmark("compare", a, b)["verdict"] for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=5, help="of results, for each kind")
    sets = range(parser.parse_args().sets)
    print(describe_machine())
    wrong = False
    for repeats in (1, 3):
        with tempfile.TemporaryDirectory() as scratch:
            made = [[measure(Path(scratch, f"{i}-{t}"), t, repeats) for t in (1, 2)] for i in sets]
            one, two = [pair[0] for pair in made], [pair[1] for pair in made]
            same = verdicts([*combinations(one, 2), *combinations(two, 2)])
            different = verdicts(list(product(one, two)))
        print(f"--repeat {repeats}: itself {dict(same)}; two threads over one {dict(different)}")
        wrong |= same["faster"] + same["slower"] > 0.05 * same.total()
        wrong |= different["faster"] < 0.8 * different.total()
    if wrong:
        sys.exit("Missed the target")


if __name__ == "__main__":
    main()
