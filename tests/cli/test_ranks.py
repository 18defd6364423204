"""Several ranks on this host, started by trainmark or by the user's mpirun."""

import contextlib
import json
import os
import shutil
import signal
import struct
import subprocess
import time

import pytest

from corpora import write_translations
from datasets import class_files, write
from files import idx_files, read_safetensors, write_folder
from processes import training_rank, wait_for, working_in
from running import MPIRUN, PROGRAM, SANITIZED, Trainmark, value

SMALL = ("train", "convnet", "--image-size=8", "--tune=0", "--threads=1")
ENDLESS = (*SMALL, "--batch=64", "--steps=100000000", "--lr=0")

PLAIN_IS_ENOUGH = pytest.mark.skipif(SANITIZED, reason="half are enough under the sanitizers")
pytestmark = pytest.mark.skipif(
    not (PROGRAM.parent / "trainmark-mpi.so").exists() or not shutil.which(MPIRUN[0]),
    reason="Open MPI is not installed",
)


def launched(folder, ranks, *first):
    # Open MPI's plug-ins leak, and are unloaded before a suppression could name them.
    env = {"ASAN_OPTIONS": "detect_leaks=0"}
    return Trainmark(folder, launcher=(*MPIRUN, *first, "-n", ranks), env=env)


def floats(path):
    content = b"".join(data for dtype, _, data in read_safetensors(path).values() if dtype == "F32")
    return struct.unpack(f"<{len(content) // 4}f", content)


def distance(a, b):
    return sum((x - y) ** 2 for x, y in zip(a, b, strict=True)) ** 0.5


def test_any_split_of_the_global_batch_gives_the_same_weights(trainmark, tmp_path):
    """SqueezeNet has no batch norm. It has dropout, whose masks must not depend on the split."""

    def train(*flags):
        record = trainmark.record(
            *("train", "squeezenet1_1", "--image-size=17", "--classes=5", "--global-batch=12"),
            *("--steps=3", "--tune=0", "--threads=1", "--optimizer=sgd", "--save=w", *flags),
        )
        return floats(tmp_path / "w"), record["series"]["loss"]

    start, _ = train("--lr=0")
    weights, losses = train("--lr=0.01")
    for flags, tolerance in {
        ("--ranks=4", "--bucket-size=0"): 1e-4,
        ("--ranks=3", "--accumulate=2", "--overlap=no"): 1e-4,
        ("--ranks=2", "--compress=bf16", "--bucket-size=auto"): 2e-2,
    }.items():
        other, other_losses = train("--lr=0.01", *flags)
        assert distance(other, weights) <= tolerance * distance(weights, start), flags
        assert other_losses == pytest.approx(losses, rel=tolerance)


@pytest.mark.alone
def test_the_record_and_report_of_a_sweep(trainmark, tmp_path):
    one, two, half = trainmark.records(
        *SMALL, "--batch=4", "--steps=6", "--ranks=1,2", "--profile"
    ) + trainmark.records(
        *SMALL, "--batch=4", "--steps=6", "--ranks=2", "--compress=fp16", "--network=tcp"
    )
    steps = two["series"]["step_seconds"]
    assert value(two, "throughput") == pytest.approx(2 * 4 * len(steps) / sum(steps))
    assert value(two, "scaling_efficiency") == pytest.approx(
        value(two, "throughput") / value(one, "throughput") / 2
    )
    assert value(half, "scaling_efficiency") == pytest.approx(
        value(half, "throughput") / value(half, "one_rank_throughput") / 2
    )
    assert (two["transport"], half["transport"]) == ("shared memory", "tcp:lo")
    assert value(two, "bytes_sent") == pytest.approx(4 * value(two, "parameters"), rel=0.03)
    assert value(half, "bytes_sent") == pytest.approx(value(two, "bytes_sent") / 2, abs=4)
    assert 0 < value(two, "communication_exposed") < max(steps) and two["weights_equal"]
    assert value(two, "peak_memory") == max(rank["peak_memory"] for rank in two["ranks"])
    has_two_cores = one["system"]["cores_usable"] > 1
    assert (two["ranks"][0]["cpus"] != two["ranks"][1]["cpus"]) == has_two_cores
    assert any("share a core" in warning for warning in two["warnings"]) != has_two_cores

    profile = two["profile"]
    assert sum(profile["passes"].values()) == pytest.approx(profile["step_seconds"])
    events = json.loads((tmp_path / "trainmark-results" / profile["trace"]).read_text())[
        "traceEvents"
    ]
    for name in ("backward", "all-reduce", "process_name"):
        assert {event["pid"] for event in events if event["name"] == name} == {1, 2}
    assert trainmark("report").code == 0
    page = (tmp_path / "trainmark-results" / "report.html").read_text()
    assert all(part in page for part in ("<h2>Scaling", ">ideal<", "compress fp16", "scales at"))


