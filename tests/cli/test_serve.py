"""`serve`, as clients of the Open Inference Protocol meet it."""

import json
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import files
from processes import wait_for
from running import SANITIZED, Trainmark, value
from servers import opened, serving

pytestmark = pytest.mark.xdist_group("serve")

SMALL = ("convnet", "--image-size=8", "--threads=1")
SAMPLES = files.batch([0, 1, 2])
PIXELS = struct.unpack("<192f", SAMPLES["input"][2])


def request(count=1, first=0, **changes):
    tensor = {"name": "input", "datatype": "FP32", "shape": [count, 1, 8, 8]}
    return {"inputs": [tensor | {"data": PIXELS[64 * first : 64 * (first + count)]} | changes]}


def binary(size):
    (tensor,) = request()["inputs"]
    del tensor["data"]
    return {"inputs": [tensor | {"parameters": {"binary_data_size": size}}]}


def logits_of(answer):
    code, body, _ = answer
    assert code == 200, body
    return json.loads(body)["outputs"][0]["data"]


def written_logits(trainmark, model, tensors, *words):
    (trainmark.folder / "d").write_bytes(files.safetensors(tensors))
    trainmark.record("infer", model, *words, "--data=d", "--outputs=o", "--steps=1", "--tune=0")
    content = files.read_safetensors(trainmark.folder / "o")["output"][2]
    return struct.unpack(f"<{len(content) // 4}f", content)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    trainmark = Trainmark(tmp_path_factory.mktemp("serve"))
    with serving(trainmark, *SMALL, "--max-batch=4", "--client-timeout=1") as started:
        yield started


def test_json_and_binary_tensors_give_the_logits_that_infer_writes(server, trainmark):
    expected = written_logits(trainmark, "convnet", SAMPLES, "--classes=10")
    assert logits_of(server.infer(request(3))) == pytest.approx(expected, abs=1e-5)
    nested = [[[list(PIXELS[64 + 8 * row : 72 + 8 * row]) for row in range(8)]]]
    assert logits_of(server.infer(request(data=nested))) == pytest.approx(expected[10:20], abs=1e-5)

    asked = binary(256) | {"id": "a<b", "parameters": {"binary_data_output": True}}
    code, body, headers = server.infer(asked, SAMPLES["input"][2][:256])
    length = int(headers["Inference-Header-Content-Length"])
    head = json.loads(body[:length])
    assert (code, head["id"], head["outputs"][0]["shape"]) == (200, "a<b", [1, 10])
    assert struct.unpack("<10f", body[length:]) == pytest.approx(expected[:10], abs=1e-5)


def test_in_bf16_it_serves_what_infer_writes_and_nearly_what_fp32_gives(trainmark):
    emulated = ("--precision=bf16", "--isa=baseline")
    wide = written_logits(trainmark, "convnet", SAMPLES, "--classes=10")
    narrow = written_logits(trainmark, "convnet", SAMPLES, "--classes=10", *emulated)
    assert narrow != wide
    # A few roundings to eight bits.
    assert narrow == pytest.approx(wide, abs=2**-6 * max(map(abs, wide)))
    with serving(trainmark, *SMALL, "--max-batch=4", *emulated) as started:
        assert logits_of(started.infer(request(3))) == pytest.approx(narrow, abs=1e-5)


def test_health_metadata_and_unknown_routes(server):
    for path in ("/v2/health/live", "/v2/health/ready", f"{server.route}/versions/1/ready"):
        assert server.ask("GET", path)[0] == 200
    assert "binary_tensor_data" in json.loads(server.ask("GET", "/v2")[1])["extensions"]
    metadata = json.loads(server.ask("GET", server.route)[1])
    assert metadata["inputs"] == [{"name": "input", "datatype": "FP32", "shape": [-1, 1, 8, 8]}]
    assert metadata["outputs"] == [{"name": "output", "datatype": "FP32", "shape": [-1, 10]}]
    for path in ("/", "/v2/models/other/ready", f"{server.route}2", f"{server.route}/versions/2"):
        assert server.ask("GET", path)[0] == 404
    assert server.ask("GET", f"{server.route}/infer")[0] == 405


