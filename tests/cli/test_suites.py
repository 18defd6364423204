import os
import pty
import re
import signal

import pytest

from processes import worker_with
from running import ROOT

SUITE = """\
name: mine
defaults:
  image-size: 8
  threads: 1
small:
  batch: 2
cases:
  - train: [convnet, resnet20]
    batch: [3, 4]
    steps: 2
  - train: convnet
    duration: 0.1
    small: {image-size: 9}
"""
CASES = [("convnet", 3), ("convnet", 4), ("resnet20", 3), ("resnet20", 4), ("convnet", 128)]


@pytest.fixture
def suite(trainmark):
    def write(text=SUITE):
        content = text if isinstance(text, bytes) else text.encode()
        (trainmark.folder / "s.yaml").write_bytes(content)
        return "s.yaml"

    return write


def planned(trainmark, *words):
    return [case["config"] for case in trainmark.record("run", *words, "--dry-run")["planned"]]


def subjects(configs):
    return [(config["model"], config["batch"]) for config in configs]


def test_a_suite_runs_and_writes_its_report(trainmark, suite):
    *cases, summary = trainmark.records("run", suite())
    assert subjects(case["config"] for case in cases) == CASES
    assert {(case["command"], case["config"]["suite"]) for case in cases} == {("train", "mine")}
    assert (summary["command"], summary["status"]) == ("run", "ok")
    assert "resnet20" in (trainmark.folder / "trainmark-results/report.html").read_text()
    alone = trainmark.record(*cases[0]["run"]["case_command"][1:])
    assert alone["config"] | {"suite": "mine"} == cases[0]["config"]


def test_a_dry_run_lists_the_cases_and_writes_nothing(trainmark, suite):
    lines = trainmark("run", suite(), "--dry-run").stdout.splitlines()
    assert lines[1] == "trainmark train convnet --image-size=8 --threads=1 --batch=4 --steps=2"
    assert len(lines) == len(CASES)
    assert trainmark("list", "s.yaml").stdout.splitlines() == lines
    assert [path.name for path in trainmark.folder.iterdir()] == ["s.yaml"]


def test_flags_override_small_which_overrides_the_file(trainmark, suite):
    small = planned(trainmark, suite(), "--small")
    assert [(c["batch"], c["image_size"], c["small"]) for c in small][1:] == [
        (2, 8, True),
        (2, 9, True),
    ]
    flagged = planned(trainmark, suite(), "--small", "--batch=5", "--steps=7")
    assert {(c["batch"], c["steps"], c.get("duration")) for c in flagged} == {(5, 7, None)}
    timed = planned(trainmark, suite(), "--duration=9")
    assert {(c.get("steps"), c["duration"]) for c in timed} == {(None, 9)}


def test_the_printed_suite_is_the_built_in_one(trainmark, suite):
    copy = suite(trainmark("list", "quick", "--yaml").stdout)
    assert planned(trainmark, copy) == planned(trainmark, "quick")
    assert {config["threads"] for config in planned(trainmark, copy, "--threads=1")} == {1}


@pytest.mark.parametrize(
    "text",
    [
        SUITE.replace("\n", "\r\n"),
        "\ufeff" + SUITE,
        SUITE.encode("utf-16"),
        "# My suite\n\n---\n" + SUITE.replace("\n", "  \n\n"),
        SUITE.replace("image-size", "Image_Size").replace("[3, 4]", "3, 4"),
        SUITE.replace("steps: 2", "steps: '2'").replace("[3, 4]", "\n      - 3\n      - 4"),
    ],
)
def test_a_suite_reads_the_same_however_it_is_saved(trainmark, suite, text):
    expected = planned(trainmark, suite())
    assert planned(trainmark, suite(text)) == expected


def test_all_mistakes_are_found_with_their_lines(trainmark, suite):
    text = """\
nmae: x
cases:
  - train: convnet
    steps: 100000000
  - train: resnet5O
  - train: convnet
    bacth: 2
    optimizer: [sgd, adma]
    steps: 1
    steps: 2
  - prboe: compute
  - probe: memroy
  - train: convnet
    weights: nowhere
"""
    lines = trainmark("run", suite(text)).stderr.splitlines()
    expected = {
        1: "Did you mean name?",
        5: "Did you mean resnet50?",
        7: "Did you mean batch?",
        8: "Did you mean adam?",
        10: "given twice",
        11: "Did you mean probe?",
        12: "Did you mean memory?",
        13: "nowhere: No such file",
    }
    assert len(lines) == len(expected)
    for number, advice in expected.items():
        assert any(f"s.yaml:{number}: " in line and advice in line for line in lines), number
    trainmark.refuses("run", "s.yaml", saying="s.yaml")


