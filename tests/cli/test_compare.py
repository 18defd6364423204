import json
import math

import pytest

from running import value
from stored import store, training


@pytest.fixture
def compare(trainmark):
    def run(a, b, *flags):
        store(trainmark.folder / "a", a)
        store(trainmark.folder / "b", b)
        return trainmark.record("compare", "a", "b", *flags)

    return run


def runs(*speeds, **settings):
    return [training(speed, **settings) for speed in speeds]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([100], [190], "faster"),
        ([190], [100], "slower"),
        ([100], [120], "inconclusive"),
        ([100], [100], "inconclusive"),
        ([100, 101, 99], [120, 121, 119], "faster"),
        ([100, 101, 99], [101, 102, 100], "same"),
        ([100, 130, 80], [120, 150, 95], "inconclusive"),
    ],
)
def test_verdicts(compare, a, b, verdict):
    assert compare(runs(*a), runs(*b))["verdict"] == verdict


def test_the_interval_is_welchs_with_room_for_drift(compare):
    # Equal spreads and counts on the log scale give four degrees of freedom, and t = 2.776.
    record = compare(runs(100, 110, 121), runs(200, 220, 242))
    welch, drift = math.log(1.1) * 2.776 * (2 / 3) ** 0.5, 1.96 * 0.05 * 2**0.5
    ratio, margin = record["metrics"]["ratio"], math.exp(math.hypot(welch, drift))
    assert (ratio["low"], ratio["value"], ratio["high"]) == pytest.approx(
        (2 / margin, 2, 2 * margin), rel=1e-3
    )


def test_a_disturbed_side_is_not_trusted(compare):
    slowed = runs(80, 81, 79)
    slowed[0]["steady"] = False
    assert compare(runs(100, 101, 99), slowed)["verdict"] == "inconclusive"


def test_cases_that_disagree_give_no_overall_winner(compare):
    a = runs(100, 100, 100, batch=1) + runs(100, 100, 100, batch=2)
    record = compare(a, runs(300, 300, 300, batch=1) + runs(50, 50, 50, batch=2))
    assert sorted(pair["verdict"] for pair in record["comparisons"]) == ["faster", "slower"]
    assert record["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"batch": 8}, ["batch is 4 in A and 8 in B", "--vary batch"]),
        ({"data_fingerprint": "x"}, ["data_fingerprint is synthetic in A"]),
        ({"workload_version": 2}, ["workload_version is 1 in A and 2 in B"]),
        ({"small": True}, ["small is none in A and yes in B"]),
        ({"origin": "predicted"}, ["origin is measured in A"]),
        ({"model": "vgg16"}, ["convnet has a result only in A", "vgg16 has a result only in B"]),
    ],
)
def test_unlike_cases_are_refused(trainmark, change, saying):
    store(trainmark.folder / "a", runs(100))
    store(trainmark.folder / "b", runs(200, **change))
    trainmark.refuses("compare", "a", "b", saying=saying)


def test_vary_allows_a_difference_and_prefers_an_exact_match(compare):
    a = runs(100, batch=4) + runs(150, batch=8)
    record = compare(a, runs(200, batch=4) + runs(300, batch=8), "--vary=batch,threads")
    assert [pair["ratio"]["value"] for pair in record["comparisons"]] == pytest.approx([2, 2])


def test_machine_settings_and_systems_are_listed_and_never_block(trainmark, compare):
    other = training(200, threads=64, data="/other/path", host="node2", batch=9)
    other["system"]["libraries"]["onednn"] = "3.9.0"
    record = compare(runs(100), [other], "--vary", "batch", "--price", "1000,4000")
    assert {row["name"] for row in record["comparisons"][0]["differences"]} == {
        "threads",
        "data",
        "batch",
    }
    assert {row["name"] for row in record["differences"]} == {"host", "onednn"}
    assert value(record, "ratio_per_price") == pytest.approx(0.5)
    page = (trainmark.folder / "trainmark-results/compare.html").read_text()
    assert all(part in page for part in ("is faster than", "3.9.0", "For the same money", "<svg"))


def test_the_operator_behind_a_gap_is_named(compare):
    slow = training(50)
    total = sum(kernel["seconds"] * kernel["uses"] for kernel in slow["kernels"])
    next(kernel for kernel in slow["kernels"] if kernel["op"] == "max_pool")["seconds"] += total
    first = compare(runs(100), [slow])["comparisons"][0]["operators"][0]
    assert (first["name"], first["share_of_gap"]) == ("max_pool", pytest.approx(1))


