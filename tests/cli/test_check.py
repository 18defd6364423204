"""`check`, on generated fleets, and the suite `accept` on one node."""

import copy

import pytest

from fleets import fleet, links
from running import MODEST_PEAK, SANITIZED
from stored import store


def found(record, kind="problems"):
    return {(note["kind"], note["host"], note.get("gpu", note.get("to"))) for note in record[kind]}


def check(trainmark, records, *words, code=1):
    store(trainmark.folder / "f", records)
    return trainmark.record("check", "f", *words, code=code)


def test_every_plant_in_a_large_fleet_is_found_and_nothing_else(trainmark, tmp_path):
    nodes = 100 if SANITIZED else 1000
    slow = {("n0007", "compute", 1): 0.88, ("n0051", "memory", 0): 0.5}
    records = fleet(nodes, speed=lambda *unit: slow.get(unit, 1))
    for record in records:
        host, config = record["system"]["host"], record["config"]
        record["system"]["nvidia_driver"] = "535.10" if host == "n0033" else "550.54"
        if (host, config["probe"], config["gpu_number"]) == ("n0060", "compute", 0):
            record |= {"status": "failed", "message": "a result differed"}
    records = [
        r for r in records if r["run"]["id"] != "n0070memory1" and r["system"]["host"] != "n0080"
    ]
    records.append(links(nodes, lambda a, b: 0.6 if (a, b) == (3, 9) or 20 in (a, b) else 1))
    record = check(trainmark, records, f"--expect=n[0000-{nodes:04}]", "--bad-hosts=bad")
    assert found(record) == {
        ("slow", "n0007", 1),
        ("slow", "n0051", 0),
        ("failed", "n0060", 0),
        ("missing", "n0070", None),
        ("missing", "n0080", None),
        ("missing", f"n{nodes:04}", None),
        ("link", "n0003", "n0009"),
        ("port", "n0020", None),
    }
    assert record["odd_settings"] == [
        {"name": "nvidia_driver", "usual": "550.54", "value": "535.10", "hosts": ["n0033"]}
    ]
    bad = ["n0007", "n0020", "n0051", "n0060", "n0070", "n0080", f"n{nodes:04}"]
    assert (tmp_path / "bad").read_text().split() == record["bad_hosts"] == bad
    assert (tmp_path / "f" / "check.html").read_text().count("</title></rect>") == 3 * (nodes + 1)


def test_a_uniformly_slow_fleet_fails_only_its_specification(trainmark, tmp_path):
    assert check(trainmark, fleet(5, speed=lambda *_: 0.9), code=0)["verdict"] == "pass"
    (tmp_path / "s.yaml").write_text(
        "results:\n- {probe: compute, gpu: H100, at-least: 600 TFLOP/s}\n"
        "- {probe: memory, At_Least: 2.7TB/s}\n"
        "system: {nvidia_driver: 550}\n"
    )
    record = check(trainmark, [], "--spec=s.yaml")
    assert {(note["kind"], note["expected"]) for note in record["problems"]} == {("spec", 600e12)}
    assert (len(record["problems"]), len(record["bad_hosts"])) == (10, 5)
    assert check(trainmark, [], "--spec=s.yaml", "--tolerance=0.15", code=0)["verdict"] == "pass"
    (tmp_path / "s.yaml").write_text("system: {nvidia_driver: 55}")
    assert len(check(trainmark, [], "--spec=s.yaml")["problems"]) == 5


@pytest.mark.parametrize(
    "options",
    [{"noise": 0.04}, {"width": 0.2, "speed": lambda host, *_: 1 - 0.1 * (host == "n0001")}],
)
def test_noise_raises_doubts_and_blames_no_node(trainmark, options):
    record = check(trainmark, fleet(40, **options), code=0)
    assert (record["verdict"], record["bad_hosts"]) == ("inconclusive", [])
    assert record["doubts"][0]["rerun"][-2:] == ["--out=f", "--repeat=5"]


def test_too_little_data_is_inconclusive(trainmark, tmp_path):
    assert check(trainmark, fleet(2, gpus=1), code=0)["verdict"] == "inconclusive"
    (tmp_path / "s.yaml").write_text("results: [{train: resnet50, batch: 8, at-least: 5}]")
    doubt = check(trainmark, [], "--spec=s.yaml", code=0)["doubts"][0]
    assert doubt["rerun"] == ["trainmark", "train", "resnet50", "--batch=8", "--out=f"]


