"""Inference beside the faster of two tuned forms of PyTorch, and beside ONNX Runtime. Exits 1 if a
target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import HERE, Json, describe_machine, in_framework, json_from, metric, spread, trainmark

TARGET_RATIO, TARGET_MEMORY = 1.25, 0.6


def onnx_peer(action: str, path: Path, record: Json) -> Json:
    words = [str(HERE / "onnx_peer.py"), action, str(path), json.dumps(record["config"])]
    return json_from([sys.executable, *words], {})


def compare(model: str, batch: int, rounds: int, exported: Path) -> bool:
    words = ("infer", model, "--batch", batch, "--duration", 3)
    ours, to_pytorch, to_onnx, memory = [], [], [], []
    for _ in range(rounds):
        peer = trainmark(*words, *in_framework("pytorch"))
        if not exported.exists():
            onnx_peer("export", exported, peer)
        record = trainmark(*words)
        ours.append(metric(record, "throughput"))
        to_pytorch.append(ours[-1] / metric(peer, "throughput"))
        to_onnx.append(ours[-1] / onnx_peer("time", exported, record)["throughput"])
        memory.append(metric(record, "peak_memory") / metric(peer, "peak_memory"))
    print(
        f"| {model} | {batch} | {statistics.median(ours):.3g} | {spread(to_pytorch)} "
        f"| {spread(to_onnx)} | {max(memory):.0%} |",
        flush=True,
    )
    return bool(
        statistics.median(to_pytorch) >= TARGET_RATIO
        and statistics.median(to_onnx) >= 1
        and max(memory) <= TARGET_MEMORY
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="resnet50,mobilenet_v2,bert-base")
    parser.add_argument("--batches", default="1,16")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine())
    print(
        "| Model | Batch | trainmark | Ratio to PyTorch | To ONNX Runtime | Of PyTorch's memory |"
    )
    print("|---|---|---|---|---|---|")
    missed = []
    for model in arguments.models.split(","):
        for batch in map(int, arguments.batches.split(",")):
            with tempfile.TemporaryDirectory() as folder:
                if not compare(model, batch, arguments.rounds, Path(folder) / "model.onnx"):
                    missed.append(f"{model} at {batch}")
    sys.exit(f"Missed a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
