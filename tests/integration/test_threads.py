"""The program's own threads under ThreadSanitizer, with no suppression.

OpenMP stays at one thread, because its library's barriers are invisible to the sanitizer.
"""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from corpora import write_translations
from gpu_doubles import environment
from processes import training_rank, wait_for
from running import Trainmark, value
from servers import serving

BUILD = Path(os.environ.get("THREADS_BUILD", "absent"))
pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not BUILD.is_dir(), reason="THREADS_BUILD names no folder"),
]

# The sanitizer sees the vector kernels only in their portable build.
ONE = ("--threads=1", "--isa=baseline", "--tune=0")
SMALL = ("convnet", "--image-size=8", *ONE)


@pytest.fixture
def trainmark(tmp_path):
    """Every process, rank and tenant writes its findings to a file."""
    options = {"TSAN_OPTIONS": f"log_path={tmp_path}/race", "OMP_THREAD_LIMIT": "1"}
    program = BUILD / "trainmark"
    assert b"__tsan_write" in program.read_bytes()
    yield Trainmark(tmp_path, program, env=options)
    reports = "".join(path.read_text() for path in tmp_path.glob("race.*"))
    assert not reports, reports


@pytest.fixture
def photos(trainmark):
    """Class folders, with one image that cannot be read."""
    trainmark.record("data", "generate", "imagenet", "--samples=20", "--to=photos")
    min((trainmark.folder / "photos" / "train").rglob("*.*")).write_bytes(b"\xff\xd8\xff")
    return "photos"


@pytest.mark.parametrize("flags", ["--transfer=uint8", "--shards=20", "--cache=warm"])
def test_loading_images(trainmark, photos, flags):
    words = ("--data", photos, "--workers=3", "--batch=4", "--epochs=2", flags)
    record = trainmark.record("train", *SMALL, *words)
    assert record["config"]["workers"] == 3 and value(record, "throughput") > 0


def test_loading_for_the_other_commands(trainmark, photos):
    assert value(trainmark.record("data", "scan", photos, "--workers=3"), "unreadable") == 1
    trainmark.record("data", "pack", photos, "--to=shards", "--workers=3")
    trainmark.record("data", "dump", "shards", "--to=d", "--image-size=8", "--workers=3")
    words = ("--workers=3", "--batch=2", "--duration=1")
    trainmark.record("data", "speed", photos, "--image-size=8", *words)
    trainmark.record("infer", *SMALL, "--data", photos, "--outputs=o", *words)
    trainmark.record("explain", *SMALL, "--data", photos, *words)


def test_loading_sentences(trainmark):
    write_translations(trainmark.folder / "pairs")
    words = ("--size=tiny", "--data=pairs", "--workers=3", "--batch=4", "--steps=4", *ONE)
    assert trainmark.record("train", "transformer", *words)["config"]["workers"] == 3


@pytest.mark.parametrize("flags", ["--compress=none", "--compress=bf16", "--accumulate=2"])
def test_gradients_leave_while_backward_goes_on(trainmark, photos, flags):
    words = ("--data", photos, "--workers=2", "--batch=2", "--steps=12", "--bucket-size=4KiB")
    record = trainmark.record("train", *SMALL, *words, "--ranks=2", flags)
    assert record["weights_equal"] and value(record, "buckets") > 1


def test_the_network_probe(trainmark):
    words = ("--ranks=3", "--threads=1", "--max-size=64KiB", "--duration=0.5", "--pairs")
    assert value(trainmark.record("probe", "network", *words), "busbw") > 0


@pytest.mark.parametrize("ending", ["interrupted", "failed"])
def test_the_watchdog_ends_a_job(trainmark, ending):
    words = ("--batch=16", "--steps=100000000", "--lr=0", "--ranks=2", "--rank-timeout=5", "--json")
    process = trainmark.start("train", *SMALL, *words)
    rank = training_rank(trainmark.folder, 1, ticks=300)
    if ending == "failed":
        os.kill(rank, signal.SIGSTOP)
    else:
        process.send_signal(signal.SIGINT)
    assert [record["status"] for record in trainmark.finish(process).records] == [ending]


def test_serving_many_clients_and_stopping_under_load(trainmark):
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 1, 8, 8], "data": [0.5] * 64}
    body = json.dumps({"inputs": [tensor]}).encode()

    def ask_of_everything(_):
        server.metrics()
        server.ask("GET", f"{server.route}/stats")
        server.ask("GET", "/v2/health/ready")
        head = f"POST {server.route}/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
        with socket.create_connection(("127.0.0.1", server.port)) as abandoned:
            abandoned.sendall(head.encode() + body)
        return server.infer(body)[0], server.infer(b"{}")[0]

    with serving(trainmark, *SMALL, "--max-wait=2ms", "--max-queue=6") as server:
        with ThreadPoolExecutor(8) as pool:
            codes = {code for pair in pool.map(ask_of_everything, range(100)) for code in pair}
        assert {200, 400} <= codes <= {200, 400, 503}
        served = server.metrics()["samples_total{}"]
        load = trainmark.start("infer", "convnet", "--url", server.url, "--concurrency=4")
        wait_for(lambda: server.metrics()["samples_total{}"] > served + 100)
    assert trainmark.finish(load).code == 1


def test_requests_and_tenants(trainmark):
    words = (*SMALL, "--rate=100", "--duration=0.5")
    assert value(trainmark.record("infer", *words), "served_requests") > 0
    assert len(trainmark.record("share", *words, "--mode=timeslice")["tenants"]) == 2


@pytest.mark.parametrize(
    "words",
    [
        "train convnet --data=photos --workers=2 --steps=20",
        "train convnet --ranks=2 --steps=5",
        "share convnet --mode=timeslice --duration=0.3",
    ],
)
def test_the_threads_around_a_gpu(trainmark, photos, words):
    """The doubles are the usual build's, since the sanitizer cannot follow their fibres."""
    env = environment()
    flags = ("--device=cuda", "--image-size=8", "--batch=2", "--threads=1", "--tune=0")
    assert trainmark.record(*words.split(), *flags, env=env)["config"]["gpu"].startswith(
        "test double"
    )