def test_a_later_run_clears_a_node_and_names_stay_text(trainmark, tmp_path):
    records = fleet(4, speed=lambda host, *_: 0.5 if host == "n0002" else 1)
    for record in records:
        record["system"]["host"] = record["system"]["host"].replace("n0002", "<blink>\x1b[2J")
    check(trainmark, records)
    said = trainmark("check", "f").stdout
    assert "trainmark probe compute --out=f   # on <blink>" in said and "\x1b" not in said
    trainmark("report", "f")
    assert all(
        "<blink>" not in (tmp_path / "f" / page).read_text()
        for page in ("check.html", "report.html")
    )
    again = fleet(1)
    for record in again:
        record["system"]["host"] = "<blink>\x1b[2J"
        record["run"] |= {
            "id": "x" + record["run"]["id"],
            "invocation": "later",
            "started": "2099-01-01T00:00:00Z",
        }
    assert check(trainmark, again, code=0)["verdict"] == "pass"


def test_bad_input(trainmark, tmp_path):
    store(tmp_path / "f", fleet(3))
    for text, saying in (
        ("results:\n- {probe: memory, at-least: 25G}", ["s.yaml:2", "25Gbit or 25GB/s"]),
        ("results:\n- {probe: memory, at-least: 3000}", "needs its unit"),
        ("results:\n- {probe: memory, at-least: 3 TFLOP/s}", "is in B/s"),
        ("results:\n- {probe: memory, at-lest: 3}", "'at-least' or 'at-most'"),
        ("results:\n- {probe: memory, precison: fp16, at-least: 3GB/s}", "setting 'precison'"),
        ("results:\n- {train: resnet50, at-least: 18,000}", "has no comma"),
        ("system:\n  nvidia_driver:", "expected a line such as"),
        ("result: []", "only 'results' and 'system'"),
    ):
        (tmp_path / "s.yaml").write_text(text)
        trainmark.refuses("check", "f", "--spec=s.yaml", saying=saying)
    trainmark.refuses("check", "f", "--expect=n[1-", saying="--expect")
    trainmark.refuses("check", "f", "--expect=n[1-60000]x[1-60000]", saying="65536 hosts")
    trainmark.refuses("check", "f", "--bad-hosts=s.yaml", saying="left as it is")
    (tmp_path / "hosts").write_text("n0000 slots=8\n")
    trainmark.refuses("check", "f", "--bad-hosts=hosts", saying="left as it is")
    trainmark.refuses("check", "none", saying="none")


def test_cases_for_every_node_run_here_and_those_for_all_are_left_out(trainmark, tmp_path):
    planned = trainmark.record("run", "accept", "--dry-run")["planned"]
    assert [case["config"].get("probe") for case in planned] == [
        "compute",
        "memory",
        "bus",
        "storage",
        None,
    ]
    (tmp_path / "s.yaml").write_text(
        "cases:\n- {probe: memory, on: every-node, duration: 0.1}\n"
        "- {probe: network, on: all-nodes}\n"
    )
    assert "Next: trainmark check" in trainmark("run", "s.yaml", *MODEST_PEAK).stdout
    assert trainmark.record("check")["fleet"]["hosts"] == [trainmark.saved()[0]["system"]["host"]]
    (tmp_path / "s.yaml").write_text("cases:\n- {probe: memory, on: each}\n")
    trainmark.refuses("run", "s.yaml", saying="s.yaml:2: on")


