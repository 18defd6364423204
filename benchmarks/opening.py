"""Time and memory to open 1.3 million files, and a Tiny Images file of the real size."""

import os
import sys
import tempfile
import time
from pathlib import Path

from harness import TRAINMARK, describe_machine, run_quietly

CLASSES, PER_CLASS = 1000, 1300
LIMIT_SECONDS, LIMIT_BYTES = 10, 200e6


def make_folders(scratch: Path) -> Path:
    """Each class is many links to one image, which needs no room."""
    run_quietly(
        "data",
        "generate",
        "celeba",
        "--samples",
        CLASSES,
        "--to",
        scratch / "faces",
        "--out",
        scratch / "out",
    )
    for number, image in enumerate(sorted(scratch.glob("faces/*/*.jpg"))[:CLASSES]):
        folder = scratch / "train" / f"n{number:08}"
        folder.mkdir(parents=True)
        for index in range(PER_CLASS):
            (folder / f"{folder.name}_{index}.JPEG").hardlink_to(image)
    return scratch / "train"


def first_sample(path: Path, scratch: Path) -> tuple[float, float]:
    """Seconds for the whole command, and the most that it or its worker had resident."""
    words = [
        TRAINMARK,
        "data",
        "dump",
        path,
        "--limit=1",
        "--to",
        scratch / "x",
        "--out",
        scratch / "out",
    ]
    start = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(TRAINMARK, [str(word) for word in words], os.environ), 0
    )
    if status != 0:
        sys.exit(f"{path} did not open")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def main() -> None:
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        scratch = Path(name)
        with (scratch / "tiny_images.bin").open("wb") as file:
            file.truncate(79_302_017 * 3072)
        results = {
            path.name: first_sample(path, scratch)
            for path in (make_folders(scratch), scratch / "tiny_images.bin")
        }
    for what, (seconds, memory) in results.items():
        print(f"{what}: {seconds:.2f} s, {memory / 1e6:.0f} MB")
    if any(seconds > LIMIT_SECONDS or memory > LIMIT_BYTES for seconds, memory in results.values()):
        sys.exit("Missed the target")


if __name__ == "__main__":
    main()