BOMB = "a: &a [x,x,x,x,x,x,x,x]\n" + "".join(
    f"{b}: &{b} [{','.join(['*' + a] * 8)}]\n"
    for a, b in zip("abcdefghijkl", "bcdefghijklm", strict=True)
)
BROKEN = {
    "empty": ("", "s.yaml:1: the file holds no suite"),
    "prose": ("just words", "s.yaml:1: expected lines"),
    "no cases": ("name: x\ncases: []", "s.yaml:2: a suite needs 'cases:'"),
    "tab": ("cases:\n\t- train: convnet", "s.yaml:2: not valid YAML"),
    "latin-1": (b"name: x\nsummary: caf\xe9 x\n", "s.yaml:2: not valid YAML"),
    "two documents": (SUITE + "---\n" + SUITE, "second document"),
    "nested list": ("cases:\n- train: convnet\n  batch: [[1]]", "s.yaml:3: batch takes one value"),
    "thousands": ("cases:\n- train: convnet\n  batch: 1,024", "s.yaml:3: batch: a comma makes"),
    "null": ("cases:\n- train: convnet\n  save: ~", "s.yaml:3: save: the value is empty"),
    "second model": ("cases:\n- train: convnet\n  model: vgg16", "s.yaml:3: 'model' is not"),
    "deep": ("[" * 500_000, "nested over 32 levels"),
    "large": ("#" * 2**20 + "\n", "1.00 MiB at most"),
    "alias bomb": (BOMB + "cases: *m", "aliases stand for over"),
    "alias loop": ("cases: &a [*a]", "aliases stand for over"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_suite_is_refused(trainmark, suite, fault):
    text, saying = BROKEN[fault]
    trainmark.refuses("run", suite(text), saying=saying)


@pytest.mark.parametrize("fate", [signal.SIGINT, signal.SIGKILL])
def test_resume_runs_only_the_rest(trainmark, suite, fate):
    name = suite(SUITE.replace("duration: 0.1", "duration: 3\n    warmup: 1"))
    process = trainmark.start("run", name)
    worker_with(process, "--warmup=1")
    process.send_signal(fate)
    trainmark.finish(process)
    finished = [r for r in trainmark.saved() if r["status"] == "ok"]
    assert len(finished) == 4

    rest, summary = trainmark.records("run", name, "--resume")
    assert subjects([rest["config"]]) == CASES[4:]
    assert set(summary["cases"]) == {r["run"]["id"] for r in [*finished, rest]}
    assert len(trainmark.records("run", name, "--resume")) == 1

    def remarks(*flags):
        record = trainmark.record("run", name, "--resume", "--dry-run", *flags)
        return [case["remark"] for case in record["planned"]]

    assert remarks("--repeat=2") == ["finished"] * 5 + [""] * 5
    assert remarks("--label=other") == remarks("--lr=0.5") == remarks("--warmup=0") == [""] * 5


@pytest.mark.alone
def test_twenty_processes_lose_nothing(trainmark, suite):
    name = suite("cases:\n- {train: convnet, batch: 2, image-size: 8, steps: 1, threads: 1}")
    processes = [trainmark.start("run", name, "--out=a/b") for _ in range(20)]
    assert [trainmark.finish(process).code for process in processes] == [0] * 20
    assert len({record["run"]["id"] for record in trainmark.saved("a/b")}) == 40
    assert len(list((trainmark.folder / "a/b").iterdir())) == 41
    assert (trainmark.folder / "a/b/report.html").read_text().endswith("</html>\n")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_only_a_terminal_that_allows_it_gets_a_bar(trainmark, no_color):
    ours, theirs = pty.openpty()
    words = ("train", "convnet", "--batch=2", "--image-size=8", "--duration=1")
    outcome = trainmark(*words, stderr=theirs, env={"TERM": "xterm", "NO_COLOR": no_color})
    os.write(theirs, b"end")
    shown = ""
    while not shown.endswith("end"):
        shown += os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert ("\r[" in shown and "s left" in shown) == (not no_color)
    assert "\x1b" not in outcome.stdout + (shown if no_color else "")


def test_a_suite_of_version_1_opens(trainmark):
    path = ROOT / "tests" / "fixtures" / "suite-v1.yaml"
    configs = planned(trainmark, path)
    names = [config.get("probe") or config.get("model") or config["data"] for config in configs]
    assert names == 2 * ["compute", "memory", "convnet", "convnet", "resnet20", "cifar10"]
    assert {config["duration"] for config in configs} == {5}
    assert planned(trainmark, path, "--small")[2]["batch"] == 4


def test_rows_of_two_sweeps_are_told_apart(trainmark, suite):
    sweeps = ("convnet, batch: [2, 3]", "convnet, batch: 3, lr: 0", "resnet20, batch: 2")
    cases = "".join(f"- {{train: {sweep}}}\n" for sweep in (*sweeps, "resnet20, batch: 3, lr: 0"))
    text = f"defaults: {{image-size: 8, steps: 1, tune: 0}}\ncases:\n{cases}"
    rows = re.findall(r"^  (\S+(?: \S+)?) +(\d) ", trainmark("run", suite(text)).stdout, re.M)
    assert rows == [
        ("convnet", "2"),
        ("convnet", "3"),
        ("convnet lr=0", "3"),
        ("resnet20", "2"),
        ("resnet20", "3"),
    ]