@pytest.mark.parametrize(
    ("nodes", "speed", "ports"),
    [
        (3, lambda *ends: 0.1 if 0 in ends else 1, ["n0000"]),
        (4, lambda *ends: 0.1 if 0 in ends else 1, ["n0000"]),
        (16, lambda *ends: 0.1 if min(ends) < 5 else 1, [f"n000{i}" for i in range(5)]),
        (16, lambda a, b: 0.1 if a // 8 != b // 8 else 1, []),
    ],
)
def test_slow_links_are_found_where_they_are_most(trainmark, nodes, speed, ports):
    record = check(trainmark, [links(nodes, speed)])
    assert record["bad_hosts"] == ports
    assert all(note["rerun"][-1] == "--out=f" for note in record["problems"])


def test_slow_nodes_are_found_where_they_are_most_or_measure_nothing(trainmark):
    speeds = dict.fromkeys(["n0001", "n0002", "n0003", "n0004"], 0.5) | {"n0000": 0}
    record = check(trainmark, fleet(8, speed=lambda host, *_: speeds.get(host, 1)))
    assert record["bad_hosts"] == sorted(speeds)


def later(record, **config):
    again = copy.deepcopy(record) | {"status": "ok"}
    again["config"] |= config
    again["run"] |= {"id": "again", "invocation": "later", "started": "2099-01-01T00:00:00Z"}
    return again


def test_a_smaller_test_clears_no_failure(trainmark):
    whole, records = links(8) | {"status": "failed", "message": "it hung"}, fleet(8)
    for record in records:
        record["config"]["soak"] = 300
    records[0] |= {"status": "failed", "message": "a result differed"}
    smaller = [later(whole, nodes=2, ranks=2, pairs=False), later(records[0], soak=5)]
    smaller[1]["run"]["id"] = "briefly"
    problems = found(check(trainmark, [whole, *records, *smaller]))
    assert {("failed", "all nodes", None), ("failed", "n0000", 0)} <= problems


def test_links_that_could_not_be_tested_are_a_doubt(trainmark):
    untested = links(4) | {"status": "unsupported", "message": "there is no MPI"}
    assert "no MPI" in check(trainmark, [*fleet(4), untested], code=0)["doubts"][0]["text"]


def test_each_path_is_judged_by_itself(trainmark):
    records = fleet(6, gpus=1, speed=lambda host, *_: 0.1 if host == "n0004" else 1)[1::2]
    fast = fleet(6, gpus=1, speed=lambda *_: 6)[1::2]
    for path, some in (("/nfs", records), ("/nvme", fast)):
        for record in some:
            record["config"]["path"] = path
            record["run"]["id"] += path[1:]
    (problem,) = check(trainmark, records + fast)["problems"]
    assert problem["host"] == "n0004" and "/nfs" in problem["text"]


def test_expected_names_may_lack_the_domain_but_not_have_another(trainmark):
    records = fleet(3)
    for record in records:
        record["system"]["host"] += ".rack1"
    check(trainmark, records, "--expect=N000[0-2]", code=0)
    assert check(trainmark, [], "--expect=n0000.rack[1-2]")["bad_hosts"] == ["n0000.rack2"]


@pytest.mark.parametrize(
    "text",
    ["results: [{probe: compute, gpu: H200, at-least: 1 TFLOP/s}]", "system: {NVIDIA-driver: 560}"],
)
def test_other_hardware_than_was_promised_fails(trainmark, tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    assert {kind for kind, *_ in found(check(trainmark, fleet(3), "--spec=s.yaml"))} == {"spec"}


def test_hosts_that_cannot_be_used_never_mean_this_one(trainmark):
    trainmark.refuses("run", "accept", "--dry-run", "--hostfile=none", saying="--hostfile")
    trainmark.refuses("run", "accept", "--dry-run", "--hosts=n[1-", saying="--hosts")
    assert not trainmark.record("run", "accept", "--dry-run", "--hosts=far")["planned"]


def test_bad_hosts_replaces_a_list_of_any_hosts_and_records_it(trainmark, tmp_path):
    store(tmp_path / "f", fleet(4))
    (tmp_path / "list").write_text("a\n" * (2**23 + 1))
    trainmark.refuses("check", "f", "--bad-hosts=list", saying="left as it is")
    for earlier in ("", "n0002\n", "gpu-b7.site\nip-10-0-3-7\n"):
        (tmp_path / "list").write_text(earlier)
        record = trainmark.record("check", "f", "--expect=n[0000-0004]", "--bad-hosts=list", code=1)
        assert record.get("replaced_list", "") == earlier
        assert (tmp_path / "list").read_text() == "n0004\n"


@pytest.mark.parametrize(("speed", "kind"), [(0.4, "slow"), (1, "unjudged")])
def test_a_result_with_a_huge_interval_must_be_measured_again(trainmark, tmp_path, speed, kind):
    records = fleet(5, gpus=1, noise=0)
    metric = records[0]["metrics"]["flop_rate"]
    metric |= {"value": speed * 600e12, "low": 60e12, "high": 900e12}
    (tmp_path / "s.yaml").write_text("results: [{probe: compute, at-least: 600 TFLOP/s}]")
    record = check(trainmark, records, "--spec=s.yaml", code=0)
    assert (record["verdict"], record["bad_hosts"]) == ("inconclusive", [])
    assert [doubt["kind"] for doubt in record["doubts"]] == [kind, kind.replace("slow", "spec")]
    for doubt in record["doubts"]:
        assert doubt["text"].endswith("(10% to 150% of it): measure it again")
        assert (doubt["host"], doubt["rerun"][-1]) == ("n0000", "--repeat=5")