def test_one_rank_with_other_threads_is_not_the_base(trainmark):
    words = ("train", "convnet", "--batch=2", "--steps=3", "--tune=0", "--image-size=8")
    one, two = trainmark.records(*words, "--ranks=1,2")
    assert ("one_rank_run" in two) == (one["config"]["threads"] == two["config"]["threads"])
    assert "do not fit" in trainmark.record(*words, "--ranks=1000000", code=3)["message"]


def test_ranks_that_share_a_core_are_warned_of(trainmark):
    one_cpu = {min(os.sched_getaffinity(0))}
    record = trainmark.record(
        *SMALL,
        "--batch=2",
        "--steps=3",
        "--ranks=2",
        preexec_fn=lambda: os.sched_setaffinity(0, one_cpu),
    )
    assert any("share a core" in warning for warning in record["warnings"])


def test_epochs_tests_and_bad_images_are_shared_out(trainmark, tmp_path):
    write_folder(tmp_path / "d", idx_files(test=31))
    record = trainmark.record(
        *SMALL, "--data=d", "--batch=4", "--ranks=3", "--accumulate=2", "--epochs=2", "--save=w"
    )
    assert len(record["series"]["loss"]) == 2 * 96 // 24
    alone = trainmark.record("infer", "convnet", "--data=d", "--weights=w", "--steps=1", "--tune=0")
    assert value(record, "accuracy") == value(alone, "accuracy")

    write(tmp_path / "photos", class_files(4) | {f"ant/bad{i}.jpg": b"" for i in range(4)})
    words = (*SMALL, "--data=photos", "--batch=2", "--ranks=2", "--epochs=1")
    assert value(trainmark.record(*words), "unreadable") == 4
    assert value(trainmark.record(*words, "--shards=99"), "unreadable") == 4
    assert "bad" in trainmark.record(*words, "--strict", code=1)["message"]
    assert not list(tmp_path.glob(".trainmark*"))


def test_what_all_ranks_meet_is_no_fault_of_one(trainmark):
    diverged, too_large = (
        trainmark.record(*SMALL, "--ranks=2", "--steps=20", flag, code=code)["message"]
        for flag, code in (("--lr=1e30", 1), ("--batch=1000000000", 3))
    )
    assert diverged.startswith("the loss became") and "available to each rank" in too_large


def test_the_network_probe(trainmark, tmp_path):
    record = trainmark.record(
        "probe", "network", "--ranks=3", "--pairs", "--max-size=1200k", "--duration=0.3"
    )
    series = record["series"]
    assert series["size"] == [1024 * 4**k for k in range(6)] + [1200 * 1024]
    for name, factor in {
        "": 4 / 3,
        "all_gather_": 2 / 3,
        "reduce_scatter_": 2 / 3,
        "broadcast_": 1,
    }.items():
        assert series[f"{name}busbw"] == pytest.approx([factor * x for x in series[f"{name}algbw"]])
        assert value(record, f"{name}busbw") == pytest.approx(series[f"{name}busbw"][-1])
    assert [
        (pair["from"], pair["to"])
        for pair in sorted(record["pairs"], key=lambda p: (p["from"], p["to"]))
    ] == [(a, b) for a in range(3) for b in range(3) if a != b]
    assert trainmark("report").code == 0
    assert "Every link" in (tmp_path / "trainmark-results" / "report.html").read_text()


def test_under_mpirun_rank_0_alone_prints_and_saves(tmp_path):
    trainmark = launched(tmp_path, 3)
    records = trainmark.records(*SMALL, "--batch=2", "--steps=3", "--ranks=1,2,4,3")
    assert [(r["config"]["ranks"], r["status"]) for r in records] == [
        (1, "ok"),
        (2, "ok"),
        (4, "unsupported"),
        (3, "ok"),
    ]
    assert len(trainmark.saved()) == 4
    assert trainmark.record(*SMALL, "--batch=2", "--steps=3")["config"]["ranks"] == 3
    assert trainmark(*SMALL, "--batch=2", "--steps=3", "--ranks=1", "--out=each").code == 0
    assert [record["config"]["ranks"] for record in trainmark.saved("each")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [("--batch=4", "its batch is 4, but that of rank 0 is 2"), ("--data=gone/", "gone")],
)
def test_a_rank_with_other_settings_or_no_data_is_named(tmp_path, other, cause):
    words = (*SMALL, "--steps=3", "--json")
    outcome = launched(tmp_path, 1, "-n", 1, PROGRAM, *words, "--batch=2", ":")(*words, other)
    (record,) = outcome.records
    assert outcome.code == 1 and value(record, "throughput") is None
    assert record["message"].startswith(f"rank 1 on {os.uname().nodename} failed while ")
    assert cause in record["message"]


