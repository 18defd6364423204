"""`explain`, and the log of a run towards a target. benchmarks/explanations.py holds its gains
against real ones."""

import json

import pytest
from PIL import Image

from files import idx_files, write_folder
from gpu_doubles import environment
from running import SANITIZED, value

SMALL = ("explain", "convnet", "--image-size=8", "--batch=8", "--tune=0", "--threads=1")


def stages(record):
    return {
        name[8:]: metric["value"]
        for name, metric in record["metrics"].items()
        if name.startswith("exposed_")
    }


def assert_stages_sum_to_the_step(record, names):
    assert list(stages(record)) == names
    assert sum(stages(record).values()) == pytest.approx(value(record, "step_time"))
    assert min(stages(record).values()) >= 0


@pytest.mark.skipif(SANITIZED, reason="the sanitizers slow the arithmetic, and not the decoding")
def test_large_images_are_named_and_the_fix_runs(trainmark, tmp_path):
    picture = Image.effect_noise((900, 900), 60).convert("RGB")
    for number in range(16):
        (tmp_path / "d" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / "d" / str(number % 2) / f"{number}.jpg")
    record = trainmark.record(*SMALL, "--data=d", "--duration=3", "--cache=warm", "--workers=1")
    assert_stages_sum_to_the_step(record, ["compute", "input"])
    assert (record["verdict"], value(record, "gain_input") > 3) == ("input", True)
    assert record["metrics"]["gain_input"]["origin"] == "predicted"
    assert trainmark(*record["fix"][1:], "--duration=0.1").code == 0
    assert any("limited by decoding" in line for line in trainmark.record("report")["findings"])


def test_cold_reads_and_ranks_are_stages_of_their_own(trainmark, tmp_path):
    for number in range(32):
        (tmp_path / "d" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / "d" / str(number % 2) / f"{number}.jpg")
    record = trainmark.record(*SMALL, "--data=d", "--duration=0.5", "--ranks=2")
    assert_stages_sum_to_the_step(record, ["compute", "input", "storage", "straggler", "network"])
    assert value(record, "throughput") == pytest.approx(16 / value(record, "step_time"))


def test_a_gpu_has_a_host_and_a_bus(gpu, tmp_path):
    write_folder(tmp_path / "d", idx_files())
    record = gpu.record(*SMALL, "--data=d", "--duration=0.5", "--device=cuda", env=environment())
    assert_stages_sum_to_the_step(record, ["compute", "host", "bus", "input"])


def test_the_fix_is_never_the_same_command(trainmark):
    record = trainmark.record(*SMALL, "--duration=0.5", "--device=cpu")
    assert "faster kernels" not in record["advice"]


def test_synthetic_data_is_only_arithmetic(trainmark):
    record = trainmark.record(*SMALL, "--duration=0.5", "--device=reference")
    assert_stages_sum_to_the_step(record, ["compute"])
    assert (record["verdict"], "--device=cpu" in record["fix"]) == ("compute", True)
    assert "Give --data" in record["warnings"][-1]
    trainmark.refuses("explain", saying="needs a model")
    trainmark.refuses(*SMALL, "--framework=pytorch", saying="trainmark watch")


@pytest.mark.parametrize(("target", "status"), [(0.001, "success"), (1, "aborted")])
def test_mllog(trainmark, tmp_path, target, status):
    write_folder(tmp_path / "d", idx_files())
    words = ("train", *SMALL[1:], "--data=d", "--lr=0", "--mllog=m.log")
    trainmark.refuses(*words, saying="--mllog")
    trainmark.refuses(*words, "--target-accuracy=0.001", "--save=./m.log", saying="the checkpoint")
    code = int(status == "aborted")
    record = trainmark.record(*words, f"--target-accuracy={target}", "--epochs=1", code=code)
    heading, *lines = (tmp_path / "m.log").read_text().splitlines()
    events = [json.loads(line.removeprefix(":::MLLOG ")) for line in lines]
    assert "not an MLPerf result" in heading
    assert all(
        list(event) == ["namespace", "time_ms", "event_type", "key", "value", "metadata"]
        for event in events
    )
    assert (events[-1]["key"], events[-1]["metadata"]["status"]) == ("run_stop", status)
    back = trainmark.record("import", "m.log", code=code)
    if not code:
        assert value(back, "time_to_target") == pytest.approx(
            value(record, "time_to_target"), abs=2e-3
        )
