"""Exports a twin, or times the export in ONNX Runtime with all of its optimisations.

Usage: onnx_peer.py export|time FILE CONFIG, where CONFIG is that of a record of `infer`.
"""

import json
import sys
import time
from typing import Any

import numpy

WARM_UP_RUNS = 2


def inputs_of(config: dict[str, Any]) -> dict[str, Any]:
    draw, batch = numpy.random.default_rng(0), config["batch"]
    if "seq" not in config:
        shape = (batch, config["channels"], config["image_size"], config["image_size"])
        return {"input": draw.standard_normal(shape, numpy.float32)}
    tokens = draw.integers(config["vocabulary"], size=(batch, config["seq"]))
    return {"input": tokens, "attention_mask": numpy.ones_like(tokens)}


def export(path: str, config: dict[str, Any]) -> None:
    # Only here, so that the timed process has none of PyTorch's threads.
    import torch

    import sequence_twins
    import twins

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = sequence_twins.build(config["model"])

        def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return sequence_twins.logits_of(self.model, {"input": tokens, "attention_mask": mask})

    model = Logits() if "seq" in config else twins.build(config["model"])
    inputs = inputs_of(config)
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(model.eval(), arguments, path, input_names=list(inputs), dynamo=False)


def throughput(path: str, config: dict[str, Any]) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config["threads"]
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = inputs_of(config)
    for _ in range(WARM_UP_RUNS):
        session.run(None, inputs)
    runs, start = 0, time.perf_counter()
    while time.perf_counter() - start < config["duration"]:
        session.run(None, inputs)
        runs += 1
    return float(runs * config["batch"] / (time.perf_counter() - start))


def main() -> None:
    action, path, config = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    if action == "export":
        export(path, config)
    print(json.dumps({"throughput": throughput(path, config)} if action == "time" else {}))


if __name__ == "__main__":
    main()
