"""The tiny detector, generator and agent learn within 15 minutes. Exits 1 if one does not.

--data names a folder with bccd/. The generator's samples are left in --grid, to be looked at.
"""

import argparse
import base64
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn.functional import interpolate

import idx_data
import twins
import wgan_twin
from harness import Json, describe_machine, metric, trainmark

LIMIT_SECONDS = 15 * 60
Result = tuple[float, str, bool]


def timed_training(model: str, *flags: object) -> tuple[Json, float]:
    start = time.perf_counter()
    return trainmark("train", model, "--size=tiny", *flags), time.perf_counter() - start


def detection(arguments: argparse.Namespace) -> Result:
    record, seconds = timed_training(
        "faster_rcnn", "--data", arguments.data / "bccd", "--epochs=40"
    )
    reached = metric(record, "mean_average_precision")
    return seconds, f"mAP {reached:.2f}", reached >= 0.5


def play(_: argparse.Namespace) -> Result:
    record, seconds = timed_training("a3c", "--epochs=15")
    score, random = metric(record, "score"), metric(record, "random_score")
    return seconds, f"{score:.1f} points a game, and {random:.2f} at random", score >= 3 * random


@torch.no_grad()
def distinctness(judge: torch.nn.Module, images: torch.Tensor) -> float:
    """The Inception score, with a classifier of clothes: 1 if it cannot tell the images apart, and
    10 if it is sure of each and sees every kind."""
    chances = judge(images).softmax(1)
    return float((chances * (chances / chances.mean(0)).log()).nansum(1).mean().exp())


@torch.no_grad()
def generation(arguments: argparse.Namespace) -> Result:
    model, judge = wgan_twin.Wgan("tiny", 1, 32).eval(), twins.build("convnet").eval()
    with tempfile.TemporaryDirectory() as folder:
        words = ("--data=fashion-mnist", f"--save={folder}/w")
        record, seconds = timed_training("wgan_gp", *words, "--epochs=3")
        model.load_state_dict(load_file(f"{folder}/w"))
        trainmark("train", "convnet", *words, "--epochs=1")
        judge.load_state_dict(load_file(f"{folder}/w"))
    arguments.grid.write_bytes(base64.b64decode(record["generated"]["jpeg"]))
    real = idx_data.fashion_mnist()[1][0][:2000]
    drawn = interpolate(
        model.generator(torch.randn(len(real), wgan_twin.NOISE_SIZE)), 28, mode="area"
    )
    ours = distinctness(judge, real.min() + (drawn + 1) / 2 * (real.max() - real.min()))
    best = distinctness(judge, real)
    return seconds, f"Inception score {ours:.1f}, and {best:.1f} for real images", ours >= best / 2


def main() -> None:
    cases = {"faster_rcnn": detection, "wgan_gp": generation, "a3c": play}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--grid", type=Path, default=Path(tempfile.gettempdir()) / "wgan_gp.jpg")
    parser.add_argument("--models", default=",".join(cases))
    arguments = parser.parse_args()
    print(describe_machine(), "| Model | Result | Seconds |", "|---|---|---|", sep="\n")
    missed = []
    for model in arguments.models.split(","):
        seconds, result, is_met = cases[model](arguments)
        print(f"| {model} | {result} | {seconds:.0f} |", flush=True)
        missed += [] if is_met and seconds <= LIMIT_SECONDS else [model]
    if missed:
        sys.exit(f"Missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
