import math
import statistics

import pytest

from files import batch, idx_files, read_safetensors, safetensors, tensor, write_folder
from running import ROOT, parse_record, value

SMALL = ("train", "convnet", "--batch", 4, "--image-size", 8)
EXACT = ("--tune", 0)


def losses(trainmark, *words):
    return trainmark.record(*words, *EXACT)["series"]["loss"]


def test_the_record_is_consistent_and_saved(trainmark):
    record = trainmark.record(*SMALL, "--steps", 7, "--out", "a/b", "--label", "rack 1")
    seconds, throughput = record["series"]["step_seconds"], record["metrics"]["throughput"]
    assert (len(record["series"]["loss"]), len(seconds)) == (7, 5)
    assert throughput["value"] == pytest.approx(4 / statistics.mean(seconds))
    assert throughput["low"] < throughput["value"] < throughput["high"]
    assert value(record, "flop_rate") == pytest.approx(
        value(record, "training_flops") * throughput["value"]
    )
    roles = ("weights", "gradients", "optimizer", "activations", "workspace")
    assert sum(value(record, f"memory_{r}") for r in roles) == value(record, "planned_memory")
    assert value(record, "planned_memory") < value(record, "peak_memory")
    assert value(record, "kernels_checked") == len(record["kernels"])
    assert trainmark.saved("a/b") == [record]
    assert len(list((trainmark.folder / "a/b").iterdir())) == 1


def test_one_timed_step_gives_no_interval(trainmark):
    record = trainmark.record(*SMALL, "--steps", 1)
    assert "low" not in record["metrics"]["throughput"]
    assert any("no interval" in warning for warning in record["warnings"])


def test_text_output_is_a_table(trainmark):
    outcome = trainmark(*SMALL, "--duration", 0.2, "--threads", "1,2")
    assert outcome.code == 0
    for part in ("samples/s", "convnet threads=1", "convnet threads=2", "matched the reference"):
        assert part in outcome.stdout


def test_sweeps_and_repeats_interleave(trainmark):
    records = trainmark.records(
        "train", "convnet,resnet20", "--batch=2,3", "--image-size=8", "--steps=1", "--repeat=2"
    )
    cases = [(r["config"]["model"], r["config"]["batch"]) for r in records]
    assert cases == [("convnet", 2), ("convnet", 3), ("resnet20", 2), ("resnet20", 3)] * 2
    assert len({record["run"]["id"] for record in trainmark.saved()}) == 8


def test_a_seed_fixes_the_run(trainmark):
    words = ("train", "squeezenet1_1", "--batch", 2, "--image-size", 20, "--steps", 3)
    first = losses(trainmark, *words, "--seed", 5)
    assert losses(trainmark, *words, "--seed", 5) == first
    assert losses(trainmark, *words, "--seed", 6) != first
    assert losses(trainmark, *words, "--seed", 5, "--dropout", 0) != first


def test_instruction_sets_and_thread_counts_agree(trainmark):
    words = (*SMALL, "--steps", 3, "--lr", 0.01)
    expected = losses(trainmark, *words, "--device", "reference")
    records = trainmark.records(*words, "--isa", "baseline,avx2,avx512", "--threads", "1,3")
    assert records[0]["config"]["isa"] == "baseline"
    for record in records:
        assert record["status"] in ("ok", "unsupported")
        if record["status"] == "ok":
            assert record["series"]["loss"] == pytest.approx(expected, rel=1e-4)


def test_naming_an_optimizer_replaces_the_recipe(trainmark):
    records = trainmark.records(*SMALL, "--steps", 1, "--optimizer", "sgd,adam,adamw,rmsprop")
    keys = ("lr", "momentum", "weight_decay", "nesterov", "schedule")
    assert [tuple(record["config"][key] for key in keys) for record in records] == [
        (0.001, 0, 0, False, "constant"),
        (0.001, 0, 0, False, "constant"),
        (0.001, 0, 0.01, False, "constant"),
        (0.01, 0, 0, False, "constant"),
    ]


def test_saved_weights_carry_a_run_on(trainmark):
    words = (*SMALL, "--optimizer", "sgd", "--lr", 0.05, "--classes", 3)
    whole = losses(trainmark, *words, "--steps", 4, "--save", "whole")
    first = losses(trainmark, *words, "--steps", 2, "--save", "half")
    rest = losses(trainmark, *words[:-2], "--steps", 2, "--weights", "half", "--save", "half")
    assert first + rest == whole
    assert (trainmark.folder / "half").read_bytes() == (trainmark.folder / "whole").read_bytes()
    assert read_safetensors(trainmark.folder / "half")["bn1.num_batches_tracked"][2][0] == 4


def test_tensor_data_is_fed_in_order_and_wraps_around(trainmark):
    def on(labels, steps):
        (trainmark.folder / "a,b").write_bytes(safetensors(batch(labels)))
        return losses(trainmark, *SMALL[:2], "--data=a,b", "--batch=2", "--lr=0", "--steps", steps)

    assert on([0, 1, 2], 4) == on([0, 1], 1) + on([2, 0], 1) + on([1, 2], 1) + on([0, 1], 1)


