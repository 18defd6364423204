"""Open-loop `infer`: against servers whose timing is known, and in its own process."""

import json
import socket
import statistics
from itertools import pairwise

import pytest

from processes import wait_for
from running import value
from servers import scripted, serving

SMALL = ("infer", "convnet", "--image-size=8", "--threads=1", "--tune=0")


def load(trainmark, server, *words, **options):
    return trainmark.record("infer", "m", "--url", server.url, *words, **options)


def test_p99_includes_the_requests_that_a_stall_delayed(trainmark):
    with scripted(seconds=lambda number: 0.5 if number == 100 else 0) as server:
        record = load(
            trainmark, server, "--rate=300", "--arrivals=constant", "--duration=2", "--warmup=0"
        )
    assert value(record, "requests") == 600
    # 150 requests arrive in the stall, and wait from 0.5 s down. A closed loop would see one.
    assert value(record, "latency_p99") > 0.47
    assert value(record, "latency_p95") > 0.39
    assert sum(latency > 0.25 for latency in record["series"]["latency"]) >= 74


def test_each_latency_is_that_of_a_queue_with_the_server_s_service_time(trainmark):
    service = 0.02
    with scripted(seconds=lambda _: service) as server:
        record = load(trainmark, server, "--rate=40", "--duration=2", "--warmup=0")
    # Lindley's recursion, over the arrivals that were scheduled.
    free_at, expected = 0, []
    for arrival in record["series"]["arrival_seconds"]:
        free_at = max(free_at, arrival) + service
        expected.append(free_at - arrival)
        # Two that arrive together may be taken in either order.
    series = record["series"]
    ends = sorted(map(sum, zip(series["arrival_seconds"], series["latency"], strict=True)))
    excess = [
        end - arrival - ideal
        for end, arrival, ideal in zip(ends, series["arrival_seconds"], expected, strict=True)
    ]
    assert max(expected) > 3 * service
    assert min(excess) > -1e-3
    assert statistics.median(excess) < service
    assert value(record, "latency_p99") is None
    assert "500" in record["metrics"]["latency_p99"]["reason"]


def test_failures_are_never_counted_as_served(trainmark):
    with scripted(code=lambda number: (200, 503, 200, 0)[number % 4]) as server:
        record = load(
            trainmark, server, "--rate=200", "--arrivals=constant", "--duration=0.5", "--warmup=0"
        )
    counts = [value(record, f"{kind}requests") for kind in ("", "served_", "failed_")]
    assert counts == [100, 50, 50]
    assert value(record, "throughput") <= 100.001
    assert record["series"]["latency"].count(None) == 50
    assert value(record, "queue_time") is None
    with scripted(code=lambda _: 500) as server:
        failed = load(trainmark, server, "--rate=50", "--duration=0.2", code=1)
    assert "500, out of luck" in failed["message"]
    assert value(failed, "throughput") is None


def test_only_a_model_s_own_answers_count(trainmark):
    with scripted() as server:
        server.answer = "<html>Please log in</html>"
        assert "no outputs" in load(trainmark, server, "--steps=3", code=1)["message"]
    with scripted() as server:
        counts = ("success", "cache_hit")
        server.statistics = lambda: {name: {"count": len(server.bodies)} for name in counts}
        assert "from its cache" in load(trainmark, server, "--steps=3", code=1)["message"]


@pytest.mark.parametrize(("each", "queue_time"), [(1000, pytest.approx(1e-6)), (-1000, None)])
def test_statistics_that_run_backwards_are_not_used(trainmark, each, queue_time):
    with scripted() as server:
        server.statistics = lambda: {
            "success": {"count": len(server.bodies)},
            "queue": {"ns": 10**6 + each * len(server.bodies)},
        }
        assert value(load(trainmark, server, "--steps=3"), "queue_time") == queue_time


def test_a_huge_error_is_not_parsed(trainmark):
    with scripted(code=lambda _: 500) as server:
        server.complaint["details"] = [0] * 2_000_001
        message = load(trainmark, server, "--steps=1", code=1)["message"]
    assert message.endswith("the server answered 500")


def test_a_server_that_dies_leaves_no_figures(trainmark):
    with serving(trainmark, "convnet", *SMALL[2:4]) as server:
        words = ("--url", server.url, "--duration=1.5", "--warmup=0")
        assert "no model called" in trainmark.record("infer", "resnet50", *words, code=1)["message"]
        assert "shape [1" in trainmark("infer", "convnet", *words, "--image-size=9").stderr
        client = trainmark.start("infer", "convnet", *words, "--json")
        wait_for(
            lambda: b'"inference_count":0'
            not in server.ask("GET", f"{server.route}/stats")[1].replace(b" ", b"")
        )
        server.stop()
        (record,) = trainmark.finish(client).records
    assert "stopped answering" in record["message"]
    assert value(record, "throughput") is None


def test_a_run_with_many_failures_is_not_compared(trainmark):
    with scripted(code=lambda number: 503 if number > 30 and number % 2 else 200) as server:
        for label in "ab":
            load(
                trainmark, server, "--steps=20" if label == "a" else "--steps=40", f"--out={label}"
            )
    assert trainmark("compare", "a", "a").code == 0
    assert trainmark("compare", "a", "b").code == 2


def test_a_generator_that_lags_says_so_and_the_lag_counts(trainmark):
    with scripted(seconds=lambda _: 0.02) as server:
        record = load(
            trainmark, server, "--rate=200", "--steps=21", "--warmup=1", "--concurrency=1"
        )
    assert value(record, "generator_lag") > 0.1
    assert value(record, "latency_mean") > 0.1
    assert any("generator itself lagged" in warning for warning in record["warnings"])


