"""Time for convnet to reach 90% on Fashion-MNIST, beside tuned PyTorch with the same recipe."""

import argparse
import statistics
import sys

from harness import alternate, describe_machine, metric, spread, trainmark, tuned_pytorch

COMMAND = ("train", "convnet", "--data", "fashion-mnist", "--target-accuracy", 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each has its own seed")
    pairs = list(
        alternate(
            parser.parse_args().rounds,
            lambda seed: trainmark(*COMMAND, "--seed", seed),
            lambda config: tuned_pytorch("time_to_accuracy", config),
        )
    )
    ours = [(metric(r, "time_to_target"), metric(r, "accuracy")) for r, _ in pairs]
    theirs = [(peer["seconds"], peer["accuracy"]) for _, peer in pairs]
    print(describe_machine())
    for name, results in (("trainmark", ours), ("PyTorch", theirs)):
        seconds, reached = [r[0] for r in results], [100 * r[1] for r in results]
        print(f"{name}: {spread(seconds, 1)} s, {spread(reached, 1)}% right")
    ratios = [peer[0] / own[0] for own, peer in zip(ours, theirs, strict=True)]
    print(f"PyTorch takes {spread(ratios)} times as long")
    if statistics.median(ratios) <= 1:
        sys.exit("Missed the target")


if __name__ == "__main__":
    main()