@pytest.mark.parametrize(
    ("signal_number", "cause"),
    [(signal.SIGKILL, "without a word"), (signal.SIGSTOP, "has not answered")],
)
@pytest.mark.parametrize(
    ("by_user", "rank"),
    [
        pytest.param(False, 1, marks=pytest.mark.once),
        pytest.param(True, 0, marks=pytest.mark.once),
        pytest.param(False, 0, marks=PLAIN_IS_ENOUGH),
        pytest.param(True, 1, marks=PLAIN_IS_ENOUGH),
    ],
)
def test_a_lost_rank_is_named(tmp_path, by_user, rank, signal_number, cause):
    trainmark = launched(tmp_path, 2) if by_user else Trainmark(tmp_path)
    process = trainmark.start(*ENDLESS, "--ranks=2", "--rank-timeout=2", stdin=subprocess.DEVNULL)
    os.kill(training_rank(tmp_path, rank), signal_number)
    outcome = trainmark.finish(process)
    (record,) = trainmark.saved()
    assert outcome.code != 0 and record["status"] == "failed"
    assert record["message"].startswith(f"rank {rank} on {os.uname().nodename} ")
    assert cause in record["message"] and "while training" in record["message"]
    wait_for(lambda: not working_in(tmp_path), 5 if by_user else 0)


@pytest.mark.once
@pytest.mark.alone
def test_the_timeout_names_a_stopped_rank_and_the_sweep_goes_on(trainmark, tmp_path):
    process = trainmark.start(
        *ENDLESS[:-2], "--lr=0", "--steps=100000000,3", "--ranks=2", "--timeout=8", "--json"
    )
    os.kill(training_rank(tmp_path, 1), signal.SIGSTOP)
    stopped, fine = trainmark.finish(process).records
    assert "--timeout" in stopped["message"] and "rank 1 on" in stopped["message"]
    assert fine["status"] == "ok" and not working_in(tmp_path)


@pytest.mark.once
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_parent_ends_the_ranks(trainmark, tmp_path, signal_number):
    process = trainmark.start(*ENDLESS, "--ranks=2", "--json")
    training_rank(tmp_path, 1)
    process.send_signal(signal_number)
    outcome = trainmark.finish(process)
    if signal_number == signal.SIGINT:
        assert (outcome.code, outcome.records[0]["status"]) == (130, "interrupted")
    wait_for(lambda: not working_in(tmp_path), 10)


@pytest.mark.skipif(SANITIZED, reason="too slow under the sanitizers")
@pytest.mark.alone
def test_a_slowed_rank_is_the_straggler(trainmark, tmp_path):
    words = ("train", "convnet", "--batch=128", "--threads=1", "--tune=0", "--steps=16")
    process = trainmark.start(*words, "--ranks=2", "--json")
    # From its start: a straggler must be the slowest for most of the timed steps.
    slowed = training_rank(tmp_path, 1, ticks=0)
    while process.poll() is None and slowed in working_in(tmp_path):
        for signal_number, seconds in ((signal.SIGSTOP, 0.008), (signal.SIGCONT, 0.002)) * 20:
            with contextlib.suppress(ProcessLookupError):
                os.kill(slowed, signal_number)
            time.sleep(seconds)
    (record,) = trainmark.finish(process).records
    assert record["straggler"] == 1
    assert any("The straggler is rank 1 on" in warning for warning in record["warnings"])


def test_without_mpi_one_rank_still_runs(trainmark):
    records = trainmark.records(
        *SMALL, "--batch=2", "--steps=3", "--ranks=1,2", env={"TRAINMARK_MPI_MODULE": "missing.so"}
    )
    assert [record["status"] for record in records] == ["ok", "unsupported"]
    assert "missing.so" in records[1]["message"]


def test_a_launchers_own_json_is_no_result(trainmark, tmp_path):
    write(tmp_path, {"fake": """#!/bin/sh\necho '{"status": "ok"}'\nexit 7\n"""})
    (tmp_path / "fake").chmod(0o755)
    record = trainmark.record(*SMALL, "--ranks=2", env={"TRAINMARK_MPIRUN": "./fake"}, code=1)
    assert "ended with code 7" in record["message"] and '"ok"' in record["message"]


