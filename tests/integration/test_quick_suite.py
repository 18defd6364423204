"""The README's first command."""

import pytest

from running import value


@pytest.mark.parametrize(
    ("flags", "accuracy"),
    [
        pytest.param(["--small"], 0.75, id="small"),
        pytest.param([], 0.9, id="whole", marks=[pytest.mark.full, pytest.mark.alone]),
    ],
)
def test_the_quick_suite_learns_fashion_mnist(trainmark, fashion_mnist, flags, accuracy):
    *cases, summary = trainmark.records("run", *flags)
    trained = [case for case in cases if case["command"] == "train"]
    assert [case["config"]["model"] for case in trained] == ["squeezenet1_1", "resnet50", "convnet"]
    assert value(trained[2], "accuracy") >= accuracy
    assert all(value(case, "plain_share") < 0.05 for case in trained)
    assert [case["config"].get("probe") for case in cases[:2]] == ["compute", "memory"]
    assert max(value(case, "peak_memory") for case in trained) < 2**31
    assert "limited by" in (trainmark.folder / "trainmark-results/report.html").read_text()
    assert summary["cases"] == [case["run"]["id"] for case in cases]
