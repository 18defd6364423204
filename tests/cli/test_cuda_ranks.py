"""Ranks on the doubles of several GPUs and of NCCL."""

import json
import os

import pytest

from corpora import write_translations
from datasets import write
from files import idx_files, write_folder
from gpu_doubles import LIBRARIES, OnDoubles, environment
from processes import wait_for, working_in
from running import MPIRUN, value
from test_ranks import distance, floats, pytestmark  # noqa: F401

MODEL = ("convnet", "--image-size=8", "--batch=2", "--tune=0", "--threads=1")
TRAIN = ("train", *MODEL, "--steps=3")
PROBE = ("probe", "network", "--max-size=1k", "--duration=0.01")
HOST = os.uname().nodename


def launched(folder, *visible):
    """Under the user's mpirun, with a rank for each list of GPUs."""
    choose = 'CUDA_VISIBLE_DEVICES=$(printenv SHOWN_$OMPI_COMM_WORLD_RANK) exec "$@"'
    env = environment(count=3) | {f"SHOWN_{rank}": gpus for rank, gpus in enumerate(visible)}
    env["ASAN_OPTIONS"] = "detect_leaks=0"
    launcher = (*MPIRUN, "-n", len(visible), "sh", "-c", choose, "sh")
    return OnDoubles(folder, env=env, launcher=launcher)


def gpus_of(record):
    """The doubles' bus ids count from e0."""
    return [int(rank["gpu"]["bus_id"].split(":")[1], 16) - 0xE0 for rank in record["ranks"]]