def test_a_server_that_hangs_or_is_not_there_ends_the_run(trainmark):
    with scripted(seconds=lambda number: 30 if number == 5 else 0) as server:
        words = ("--rate=100", "--steps=20", "--warmup=0", "--request-timeout=1", "--timeout=20")
        assert value(load(trainmark, server, *words), "failed_requests") == 15
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert (
            "no HTTP server answers"
            in trainmark.record("infer", "m", "--url", url, code=1)["message"]
        )


def test_requests_follow_the_server_s_metadata(trainmark):
    inputs = [
        {"name": "ids", "datatype": "INT32", "shape": [-1, -1]},
        {"name": "mask", "datatype": "BOOL", "shape": [-1, 2]},
    ]
    with scripted(inputs=inputs) as server:
        trainmark.record(
            "infer", "m", f"--url={server.url}/v2/models/m/versions/7/infer", "--seq=3", "--steps=1"
        )
        assert server.last_path == "/v2/models/m/versions/7/infer"
        assert "--seq" in trainmark("infer", "m", "--url", server.url).stderr
    assert json.loads(server.bodies[0])["inputs"] == [
        {"name": "ids", "datatype": "INT32", "shape": [1, 3], "data": [1, 1, 1]},
        {"name": "mask", "datatype": "BOOL", "shape": [1, 2], "data": [True, True]},
    ]


@pytest.mark.parametrize(
    ("shape", "warns"), [([8, 3, 2, 2], True), ([1, 3, 2, 2], False), ([3, 2, 2], False)]
)
def test_a_server_s_fixed_batch_is_pointed_out(trainmark, shape, warns):
    with scripted(inputs=[{"name": "x", "datatype": "FP32", "shape": shape}]) as server:
        warnings = " ".join(load(trainmark, server, "--steps=1")["warnings"])
    assert ("fixes its input's first axis" in warnings) == warns


def test_arrivals_are_poisson_and_latency_is_queue_and_service(trainmark):
    record = trainmark.record(
        *SMALL, "--rate=2000", "--duration=1", "--max-queue=10000", "--max-batch=2"
    )
    gaps = [b - a for a, b in pairwise(record["series"]["arrival_seconds"])]
    # An exponential's deviation equals its mean. Both bounds are four standard errors.
    assert statistics.mean(gaps) == pytest.approx(1 / 2000, rel=0.09)
    assert statistics.stdev(gaps) == pytest.approx(1 / 2000, rel=0.13)
    parts = value(record, "queue_time") + value(record, "service_time")
    assert value(record, "latency_mean") == pytest.approx(parts)
    assert value(record, "latency_p99") >= value(record, "latency_p50")


def test_max_wait_fills_batches_and_a_full_queue_refuses(trainmark):
    words = (*SMALL, "--arrivals=constant", "--warmup=0", "--max-batch=4")
    waited = trainmark.record(*words, "--rate=100", "--steps=16", "--max-wait=10s")
    assert value(waited, "mean_batch") == 4
    assert value(waited, "queue_time") >= 0.0149
    flooded = trainmark.record(*words, "--rate=1e6", "--steps=5000", "--max-queue=4")
    assert value(flooded, "failed_requests") > 0
    assert value(flooded, "served_requests") + value(flooded, "failed_requests") == 5000


def test_the_search_ends_between_a_rate_that_met_the_limit_and_one_that_did_not(trainmark):
    words = (*SMALL, "--max-batch=2")
    record = trainmark.record(*words, "--p99=2s", "--duration=0.05")
    trials = list(zip(record["series"]["trial_rate"], record["series"]["trial_met"], strict=True))
    assert value(record, "max_rate") == max(rate for rate, met in trials if met)
    assert value(record, "failing_rate") == min(rate for rate, met in trials if not met)
    assert value(record, "failing_rate") <= 1.05 * value(record, "max_rate")
    assert value(record, "latency_p99") <= 2
    assert "requests/s with 99% answered" in trainmark("report").stdout
    assert "one request alone takes" in trainmark.record(*words, "--p99=1us", code=1)["message"]


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        (("--rate=0",), "--rate"),
        (("--rate=1e6", "--duration=100"), "20000000 requests"),
        (("--p99=soon",), "--p99"),
        (("--p99=50",), "needs a unit, as in 50ms"),
        (("--url=127.0.0.1/v2/models/other/infer",), "names the model other"),
        (("--rate=5", "--outputs=o"), "--outputs does not go with --rate"),
        (("--url=https://127.0.0.1",), "only plain http"),
        (("--url=http://",), "not of the form"),
    ],
)
def test_bad_flags(trainmark, words, saying):
    trainmark.refuses(*SMALL, *words, saying=saying)


def test_the_flag_decides_how_tensors_are_sent(trainmark):
    sent = {}
    for form in ("json", "binary"):
        with scripted() as server:
            record = load(trainmark, server, f"--tensors={form}", "--duration=0.1")
        assert record["config"]["tensors"] == form
        sent[form] = server.bodies[0]
    assert len(json.loads(sent["json"])["inputs"][0]["data"]) == 2
    assert json.loads(sent["binary"][:-8])["inputs"][0]["parameters"] == {"binary_data_size": 8}


def test_a_model_whose_request_would_be_too_large_is_declined(trainmark):
    with scripted(inputs=[{"name": "x", "datatype": "FP32", "shape": [-1, 8192, 8193]}]) as server:
        assert "over 67108864 numbers" in load(trainmark, server, code=3)["message"]
    assert not server.bodies
