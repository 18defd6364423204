"""`predict`, against published runs and the textbook's all-reduce."""

import statistics

import pytest

from running import value
from stored import store, training

# Horovod on servers of four Pascal GPUs and 25 Gbit/s, at batch 64. In images/s: one GPU, and 16
# with NCCL over TCP and over RDMA (its README of 2017). Then the efficiency on 512
# (its docs/benchmarks.rst).
HOROVOD = {
    "inception_v3": (134.4, 1990.7, 2022.6, 0.90),
    "resnet101": (119.4, 1685.1, 1746.2, 0.90),
    "vgg16": (130.9, 1308.7, 1787.4, 0.68),
}
FITTED = {("vgg16", 1), ("inception_v3", 2), ("resnet101", 2)}
# NVIDIA's DeepLearningExamples: BERT-large on DGX A100s, in sequences/s by nodes.
BERT = {1: 4553, 2: 9191, 4: 18119, 8: 35774, 16: 70555, 32: 138294}
RESNET = ("predict", "resnet50", "--batch=32", "--throughput=400")
GRADIENT_BYTES = 4 * 25557032


def rates(records):
    return [value(record, "throughput") for record in records]


def test_horovod_s_published_runs(trainmark):
    errors, linear = {}, {}
    for model, (one, tcp, rdma, efficiency) in HOROVOD.items():
        words = (
            "predict",
            model,
            "--batch=64",
            f"--throughput={one}",
            "--ranks-per-node=4",
            "--link=25Gbit",
        )
        found = rates(trainmark.records(*words, "--ranks=16,512", "--network=tcp,ib"))
        for row, (predicted, real, ranks) in enumerate(
            ((found[0], tcp, 16), (found[1], rdma, 16), (found[3], 512 * one * efficiency, 512)), 1
        ):
            errors[model, row], linear[model, row] = (
                abs(predicted / real - 1),
                abs(ranks * one / real - 1),
            )
    for rows in (errors.keys(), errors.keys() - FITTED):
        ours, naive = (statistics.mean(side[row] for row in rows) for side in (errors, linear))
        print(f"{len(rows)} rows: {ours:.1%}, and {naive:.1%} for linear scaling")
        assert ours < 0.1 and ours <= naive / 2


def test_bert_large_on_infiniband(trainmark):
    words = (
        "predict",
        "bert-large",
        "--seq=128",
        "--batch=256",
        "--global-batch=65536",
        f"--node-throughput={BERT[1]}",
    )
    found = trainmark.records(
        *words, "--ranks-per-node=8", "--nodes=2,4,8,16,32", "--link=8x200Gbit", "--network=ib"
    )
    assert rates(found) == pytest.approx(list(BERT.values())[1:], rel=0.03)


def test_without_overlap_a_ring_costs_what_the_textbook_says(trainmark):
    words = (*RESNET, "--link=1Gbit", "--network=ib", "--overlap=no", "--ranks=4")
    whole, halved = trainmark.records(*words, "--compress=none,fp16")
    ring = 2 * 3 / 4 * GRADIENT_BYTES / value(whole, "busbw")
    assert value(whole, "communication_exposed") == pytest.approx(ring, rel=0.01)
    assert value(halved, "communication_exposed") == pytest.approx(ring / 2, rel=0.01)
    assert (whole["origin"], whole["verdict"]) == ("predicted", "network")
    figure = whole["metrics"]["throughput"]
    assert figure["low"] < figure["value"] < figure["high"]
    assert value(whole, "epoch_time") == pytest.approx(1281167 / figure["value"])


def test_tcp_stops_at_a_few_gigabytes_a_second(trainmark):
    records = trainmark.records(*RESNET, "--ranks=8", "--link=10Gbit,400Gbit", "--network=tcp,ib")
    slow_tcp, _, fast_tcp, fast_ib = (value(record, "busbw") for record in records)
    assert 0.9e9 < slow_tcp < 1.25e9 and fast_tcp < 6e9 and fast_ib > 40e9


def test_a_measured_link_s_shortfall_carries_over(trainmark, tmp_path):
    run = training(100, model="resnet20", batch=8, ranks=2, nodes=2) | {"transport": "tcp:eth0"}
    run["metrics"] |= {
        "bytes_sent": {"value": 1e6, "unit": "B"},
        "communication": {"value": 0.02, "unit": "s"},
    }
    store(tmp_path / "trainmark-results", [run])
    record = trainmark.record(
        "predict", "resnet20", "--nodes=2", "--link=2Gbit", "--measured-link=1Gbit"
    )
    assert value(record, "busbw") == pytest.approx(2 * 50e6, rel=0.03)


