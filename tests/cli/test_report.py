import copy
import csv
import json
import random
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from running import MODEST_PEAK
from stored import store, training

HOSTILE = "=1+1,\"'</title></svg><script>x</script>&amp;\x1b[2J\n\uffff"
SHOWN = HOSTILE.translate({0x1B: "?", 0x0A: "?"}).replace("\uffff", "???")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def sweep(**settings):
    return [training(100.0 * batch, batch=batch, **settings) for batch in (1, 2, 4)]


def test_the_report_opens_with_findings_and_cites_its_commands(trainmark):
    folder = store(trainmark.folder / "trainmark-results", [*sweep(), training(440, batch=4)])
    findings = trainmark.record("report")["findings"]
    assert findings[0].startswith("convnet, batch 4, trains at 420 samples/s, 50% of")
    text = Page(folder / "report.html").text
    assert (
        text.index(findings[0]) < text.index("Throughput against batch") < text.index("The machine")
    )
    assert "trainmark train convnet --image-size 8" in text
    assert trainmark("report").stderr == ""


def test_axes_are_labelled_and_only_estimates_are_hatched(trainmark):
    def charts(name, records):
        folder = store(trainmark.folder / name, records)
        trainmark.record("report", name, "--svg")
        return {path.name[3:]: path.read_text() for path in (folder / "charts").iterdir()}

    measured, predicted = charts("m", sweep()), charts("p", sweep(origin="predicted"))
    assert not any("hatch" in svg or "dasharray" in svg for svg in measured.values())
    assert all("hatch" in svg or "dasharray" in svg for svg in predicted.values())
    chart = ElementTree.fromstring(measured["throughput-against-batch-convnet.svg"])
    assert {"1", "2", "4", "0", "400", "batch", "samples/s"} <= {node.text for node in chart}


def test_csv_has_a_row_for_each_metric(trainmark):
    records = sweep()
    store(trainmark.folder / "r", records)
    rows = list(csv.DictReader(trainmark("report", "r", "--csv", "-").stdout.splitlines()))
    assert len(rows) == sum(len(record["metrics"]) for record in records)
    speeds = {
        (r["batch"], r["value"], r["low"], r["unit"]) for r in rows if r["metric"] == "throughput"
    }
    assert ("2", "200", "199", "samples/s") in speeds


def test_users_text_stays_text_everywhere(trainmark):
    records = sweep(label=HOSTILE, host=HOSTILE) + sweep(model=HOSTILE)
    records[0]["run"]["command_line"] += ["--label", HOSTILE]
    records[0]["warnings"] = [HOSTILE]
    folder = store(trainmark.folder / "r", records)
    outputs = [
        trainmark("report", "r", "--csv", "--svg"),
        trainmark("compare", "r", "r", "--out=r"),
    ]
    for outcome in outputs:
        assert outcome.code == 0
        assert "\x1b" not in outcome.stdout + outcome.stderr
    for name in ("report.html", "compare.html"):
        page = Page(folder / name)
        assert "script" not in page.tags
        assert SHOWN in page.text
    for path in (folder / "charts").iterdir():
        assert not any("script" in node.tag for node in ElementTree.parse(path).iter())
    rows = list(csv.DictReader((folder / "report.csv").read_text().splitlines()))
    assert {row["label"] for row in rows} == {"", "'" + SHOWN}


def test_damaged_and_foreign_files_are_named_and_passed_over(trainmark):
    folder = store(trainmark.folder / "r", sweep())
    whole = json.dumps(training(1))
    strays = {
        "cut.json": whole[:-300],
        "empty.json": "",
        "package.json": '{"name": "x"}',
        "list.json": "[1, 2]",
        "deep.json": '{"a":' * 100_000,
        "notes.txt": "hello",
    }
    for name, content in strays.items():
        (folder / name).write_text(content)
    (folder / "pretty.json").write_text("\ufeff" + json.dumps(training(5, batch=3), indent=2))
    (folder / ".x.json.1.part").write_text(whole[:50])
    outcome = trainmark("report", "r", "--json")
    assert outcome.records[0]["metrics"]["records"]["value"] == 4
    assert sum("passed over" in line for line in outcome.stderr.splitlines()) == len(strays)
    assert all(f"r/{name} was passed over" in outcome.stderr for name in strays)


def test_a_newer_schema_and_an_empty_folder_are_refused(trainmark):
    store(trainmark.folder / "r", [])
    trainmark.refuses("report", "r", saying="holds no records")
    trainmark.refuses("report", "nowhere", saying="nowhere: No such file")
    store(trainmark.folder / "r", [*sweep(), training(1) | {"schema": 2}])
    for words in (["report", "r"], ["compare", "r", "r"], ["run", "--resume", "--out=r"]):
        trainmark.refuses(*words, saying=["has schema 2", "newer"])