def test_sides_may_be_labels_or_files_of_lines(trainmark):
    before, after = runs(100, 101, 99, label="before"), runs(150, 151, 149, label="after")
    store(trainmark.folder / "trainmark-results", before + after)
    assert trainmark.record("compare", "before", "after")["verdict"] == "faster"
    (trainmark.folder / "lines").write_text("".join(json.dumps(r) + "\r\n" for r in after * 2))
    assert trainmark.record("compare", "lines", "before")["comparisons"][0]["a"]["runs"] == 3
    trainmark.refuses("compare", "before", "atfer", saying="atfer is neither")


@pytest.mark.parametrize(
    ("flag", "saying"),
    [
        ("--price=5", "two positive"),
        ("--price=1,000,2,000", "two positive"),
        ("--price=0,1", "two positive"),
        ("--vary=bacth", "Did you mean batch?"),
    ],
)
def test_bad_flags_are_refused(trainmark, flag, saying):
    store(trainmark.folder / "a", runs(100))
    trainmark.refuses("compare", "a", "a", flag, saying=saying)


def by_threads(*counts):
    return [training(100.0 * count, threads=count) for count in counts for _ in range(3)]


def test_cases_pair_one_to_one_and_the_most_threads_meet(compare):
    record = compare(by_threads(1, 8), by_threads(1, 16))
    assert [pair["ratio"]["value"] for pair in record["comparisons"]] == pytest.approx([1, 2])


def test_a_sweep_does_not_differ_from_part_of_itself(compare):
    record = compare(by_threads(1, 8), by_threads(8))
    assert (record["verdict"], len(record["not_compared"])) == ("same", 1)


def test_a_case_that_only_failed_forbids_a_verdict(trainmark, compare):
    failed = training(1, model="vgg16") | {"status": "failed", "message": "a wrong result"}
    record = compare(runs(100) + runs(5, model="vgg16"), [*runs(300), failed])
    assert record["verdict"] == "inconclusive"
    assert "B failed vgg16, batch 4: a wrong result." in trainmark("compare", "a", "b").stdout


def test_unlike_machines_are_not_pooled(trainmark):
    other = training(200, host="node2")
    other["system"]["cpu"] = "POWER9"
    store(trainmark.folder / "a", [*runs(100), other])
    trainmark.refuses("compare", "a", "a", saying=["unlike machines", "POWER9"])


def spending(records, metric, amounts, unit):
    for record, amount in zip(records, amounts, strict=True):
        record["metrics"][metric] = {"value": amount, "unit": unit}
    return records


def test_the_ratio_per_joule(trainmark, compare):
    a = spending(runs(100, 100, 100), "power", [50, 50, 50], "W")
    b = spending(runs(200, 200, 200), "power", [100, 125, 156.25], "W")
    record = compare(a, b)
    (pair,) = record["comparisons"]
    assert (pair["a"]["per_joule"], pair["b"]["per_joule"]) == pytest.approx((2, 1.6))
    ratio = record["metrics"]["ratio_per_joule"]
    assert (value(record, "ratio"), ratio["value"]) == pytest.approx((2, 0.8))
    # B's speed is steady, but its power is not: Student's t for three runs, and 5% of drift.
    margin = math.hypot(4.303 * math.log(1.25) / math.sqrt(3), 1.96 * 0.05)
    assert ratio["high"] == pytest.approx(0.8 * math.exp(margin), rel=0.01)
    assert "same energy, B does 0.80 times" in trainmark("compare", "a", "b").stdout


def test_a_gpu_s_energy_is_set_only_against_a_gpu_s(trainmark, tmp_path):
    store(tmp_path / "cpu", spending(runs(100), "power", [50], "W"))
    for name, joules in (("old", 0.3), ("new", 0.2)):
        on_gpu = spending(runs(900, device="cuda", gpu=name), "power", [50], "W")
        store(tmp_path / name, spending(on_gpu, "energy_per_sample", [joules], "J"))
    assert value(trainmark.record("compare", "old", "new"), "ratio_per_joule") == pytest.approx(1.5)
    assert value(trainmark.record("compare", "cpu", "new"), "ratio_per_joule") is None


def test_requests_to_a_server_have_a_short_name(compare):
    records = runs(9, 9, 9)
    for record in records:
        record["command"] = "infer"
    for record, clients in zip(records, (1, 2), strict=False):
        record["config"] = {"model": "m", "url": "http://a:1", "shapes": {}, "concurrency": clients}
    records[2]["config"] |= {"model": "m", "batch": 4, "size": "full"}
    assert [pair["name"] for pair in compare(records, records)["comparisons"]] == [
        "infer m, batch 4",
        "infer m over HTTP concurrency=1",
        "infer m over HTTP concurrency=2",
    ]