@pytest.mark.parametrize(
    ("body", "tail", "saying"),
    [
        (b'{"inputs": [', None, "not JSON"),
        (b"[" * 3000, None, "not JSON"),
        (b"[" + b"{}," * 5000 + b"{}]", None, "more parts"),
        (b"", None, "not JSON"),
        ({"inputs": 3}, None, "'inputs' must be a list"),
        (request(name="image"), None, "no input 'image'"),
        (request(shape=[1, 1, 8, 9]), None, "must be [1 to 4, 1, 8, 8]"),
        (request(shape=[5, 1, 8, 8]), None, "must be [1 to 4"),
        (request(shape=[-1, 1, 8, 8]), None, "must be [1 to 4"),
        (request(shape=None), None, "must be [1 to 4"),
        (request(datatype="FP16"), None, "must be FP32"),
        (request(data=[0.5] * 63), None, "63"),
        (request(data=[0.5] * 65), None, "65"),
        (request(data=["a"] * 64), None, "no FP32"),
        (request(data=[1e300] * 64), None, "no FP32"),
        (request() | {"outputs": [{"name": "logits"}]}, None, "no output 'logits'"),
        (binary(256), b"\0" * 255, "does not fit"),
        (binary(252), b"\0" * 252, "252"),
        (binary(256), b"\0" * 260, "belong to no tensor"),
        (binary(-1), b"\0" * 256, "does not fit"),
        (binary(256), b"\xff" * 256, "not finite"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_bad_request_gets_400_with_its_cause(server, body, tail, saying):
    code, answer, _ = server.infer(body, tail)
    assert code == 400
    assert saying in json.loads(answer)["error"]
    assert server.infer(request())[0] == 200


def test_mangled_requests_are_answered_and_harm_nobody(server):
    generator, sound = random.Random(1), json.dumps(request(data=[1] * 64)).encode()
    for _ in range(300):
        at = generator.randrange(90)
        piece = generator.choice([b"", b"[", b"]", b"0", b"-", b"e99", b"null", b'"', b"\xff"])
        assert server.infer(sound[:at] + piece + sound[at + generator.randrange(3) :])[0] in (
            200,
            400,
        )


def test_oversized_slow_and_vanishing_clients_do_not_hold_up_others(server):
    with opened(server, 1 << 40) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    body = json.dumps(request()).encode()
    for sent in (body[:10], body):
        with opened(server, len(body)) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.sendall(sent)
    with opened(server, 1000) as silent, opened(server, 1000) as trickling:
        with pytest.raises(OSError):
            for _ in range(100):
                trickling.sendall(b" ")
                assert server.infer(request())[0] == 200
                time.sleep(0.1)
        assert silent.recv(100) == b""


def test_headers_past_their_limit_are_refused(server):
    assert server.ask("GET", "/v2/health/ready", headers={"A": "a" * 60000})[0] == 200
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as client:
        client.sendall(b"GET /v2/health/ready HTTP/1.1\r\nA: " + b"a" * 2**16 + b"\r\n\r\n")
        assert client.recv(100)[:12] in (b"HTTP/1.1 400", b"HTTP/1.1 413")


@pytest.mark.skipif(SANITIZED, reason="too slow under the sanitizers")
def test_too_many_logits_are_not_written_as_json(trainmark):
    with serving(trainmark, *SMALL, "--classes=65537", "--max-batch=256") as server:
        code, body, _ = server.infer(request(256, data=[0] * 64 * 256))
    assert code == 400 and b"over 16777216 logits" in body


def test_batches_fill_the_queue_is_bounded_and_sigterm_drains_it(trainmark):
    limits = ("--max-batch=3", "--max-wait=50s", "--max-queue=3")
    with serving(trainmark, *SMALL, *limits) as server, ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda i: logits_of(server.infer(request(first=i))), range(3)))
        assert server.metrics()["batches_total{}"] == 1
        whole = logits_of(server.infer(request(3)))
        assert [logit for row in together for logit in row] == pytest.approx(whole, abs=1e-5)
        waiting = pool.submit(server.infer, request())
        wait_for(lambda: server.metrics()["queue_length{}"] == 1)
        assert server.metrics()['requests_total{outcome="served"}'] == 4
        assert server.stop().code == 0
        assert logits_of(waiting.result()) == pytest.approx(whole[:10], abs=1e-5)
    (record,) = trainmark.saved()
    assert (value(record, "served_requests"), value(record, "samples")) == (5, 7)


def test_overload_gets_503_and_the_server_recovers(trainmark):
    words = ("convnet", "--image-size=96", "--threads=1", "--max-batch=1", "--max-queue=2")
    with serving(trainmark, *words) as server:
        load = ("infer", "convnet", "--url", server.url, "--warmup=1")
        record = trainmark.record(*load, "--rate=20000", "--steps=201")
        refused = value(record, "failed_requests")
        assert refused == server.metrics()['requests_total{outcome="refused"}'] > 0
        assert value(record, "served_requests") == 200 - refused
        assert any("503, the queue is full" in warning for warning in record["warnings"])
        calm = trainmark.record(*load, "--steps=4")
        assert value(calm, "failed_requests") == 0
        assert 0 < value(calm, "service_time") < value(calm, "latency_mean")


@pytest.mark.parametrize("model", ["distilbert", "gpt2"])
def test_short_sequences_get_the_logits_of_their_own_tokens(trainmark, model):
    ids = [5, 9, 2, 7, 3]
    target = files.tensor("I64", [1, 5], ids) if model == "gpt2" else files.tensor("I64", [1], [1])
    tensors = {"input": files.tensor("I64", [1, 5], ids), "target": target}
    trainmark.record(
        "train", model, "--size=tiny", "--seq=8", "--batch=1", "--steps=1", "--tune=0", "--save=w"
    )
    words = ("--size=tiny", "--weights=w", "--threads=1")
    expected = written_logits(trainmark, model, tensors, *words)

    def tokens(data, name="input"):
        return {"name": name, "datatype": "INT64", "shape": [1, len(data)], "data": data}

    with serving(trainmark, model, *words, "--seq=8", "--max-batch=1") as server:
        assert logits_of(server.infer({"inputs": [tokens(ids)]})) == pytest.approx(
            expected, abs=1e-4
        )
        padded = [tokens([*ids, 1, 1]), tokens([1] * 5 + [0, 0], "attention_mask")]
        found = logits_of(server.infer({"inputs": padded}))
        assert found[: len(expected)] == pytest.approx(expected, abs=1e-4)
        for bad in ([-1], [1 << 40], [1] * 9):
            assert server.infer({"inputs": [tokens(bad)]})[0] == 400


def test_it_listens_on_loopback_alone_and_names_a_port_in_use(server, trainmark):
    assert f"0100007F:{server.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    trainmark.refuses("serve", *SMALL, f"--port={server.port}", saying="already in use")
    trainmark.refuses("serve", *SMALL, "--listen=everywhere", saying="--listen")
    trainmark.refuses("serve", "a3c", saying="cannot answer requests")