def test_a_report_of_many_records_stays_short(trainmark):
    records = [
        training(100 + i % 7, host=f"node{i % 100}", batch=1 + i // 100) for i in range(1000)
    ]
    folder = store(trainmark.folder / "r", records)
    assert len(trainmark.record("report", "r")["findings"]) < 5
    assert (folder / "report.html").stat().st_size < 100_000
    assert "The first 60 of 1000 cases" in Page(folder / "report.html").text


def spoil(node, generator):
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys:
        if generator.random() < 0.06 and key not in ("schema", "command", "status"):
            node[key] = generator.choice([None, "x", -1, 0, 1e308, 1e-308, [], {}, [[]], True])
        elif isinstance(node[key], dict | list):
            spoil(node[key], generator)


@pytest.fixture
def real_records(trainmark):
    trainmark.record("train", "convnet", "--batch=2", "--image-size=8", "--steps=4", "--profile")
    trainmark.records("probe", "compute,memory", "--duration=0.05", "--soak", *MODEST_PEAK)
    trainmark.record("compare", "trainmark-results", "trainmark-results", "--price=1,2")
    return trainmark.saved()


def test_records_with_values_of_the_wrong_kind_never_crash(trainmark, real_records):
    for seed in range(40):
        records = copy.deepcopy(real_records)
        for record in records:
            spoil(record, random.Random(seed))
        (trainmark.folder / "odd").write_text("\n".join(map(json.dumps, records)))
        for words in (["report", "odd", "--csv"], ["compare", "odd", "trainmark-results"]):
            outcome = trainmark(*words, "--out=out")
            assert outcome.code in (0, 2), (seed, outcome.stderr)


def test_a_damaged_line_costs_only_itself(trainmark):
    lines = [json.dumps(record) for record in sweep()]
    (trainmark.folder / "all").write_text(f"{lines[0]}\n{lines[1][:500]}\n{lines[2]}\n")
    record = trainmark.record("report", "all")
    assert record["metrics"]["records"]["value"] == 2
    assert record["warnings"] == ["all, line 2, was passed over: damaged or cut short."]
    trainmark.refuses("report", ".", "--csv", "all", saying="would overwrite records")


def test_repeated_times_to_accuracy_are_all_told(trainmark):
    records = [training(100, target_accuracy=0.9) for _ in range(2)]
    for record, seconds in zip(records, (12, 40), strict=True):
        record["metrics"]["time_to_target"] = {"value": seconds, "unit": "s"}
        record["metrics"]["accuracy"] = {"value": 0.91, "unit": "1"}
    store(trainmark.folder / "r", records)
    assert "in 12.0 s to 40.0 s, over 2 runs" in trainmark("report", "r").stdout


OLYMPIC = "The olympic mean, without the fastest and the {}, is 40.0 s."
NO_OLYMPIC = "With more than one failure there is no olympic mean."


@pytest.mark.parametrize(
    ("times", "saying"),
    [
        ([30, 10, 90, 20, 70], "over 5 runs. " + OLYMPIC.format("slowest")),
        ([30, 10, None, 20, 70], "in 4 of 5 runs. " + OLYMPIC.format("failed run")),
        ([30, None, None, 20, 70], "in 3 of 5 runs. " + NO_OLYMPIC),
        ([30, 10], "in 10.0 s to 30.0 s, over 2 runs."),
    ],
)
def test_the_olympic_mean_counts_a_miss_as_the_slowest(trainmark, tmp_path, times, saying):
    def run(seconds, **config):
        record = training(100, **{"target_accuracy": 0.9} | config)
        record["metrics"]["accuracy"] = {"value": 0.9, "unit": "1"}
        record["metrics"]["time_to_target"] = {"value": seconds, "unit": "s"}
        return record if seconds else record | {"status": "failed", "message": "it fell short"}

    others = [run(None, target_accuracy=0.99), run(None, lr=7), run(None, host="other")]
    store(tmp_path / "r", [run(seconds, seed=n) for n, seconds in enumerate(times)] + others)
    assert any(finding.endswith(saying) for finding in trainmark.record("report", "r")["findings"])


def test_a_busy_machine_does_not_crowd_out_other_warnings(trainmark):
    records = [training(100.0, batch=batch) for batch in range(20, 40)]
    for record in records:
        percent = record["config"]["batch"]
        record["metrics"]["contention"] = {"value": percent / 100, "unit": "1"}
        record["warnings"] = [f"Other work took {percent}% of the cores.", "It was raining."]
        record["warnings"].append(
            f"From rank 1 on b: Other work took {90 - percent}% of the cores."
        )
    folder = store(trainmark.folder / "trainmark-results", records)
    trainmark.record("report")
    text = Page(folder / "report.html").text
    assert text.count("Other work took") == 2
    assert "rank 1 on b: Other work took 70% of the cores. (the worst of 20 runs)" in text
    assert "took 39% of the cores. (the worst of 20 runs)" in text
    assert "It was raining. (20 runs)" in text