def test_a_bus_or_storage_caps_the_rate(trainmark):
    words = (*RESNET, "--ranks=4", "--link=100Gbit", "--network=ib")
    floats, bytes_ = trainmark.records(*words, "--bus=50MB/s", "--transfer=float32,uint8")
    assert (floats["verdict"], value(floats, "throughput")) == (
        "bus",
        pytest.approx(4 * 50e6 / (3 * 224 * 224 * 4), rel=0.01),
    )
    assert value(bytes_, "throughput") == pytest.approx(4 * value(floats, "throughput"))
    stored = trainmark.record(*words, "--storage=10MB/s", "--sample-size=100kB")
    assert (stored["verdict"], value(stored, "throughput")) == ("storage", pytest.approx(100))


def test_strong_scaling_stops_paying(trainmark):
    record = trainmark.record(
        *RESNET, "--ranks=2", "--global-batch=1024", "--link=10Gbit", "--network=tcp"
    )
    # Where a rank computes for about as long as the all-reduce takes, 0.2 s.
    assert 8 <= value(record, "paying_ranks") <= 32


def test_it_starts_from_a_record_and_is_never_drawn_as_measured(trainmark, tmp_path):
    store(tmp_path / "trainmark-results", [training(100, model="resnet20", batch=8)])
    trainmark.refuses("predict", "resnet20", "--nodes=2", saying="probe network")
    for _ in range(2):
        one, _ = trainmark.records("predict", "resnet20", "--nodes=1,4", "--link=1Gbit")
        assert value(one, "throughput") == pytest.approx(100)
    findings = trainmark.record("report")["findings"]
    assert any(line.startswith("Predicted") for line in findings)
    assert any("trains at 100 samples/s" in line and "fastest" not in line for line in findings)
    assert "stroke-dasharray" in (tmp_path / "trainmark-results" / "report.html").read_text()


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ((*RESNET, "--link=25G"), ["25Gbit", "25GB/s"]),
        ((*RESNET, "--link=25gb"), ["25Gbit", "25GB/s"]),
        ((*RESNET, "--link=fast"), "not a rate"),
        ((*RESNET, "--link=1Gbit", "--ranks=64", "--global-batch=8"), "without a sample"),
        (("predict", "resnet50"), "Run 'trainmark train resnet50'"),
        (("predict", "a3c", "--throughput=1", "--link=1Gbit"), "cannot be replayed"),
        (("predict",), "needs a model"),
    ],
)
def test_too_little_or_unclear_input(trainmark, words, saying):
    trainmark.refuses(*words, saying=saying)


def test_the_known_run_is_not_moved_to_the_link_that_is_asked_about(trainmark, tmp_path):
    node = ("predict", "resnet50", "--batch=64", "--node-throughput=7000", "--ranks-per-node=8")
    slow, fast = rates(trainmark.records(*node, "--ranks=8", "--local-link=1GB/s,230GB/s"))
    assert slow < 0.5 * fast and fast == pytest.approx(7000, rel=0.01)
    run = training(3000, model="resnet50", batch=64, ranks=2, nodes=2)
    store(tmp_path / "trainmark-results", [run])
    words = ("predict", "resnet50", "--nodes=2", "--network=ib", "--measured-link=100Gbit")
    slow, same = rates(trainmark.records(*words, "--link=5Gbit,100Gbit"))
    assert slow < 0.5 * same and same == pytest.approx(3000, rel=0.01)


def test_the_cost_of_an_epoch(trainmark):
    # The storage gives 100 samples/s, so an epoch takes two hours, on two nodes at 15 an hour.
    words = (*RESNET, "--nodes=2", "--ranks-per-node=4", "--link=100Gbit", "--network=ib")
    words += ("--storage=10MB/s", "--sample-size=100kB", "--samples=720000", "--price=15")
    assert value(trainmark.record(*words), "epoch_cost") == pytest.approx(60)
    assert trainmark(*words).stdout.splitlines()[1].endswith(" 60.0")
    unknown = trainmark.record("predict", "convnet", "--throughput=9", "--ranks=1", "--price=2")
    assert value(unknown, "epoch_cost") is None and "--samples" in unknown["warnings"][-1]