@pytest.fixture
def launcher_words(trainmark, tmp_path):
    """Runs trainmark with an mpirun that only writes down its arguments."""
    fake = (
        write(
            tmp_path, {"fake": '#!/bin/sh\nprintf "%s\\n" "$@" >words\necho no route >&2\nexit 7\n'}
        )
        / "fake"
    )
    fake.chmod(0o755)

    def run(*flags):
        record = trainmark.record(*SMALL, *flags, env={"TRAINMARK_MPIRUN": str(fake)}, code=1)
        assert "ended with code 7" in record["message"] and "no route" in record["message"]
        return (tmp_path / "words").read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("flags", "hosts"),
    [
        ("--hosts=a,b", "a:1,b:1"),
        ("--hosts=a,b,c --ranks=5", "a:2,b:2,c:1"),
        ("--hosts=a,b,c --ranks=2", "a:1,b:1"),
        ("--hosts=a:4,b:4 --ranks=6", "a:4,b:2"),
        ("--hosts=a,b,c --nodes=2 --ranks-per-node=3", "a:3,b:3"),
        ("--hosts=a,a,b", "a:2,b:1"),
        ("--hostfile=list", "a:2,b.example:3,c:1"),
    ],
)
def test_ranks_are_placed_on_hosts(tmp_path, launcher_words, flags, hosts):
    write(
        tmp_path,
        {"list": "\ufeff# rack 1\r\na Slots=2 max_slots=8\r\n\r\nb.example:3  # new\r\nc\r\n"},
    )
    words = launcher_words(*flags.split())
    assert words[words.index("--host") + 1] == hosts


def test_paths_reach_the_launcher_as_they_are(launcher_words):
    assert "--save=a b;$(touch x)" in launcher_words("--ranks=2", "--save=a b;$(touch x)")


def test_bad_placements_are_refused(trainmark, tmp_path):
    write(tmp_path, {"list": "a\nb slots=x\n", "titled": "Our hosts\na\n"})
    for flags, saying in {
        ("--hosts=a;reboot",): "not a host's name",
        ("--hosts=-oProxyCommand=x",): "not a host's name",
        ("--hosts=n[4-1]",): "no range such as",
        ("--hostfile=list",): "list:2",
        ("--hostfile=titled",): "start a title with '#'",
        ("--hostfile=gone",): "gone",
        ("--ranks=2", "--network=wifi"): "--network",
        ("--ranks=2", "--bucket-size=big"): "--bucket-size",
        ("--ranks=3", "--global-batch=8"): "does not divide",
        ("--batch=2", "--global-batch=8"): "give one",
        ("--ranks=5", "--nodes=2", "--ranks-per-node=2"): "does not fit",
    }.items():
        trainmark.refuses(*SMALL, *flags, saying=saying)
    trainmark.refuses("probe", "network", "--ranks=1", saying="at least two")
    assert (
        "no interface 'none0'"
        in trainmark.record(*SMALL, "--ranks=2", "--network=tcp:none0", code=3)["message"]
    )


def test_ranks_infer_together_and_score_each_sample_once(trainmark, tmp_path):
    write_translations(tmp_path / "pairs")
    model = ("seq2seq", "--size=tiny", "--data=pairs", "--batch=3", "--tune=0", "--threads=1")
    trained = trainmark.record("train", *model, "--ranks=2", "--steps=6", "--save=w")
    assert trained["weights_equal"] and len(trained["length_buckets"]) > 1
    one, two = trainmark.records("infer", *model, "--weights=w", "--ranks=1,2", "--steps=4")
    for metric in ("samples", "accuracy", "perplexity", "bleu"):
        assert value(two, metric) == pytest.approx(value(one, metric), rel=1e-5)
    assert value(trained, "perplexity") == pytest.approx(value(one, "perplexity"), rel=1e-5)
    steps = two["series"]["step_seconds"]
    assert value(two, "throughput") == pytest.approx(6 * len(steps) / sum(steps))
    assert (len(two["ranks"]), two["one_rank_run"]) == (2, one["run"]["id"])

    trainmark.record("infer", *model, "--weights=w", "--ranks=2", "--steps=1", "--decoded=out")
    references = [line.split("\t")[1] for line in (tmp_path / "out").read_text().splitlines()]
    assert references == (tmp_path / "pairs" / "test.de").read_text().splitlines()


def test_attention_drops_the_same_weights_however_the_batch_is_split(trainmark):
    model = ("train", "distilbert", "--size=tiny", "--seq=6", "--global-batch=4")
    losses = [
        trainmark.record(*model, "--steps=2", "--tune=0", "--optimizer=sgd", flag)["series"]["loss"]
        for flag in ("--ranks=1", "--ranks=2", "--dropout=0")
    ]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    assert losses[2] != pytest.approx(losses[0], rel=1e-4)
