import struct

import pytest

from datasets import class_files, dump, write
from files import batch, read_safetensors, safetensors
from running import value

INFER = ("infer", "resnet20", "--tune=0")


def logits(path):
    _, (rows, columns), content = read_safetensors(path)["output"]
    values = struct.unpack(f"<{rows * columns}f", content)
    return [values[row * columns : (row + 1) * columns] for row in range(rows)]


def test_latency_and_throughput(trainmark):
    record = trainmark.record("infer", "convnet", "--batch=2", "--image-size=8", "--steps=502")
    steps = sorted(record["series"]["step_seconds"])
    assert [value(record, f"latency_p{p}") for p in (50, 95, 99)] == pytest.approx(
        [steps[249], steps[474], steps[494]]
    )
    assert value(record, "throughput") == pytest.approx(2 * 500 / sum(steps))
    assert record["metrics"]["accuracy"]["reason"] == "the data is synthetic"
    short = trainmark.record("infer", "convnet", "--batch=2", "--steps=9")
    assert "needs 500" in short["metrics"]["latency_p99"]["reason"]


def test_accuracy_counts_each_readable_sample_once_at_any_batch(trainmark, tmp_path):
    write(tmp_path / "d", class_files(7) | {"bee/bad.jpg": b""})
    trainmark.record(
        "train",
        "resnet20",
        "--data=d",
        "--classes=8",
        "--batch=4",
        "--steps=4",
        "--save=w",
        "--tune=0",
    )
    labels = dump(trainmark, "d")[1]
    reference = None
    for flags in (
        ("--batch=1", "--device=reference"),
        ("--batch=5",),
        ("--batch=64", "--transfer=uint8"),
    ):
        record = trainmark.record(
            *INFER, "--weights=w", "--data=d", "--outputs=o", "--steps=1", *flags
        )
        rows = logits(tmp_path / "o")
        ranks = [
            sorted(row, reverse=True).index(row[label])
            for row, label in zip(rows, labels, strict=True)
        ]
        assert (value(record, "samples"), value(record, "unreadable")) == (21, 1)
        assert value(record, "accuracy") == pytest.approx(ranks.count(0) / 21)
        assert value(record, "accuracy_top5") == pytest.approx(sum(rank < 5 for rank in ranks) / 21)
        assert not any("batch_norm" in kernel["op"] for kernel in record["kernels"])
        assert any("--labels" in warning for warning in record["warnings"])
        reference = reference or sum(rows, ())
        assert sum(rows, ()) == pytest.approx(reference, rel=1e-3, abs=1e-4)


def test_outputs_that_are_not_finite_fail_and_save_nothing(trainmark, tmp_path):
    tensors = batch([0, 1])
    tensors["input"] = (*tensors["input"][:2], struct.pack("<f", float("nan")) * 128)
    write(tmp_path, {"d": safetensors(tensors)})
    record = trainmark.record(*INFER, "--data=d", "--batch=2", "--outputs=o", code=1)
    assert "not finite" in record["message"] and value(record, "throughput") is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d", "trainmark-results"]


def test_outputs_overwrite_neither_inputs_nor_each_other(trainmark):
    trainmark.record("train", "resnet20", "--batch=2", "--steps=1", "--save=w", "--tune=0")
    trainmark.refuses(*INFER, "--weights=w", "--outputs=w", saying="would overwrite the weights")
    trainmark.refuses(*INFER, "--batch=1,2", "--outputs=o", saying="--outputs o: several runs")
