"""Detection, generation and play from the command line. tests/integration has their arithmetic."""

import base64
import io

import pytest
from PIL import Image

from files import idx_files, write_folder
from gpu_doubles import environment
from running import SANITIZED, model_flops, value
from stored import store
from test_ranks import pytestmark as needs_mpi

QUICK = ("--size=tiny", "--tune=0", "--threads=1")
# With the samples of a step.
MODELS = {
    "faster_rcnn": (("--image-size=24", "--batch=1"), 1),
    "wgan_gp": (("--image-size=16", "--batch=2"), 10),
    "a3c": (("--batch=2",), 10),
}


def words_for(model, command="train"):
    return (command, model, *QUICK, *MODELS[model][0], "--steps=2")


@pytest.mark.parametrize("model", MODELS)
def test_rates_and_the_profile_cover_the_whole_step(trainmark, model):
    record = trainmark.record(*words_for(model), "--profile")
    samples, (seconds,) = MODELS[model][1], record["series"]["step_seconds"]
    assert value(record, "throughput") == pytest.approx(samples / seconds) and record["sample"]
    counted = sum(map(model_flops, record["profile"]["kernels"]))
    assert counted == pytest.approx(samples * value(record, "training_flops"), rel=1e-6)
    assert value(record, "flop_rate") == pytest.approx(counted / seconds, rel=1e-6)
    calls = sum(row["calls"] for row in record["profile"]["operators"])
    assert sum(kernel["uses"] for kernel in record["kernels"]) == calls
    spent = [(kernel["kernel"], kernel["uses"] * kernel["seconds"]) for kernel in record["kernels"]]
    plain = sum(time for name, time in spent if name == "plain") / sum(time for _, time in spent)
    assert value(record, "plain_share") == pytest.approx(plain)
    assert value(trainmark.record(*words_for(model, "infer")), "latency_p50") > 0


@needs_mpi
@pytest.mark.parametrize("model", MODELS)
def test_ranks_end_with_equal_weights(trainmark, model):
    record = trainmark.record(*words_for(model), "--ranks=2", "--bucket-size=64k")
    assert record["weights_equal"] and value(record, "bytes_sent") > 0
    (seconds,) = record["series"]["step_seconds"]
    assert value(record, "throughput") == pytest.approx(2 * MODELS[model][1] / seconds)


@needs_mpi
@pytest.mark.skipif(SANITIZED, reason="too slow under the sanitizers")
def test_two_gpus_exchange_both_networks_gradients_in_16_bits(gpu):
    words = (*words_for("wgan_gp"), "--steps=1", "--batch=2", "--ranks=2", "--lr=1e-6")
    cpu = gpu.record(*words, "--device=cpu")
    record = gpu.record(*words, "--precision=bf16", env=environment(lazy_streams=1))
    assert record["weights_equal"]
    assert record["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=2**-4)


def test_a_detector_runs_no_plain_kernel_whose_trial_is_far_slower_than_its_step(trainmark):
    """In a trial most boxes have an object, and these plain kernels then take quadratic time."""
    kernels = trainmark.record(*words_for("faster_rcnn"))["kernels"]
    chosen = {k["kernel"] for k in kernels if k["op"] in ("sampling_lots", "box_loss_grad")}
    assert chosen and "plain" not in chosen


def test_the_agents_record_says_what_it_played_and_where_the_time_went(trainmark):
    record = trainmark.record(*words_for("a3c"), "--data=cifar10", "--accumulate=2")
    config, (seconds,) = record["config"], record["series"]["step_seconds"]
    assert (config["data"], config["updates"]) == ("the built-in game", "batched")
    assert 0 < value(record, "environment_time") < seconds
    assert value(record, "environment_time") + value(record, "network_time") == pytest.approx(
        seconds
    )
    assert value(record, "score") >= 0 < value(record, "random_score")
    assert {text.split()[0] for text in record["warnings"]} >= {"--data", "--accumulate"}
    assert trainmark.record(*words_for("a3c"), "--target-score=50", code=1)["status"] == "failed"
    trainmark.refuses(*words_for("a3c"), "--target-map=0.5", saying="Try --target-score")


def test_a_generator_takes_any_images_and_shows_its_own(trainmark, tmp_path):
    write_folder(tmp_path / "d", idx_files(test=5))
    record = trainmark.record(*words_for("wgan_gp"), "--data=d", "--save=w")
    grid = Image.open(io.BytesIO(base64.b64decode(record["generated"]["jpeg"], validate=True)))
    assert grid.size == (8 * 18 - 2, 4 * 18 - 2) and record["config"]["channels"] == 1
    drawn = trainmark.record(*words_for("wgan_gp", "infer"), "--weights=w")
    assert drawn["sample"] == "a generated image" and drawn["generated"]["count"] == 32

    trainmark.record("report")
    page = (tmp_path / "trainmark-results" / "report.html").read_text()
    assert f'src="data:image/jpeg;base64,{record["generated"]["jpeg"]}"' in page
    record["generated"]["jpeg"] = '"><script>'
    trainmark.record("report", store(tmp_path / "odd", [record]))
    assert "<script" not in (tmp_path / "odd" / "report.html").read_text()

    trainmark.refuses(*words_for("wgan_gp"), "--image-size=28", saying="a multiple of 16")
    trainmark.refuses(
        *words_for("wgan_gp"), "--target-accuracy=0.5", saying="no measure of quality"
    )
    trainmark.refuses(*words_for("wgan_gp", "infer"), "--outputs=o", saying="has no pass to save")