def test_two_gpus_train_as_two_cpus_do(gpu, tmp_path):
    write_folder(tmp_path / "d", idx_files(test=5))

    def train(*flags, **settings):
        words = (*TRAIN, "--data=d", "--optimizer=sgd", "--lr=0.01", "--save=w")
        words += ("--accumulate=2", *flags)
        return gpu.record(*words, env=environment(**settings)), floats(tmp_path / "w")

    _, start = train("--device=cpu", "--ranks=2", "--lr=0")
    cpu, weights = train("--device=cpu", "--ranks=2")
    errors = []
    for flags, settings, tolerance in (
        (("--bucket-size=0",), {}, 1e-4),
        (("--eager", "--bucket-size=4k"), {"lazy_streams": 1}, 1e-4),
        (("--compress=fp16", "--bucket-size=auto"), {"lazy_streams": 1}, 5e-3),
        (("--compress=bf16", "--overlap=no", "--bucket-size=4k"), {}, 2e-2),
    ):
        record, other = train("--device=cuda:all", *flags, **settings)
        assert record["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=tolerance)
        errors.append(distance(other, weights) / distance(weights, start))
        assert errors[-1] <= tolerance, flags
        if "--bucket-size=0" in flags:
            assert value(record, "communication_exposed") < value(record, "communication")
        assert value(record, "accuracy") == value(cpu, "accuracy")
        assert record["weights_equal"] and gpus_of(record) == [0, 1]
    assert errors[0] < errors[2] < errors[3], "each narrower type rounds more"


def test_each_length_bucket_has_its_own_stretches(gpu, tmp_path):
    write_translations(tmp_path / "pairs")
    words = ("train", "seq2seq", "--size=tiny", "--data=pairs", "--batch=2", "--tune=0")
    cpu, cuda = gpu.records(
        *words, "--threads=1", "--steps=5", "--ranks=2", "--bucket-size=4k", "--device=cpu,cuda"
    )
    assert len(cuda["length_buckets"]) > 1 and value(cuda, "buckets") > 1
    assert cuda["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=1e-4)


def test_times_come_from_the_devices(gpu, tmp_path):
    delay = 0.02
    record = gpu.record(
        *TRAIN,
        *("--ranks=2", "--bucket-size=64k", "--overlap=no", "--profile", "--network=tcp"),
        env=environment(faults=f"nccl-slow-sum={1000 * delay:.0f}") | {"NCCL_DEBUG_FILE": "log"},
    )
    buckets, steps = value(record, "buckets"), record["series"]["step_seconds"]
    assert buckets > 1 and buckets * delay <= value(record, "communication") < max(steps)
    assert value(record, "communication_exposed") == pytest.approx(
        value(record, "communication"), rel=0.05
    )
    assert value(record, "scaling_efficiency") == pytest.approx(
        value(record, "throughput") / value(record, "one_rank_throughput") / 2
    )
    # The double uses no socket, whatever it is told, and the record says what happened.
    assert record["transport"] == "local links" and value(record, "bytes_sent") is None
    told = set((tmp_path / "log").read_text().split())
    assert {"NCCL_IB_DISABLE=1", "NCCL_SOCKET_IFNAME==lo", "NCCL_P2P_DISABLE=1"} <= told
    assert len({rank["gpu"]["uuid"] for rank in record["ranks"]}) == 2

    trace = json.loads((tmp_path / "trainmark-results" / record["profile"]["trace"]).read_text())
    for process in (1, 2):
        step, backward, sum_, update = (
            next(e for e in trace["traceEvents"] if (e["name"], e["pid"]) == (name, process))
            for name in ("step", "backward", "all-reduce", "update")
        )
        assert step["ts"] < backward["ts"] < sum_["ts"] < update["ts"] - 1e6 * buckets * delay
    assert gpu("report").code == 0


def test_the_probe_and_inference_on_gpus(gpu):
    words = ("probe", "network", "--device=cuda:all", "--pairs", "--max-size=4k")
    record = gpu.record(*words, "--duration=0.05", env=environment(count=3))
    assert record["config"]["device"] == "cuda" and gpus_of(record) == [0, 1, 2]
    assert value(record, "busbw") == pytest.approx(4 / 3 * value(record, "algbw"))
    assert len(record["pairs"]) == 6
    assert gpus_of(gpu.record("infer", *MODEL, "--steps=3", "--ranks=2")) == [0, 1]


def test_repeated_messages_count_once_each(gpu):
    """A run of the sweep is 128 messages, and one of a pair is one message several times."""
    record = gpu.record(*PROBE, "--pairs", env=environment(faults="nccl-slow-send=1"))
    assert value(record, "bandwidth") <= 1024 / 1e-3 and value(record, "latency") >= 1e-3
    assert value(record, "bandwidth") / 4 < value(record, "pair_bandwidth_median") <= 1024 / 1e-3


@pytest.mark.parametrize(
    ("visible", "taken"), [(("2", "0"), [2, 0]), (("1,2", "1,0", "0"), [2, 1, 0])]
)
def test_gpus_are_matched_by_uuid(tmp_path, visible, taken):
    assert gpus_of(launched(tmp_path, *visible).record(*PROBE)) == taken


def test_ranks_never_share_a_gpu(gpu, tmp_path):
    message = launched(tmp_path, "1", "1").record(*TRAIN, code=3)["message"]
    assert f"leaves no GPU for rank 1 on {HOST}" in message
    assert "3 ranks would share the 2 GPUs" in gpu.record(*TRAIN, "--ranks=3", code=3)["message"]
    gpu.refuses(*TRAIN, "--ranks=2", "--device=cuda:1", saying="--device cuda:1 is one GPU")


def test_a_login_node_needs_no_gpu(trainmark, tmp_path):
    write(tmp_path, {"fake": '#!/bin/sh\nprintf "%s\\n" "$@" >words\nexit 7\n'})
    (tmp_path / "fake").chmod(0o755)
    env = {"TRAINMARK_MPIRUN": "./fake", "TRAINMARK_CUDA_PATH": "/libraries", "NCCL_ALGO": "Ring"}
    words = (*TRAIN, "--hosts=a,b", "--device=cuda:all", "--precision=bf16")
    trainmark.refuses(*words, saying="--ranks-per-node", env=env)
    trainmark.record(*words, "--ranks-per-node=4", env=env, code=1)
    passed = set((tmp_path / "words").read_text().split())
    assert {"a:4,b:4", "TRAINMARK_CUDA_PATH", "NCCL_ALGO"} <= passed


def test_only_several_ranks_need_nccl(gpu, tmp_path):
    assert gpu("system", "--require=nccl").code == 0
    (tmp_path / "lib").mkdir()
    for library in set(LIBRARIES.iterdir()) - {LIBRARIES / "libnccl.so.2"}:
        (tmp_path / "lib" / library.name).symlink_to(library)
    env = {"TRAINMARK_CUDA_PATH": str(tmp_path / "lib")}
    one, two = gpu.records(*TRAIN, "--ranks=1,2", "--accumulate=2", env=env)
    cpu = gpu.record(*TRAIN, "--accumulate=2", "--device=cpu")
    assert one["series"]["loss"] == pytest.approx(cpu["series"]["loss"], rel=1e-4)
    assert two["status"] == "unsupported" and "NCCL (libnccl.so.2) was not found" in two["message"]
    assert gpu("system", "--require=nccl", env=env).code == 3


FAULTS = (
    (1, "lost-gpu-in-graph=2", "failed while training: GPU 1 (test double)"),
    (0, "nccl-call=4", "failed while training: GPU 0 (test double): ncclAllReduce failed"),
    (1, "nccl-async=4", "failed while training: a collective of NCCL failed"),
    # It may die before it has told the others that it trains.
    (1, "nccl-kill=4", "ended without a word"),
    (1, "nccl-init", "failed while connecting the GPUs: GPU 1 (test double): ncclCommInitRank"),
    (1, "nccl-wrong-sum", "failed while connecting the GPUs: a trial all-reduce"),
    (1, "nccl-wrong-sum=3", "ends with other weights"),
)


def test_a_faulty_rank_is_named_while_the_other_waits_in_nccl(tmp_path):
    """Side by side, since they mostly wait."""
    runs = []
    for rank, fault, _ in FAULTS:
        folder = tmp_path / fault
        folder.mkdir()
        gpu = OnDoubles(folder, env=environment(faults=fault, faulty_gpu=rank))
        runs.append((gpu, gpu.start(*TRAIN, "--ranks=2", "--timeout=300", "--json")))
    outcomes = [gpu.finish(process) for gpu, process in runs]
    for outcome, (rank, fault, cause) in zip(outcomes, FAULTS, strict=True):
        (record,) = outcome.records
        assert (outcome.code, value(record, "throughput")) == (1, None)
        assert record["message"].startswith(f"rank {rank} on {HOST} {cause}")
        wait_for(lambda folder=tmp_path / fault: not working_in(folder), 5)
