"""The release archive's speed beside that of the checkout's build, in alternating rounds."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, Json, describe_machine, metric, spread, trainmark

CASES = {
    "resnet50": ("train", "resnet50", "--batch=8"),
    "squeezenet1_1": ("train", "squeezenet1_1", "--batch=16"),
    "convnet from files": ("train", "convnet", "--data=fashion-mnist"),
    "gpt2": ("train", "gpt2", "--batch=4", "--seq=128"),
    "resnet50 inference": ("infer", "resnet50", "--batch=1"),
}


def unpack(folder: Path) -> Path:
    archives = (HERE.parent / "dist").glob("trainmark-*.tar.gz")
    newest = max(archives, key=lambda path: path.stat().st_mtime)
    subprocess.run(["tar", "-xf", newest, "-C", folder, "--strip-components=1"], check=True)
    return folder / "bin" / "trainmark"


def one_round(words: tuple[str, ...], packed: Path, packed_first: bool) -> tuple[Json, Json]:
    if packed_first:
        return trainmark(*words, program=packed), trainmark(*words)
    built = trainmark(*words)
    return trainmark(*words, program=packed), built


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--duration", type=float, default=5, help="seconds for each run")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        packed = unpack(Path(folder))
        onednn = trainmark("system", program=packed)["system"]["libraries"]["onednn"]
        print(f"{describe_machine()}; the archive has oneDNN {onednn}\n")
        print("| Case | Archive | Checkout | Ratio |\n|---|---|---|---|")
        for name, case in CASES.items():
            words = (*case, "--device=cpu", f"--duration={flags.duration}")
            rounds = [one_round(words, packed, i % 2 == 0) for i in range(flags.rounds)]
            ours, theirs = ([metric(pair[i], "throughput") for pair in rounds] for i in (0, 1))
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            print(f"| {name} | {spread(ours)} | {spread(theirs)} | {spread(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