@pytest.fixture
def bands(trainmark):
    write_folder(trainmark.folder / "bands", idx_files())
    return ("train", "convnet", "--data", "bands", "--batch", 7)


def test_epochs_test_after_each_pass(trainmark, bands):
    record = trainmark.record(*bands, "--epochs", 3)
    assert record["config"]["classes"] == 3
    assert record["series"]["accuracy_step"] == [13, 26, 39]
    assert value(record, "accuracy") == 1


def test_a_target_stops_the_run(trainmark, bands):
    record = trainmark.record(*bands, "--epochs", 50, "--target-accuracy", 0.99)
    assert len(record["series"]["loss"]) < 13 * 50
    assert value(record, "time_to_target") > math.fsum(record["series"]["step_seconds"])


@pytest.mark.parametrize("limit", ["--epochs=1", "--duration=0.2"])
def test_a_missed_target_fails(trainmark, bands, limit):
    record = trainmark.record(*bands, limit, "--lr", 0, "--target-accuracy", 1, code=1)
    assert "short of the target" in record["message"]
    assert value(record, "accuracy") < 1
    assert value(record, "time_to_target") is None
    assert value(record, "throughput") is value(record, "flop_rate") is None


def test_grey_data_feeds_a_colour_model(trainmark, bands):
    record = trainmark.record("train", "resnet18", *bands[2:], "--steps", 1, "--save", "w")
    assert record["config"]["channels"] == 3
    assert read_safetensors(trainmark.folder / "w")["conv1.weight"][1] == [64, 3, 7, 7]


def test_files_of_the_first_release_still_open(trainmark):
    fixtures = ROOT / "tests" / "fixtures"
    stored = parse_record((fixtures / "record-v1.json").read_text())
    words = [*stored["run"]["command_line"][1:], "--out", trainmark.folder]
    again = trainmark.record(*(fixtures / w if w == "convnet-v1.safetensors" else w for w in words))
    assert again["series"]["loss"] == pytest.approx(stored["series"]["loss"], rel=1e-4)
    for section in ("config", "metrics", "series", "run", "system"):
        assert set(stored[section]) <= set(again[section])
    assert trainmark.record("report", fixtures / "record-v1.json", "--csv")["findings"]
    same = trainmark.record("compare", fixtures / "record-v1.json", trainmark.folder)
    assert len(same["comparisons"]) == 1


def test_a_missed_target_keeps_the_old_checkpoint(trainmark, bands):
    (trainmark.folder / "w").write_text("precious")
    assert trainmark(*bands, "--epochs=1", "--lr=0", "--target-accuracy=1", "--save=w").code == 1
    assert (trainmark.folder / "w").read_text() == "precious"


def test_outputs_that_are_not_finite_give_no_accuracy(trainmark, bands):
    trainmark.record(*bands, "--steps=1", "--save=w")
    broken = {"bn1.running_var": tensor("F32", [16], [math.nan] * 16)}
    weights = trainmark.folder / "w"
    weights.write_bytes(safetensors(read_safetensors(weights) | broken))
    record = trainmark.record(*bands, "--steps=1", "--weights=w", code=1)
    assert "not finite" in record["message"]
    assert "accuracy" not in record["metrics"]


def test_the_duration_bounds_epochs_and_warm_up(trainmark, bands):
    record = trainmark.record(*bands, "--epochs=100000", "--duration=0.05")
    assert any("ended the run after" in warning for warning in record["warnings"])
    record = trainmark.record(*SMALL, "--warmup=100000000", "--duration=0.05", code=1)
    assert "--warmup" in record["message"]


def test_saving_follows_a_link_and_spares_a_dataset(trainmark, bands):
    target = "--save=bands/train-images-idx3-ubyte"
    trainmark.refuses(*bands, "--steps=1", target, saying="would overwrite the data")
    (trainmark.folder / "real").touch()
    (trainmark.folder / "link").symlink_to("real")
    trainmark.record(*bands, "--steps=1", "--save=link")
    assert "fc.bias" in read_safetensors(trainmark.folder / "real")


def test_other_files_under_a_known_name_are_flagged(trainmark, bands):
    words = (*SMALL[:4], "--steps=1", "--data=fashion-mnist", "--data-dir=bands")
    assert any("not the published" in w for w in trainmark.record(*words)["warnings"])


def test_a_batch_with_no_target_has_no_loss(trainmark):
    (trainmark.folder / "d").write_bytes(safetensors(batch([0, 1, -100, -100])))
    record = trainmark.record(*SMALL[:2], "--data=d", "--batch=2", "--steps=2", code=1)
    assert record["series"]["loss"][1] is None


def test_the_fingerprint_covers_every_pixel(trainmark):
    def fingerprint(pixels):
        content = batch([0, 1]) | {"input": ("F32", [2, 1, 1024, 1024], pixels)}
        (trainmark.folder / "d").write_bytes(safetensors(content))
        words = ("train", "convnet", "--data=d", "--precision=fp16")
        return trainmark.record(*words, code=3)["config"]["data_fingerprint"]

    assert fingerprint(bytes(2**23)) != fingerprint(bytes(2**23 - 1) + b"\1")
