"""Runs that go wrong still end as records, and leave nothing behind."""

import os
import re
import resource
import signal
from pathlib import Path

import pytest

from processes import is_gone, wait_for, worker_with
from running import SANITIZED, value

SMALL = ("train", "convnet", "--batch", 4, "--image-size", 8, "--threads", 1)
ENDLESS = 10**8


def endless_worker(parent):
    return worker_with(parent, f"--steps={ENDLESS}")


def test_a_nan_loss_fails_its_case_and_the_sweep_goes_on(trainmark):
    failed, fine = trainmark.records(*SMALL, "--steps", 20, "--lr", "1e30,0.01", code=1)
    assert (failed["status"], fine["status"]) == ("failed", "ok")
    assert "the loss became" in failed["message"]
    assert failed["series"]["loss"][-1] is None
    assert value(failed, "throughput") is None


def test_a_failed_run_keeps_the_old_checkpoint(trainmark):
    (trainmark.folder / "w").write_text("precious")
    assert trainmark(*SMALL, "--steps", 20, "--lr", 1e30, "--save", "w").code == 1
    assert (trainmark.folder / "w").read_text() == "precious"


def test_weights_that_the_last_step_broke_are_not_saved(trainmark):
    flags = ("--steps=1", "--optimizer=sgd", "--lr=1e38", "--weight-decay=1e6", "--save=w")
    assert "not finite" in trainmark.record(*SMALL, *flags, code=1)["message"]
    assert not (trainmark.folder / "w").exists()
    assert trainmark(*SMALL, *flags[:-1]).code == 1


def test_a_full_disk_leaves_no_half_checkpoint(trainmark):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    record = trainmark.record(*SMALL, "--steps=1", "--save=w", code=1, preexec_fn=small_files)
    assert "cannot write w: File too large" in record["message"]
    assert [path.name for path in trainmark.folder.iterdir()] == ["trainmark-results"]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_fails_its_case_and_the_sweep_goes_on(trainmark, fate):
    parent = trainmark.start(*SMALL, "--steps", f"{ENDLESS},2", "--json")
    os.kill(endless_worker(parent), fate)
    outcome = trainmark.finish(parent)
    killed, fine = outcome.records
    assert (outcome.code, killed["status"], fine["status"]) == (1, "failed", "ok")
    assert f"signal {int(fate)}" in killed["message"]
    assert killed["config"]["batch"] == 4
    assert value(killed, "throughput") is None


def test_a_hung_worker_times_out_and_the_sweep_goes_on(trainmark):
    parent = trainmark.start(*SMALL, "--steps", f"{ENDLESS},2", "--timeout", 4, "--json")
    worker = endless_worker(parent)
    os.kill(worker, signal.SIGSTOP)
    outcome = trainmark.finish(parent)
    hung, fine = outcome.records
    assert (outcome.code, hung["status"], fine["status"]) == (1, "failed", "ok")
    assert "timed out after 4 s" in hung["message"]
    assert is_gone(worker)


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_ctrl_c_keeps_what_is_finished_and_leaves_no_process(trainmark, send):
    parent = trainmark.start(*SMALL, "--steps", f"2,{ENDLESS},3", start_new_session=True)
    worker = endless_worker(parent)
    send(parent.pid, signal.SIGINT)
    assert trainmark.finish(parent).code == 130
    assert sorted(record["status"] for record in trainmark.saved()) == ["interrupted", "ok"]
    assert is_gone(worker)


def test_the_worker_dies_with_a_killed_parent(trainmark):
    parent = trainmark.start(*SMALL, "--steps", ENDLESS)
    worker = endless_worker(parent)
    parent.kill()
    trainmark.finish(parent)
    wait_for(lambda: is_gone(worker))


@pytest.mark.parametrize("out", ["file", "file/below", "/proc/results", "/sys"])
def test_an_unwritable_results_folder_is_found_first(trainmark, out):
    (trainmark.folder / "file").touch()
    trainmark.refuses(*SMALL, "--steps", ENDLESS, "--out", out, saying=f"--out {out}")


def test_an_impossible_batch_is_refused_and_the_sweep_goes_on(trainmark):
    huge, fine = trainmark.records(*SMALL, "--steps", 1, "--batch", "1000000000,2")
    assert (huge["status"], fine["status"]) == ("unsupported", "ok")
    needed, available = map(int, re.findall(r"\((\d+) bytes\)", huge["message"]))
    assert needed > 10**12 > available


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need unlimited address space")
def test_the_largest_batch_that_is_said_to_fit_does(trainmark):
    def one_gibibyte():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    def train(batch, code):
        words = ("train", "resnet20", "--steps", 1, "--threads", 2, "--batch", batch)
        return trainmark.record(*words, code=code, preexec_fn=one_gibibyte)

    largest = int(re.search(r"largest batch that fits is (\d+)", train(5000, 3)["message"])[1])
    assert value(train(largest, 0), "peak_memory") > 2**29
    train(largest + largest // 20, 3)


def test_what_libraries_print_stays_out_of_the_records(trainmark):
    outcome = trainmark(*SMALL, "--steps", 1, "--json", env={"DNNL_VERBOSE": "1"})
    assert len(outcome.records) == 1
    assert "_verbose" in outcome.stderr


@pytest.mark.parametrize("words", [["list"], ["system", "--json"]])
def test_output_that_cannot_be_written_is_a_failure(trainmark, words):
    with Path("/dev/full").open("w") as full:
        outcome = trainmark(*words, stdout=full)
    assert outcome.code == 1
    assert "standard output" in outcome.stderr
