"""What worked against an earlier release still works: things may be added, and none taken away."""

import json

import pytest

from contract import FROZEN, RUNS, TOPICS, broken, fields_of
from running import SANITIZED

PROMISES = json.loads(FROZEN.read_text())


@pytest.mark.parametrize("topic", sorted({*PROMISES, *TOPICS}))
def test_no_promise_is_broken(trainmark, topic):
    if SANITIZED and topic in RUNS:
        pytest.skip("other tests make such runs under the sanitizers")
    assert PROMISES[topic]
    assert not broken(PROMISES[topic], TOPICS[topic](trainmark))


def test_only_an_addition_passes():
    def problems(**changes):
        return broken(fields_of(record), fields_of(record | changes))

    rate = {"value": 1, "unit": "samples/s"}
    record = {"metrics": {"throughput": rate}, "ranks": [{"host": "a"}]}
    assert not problems(more=1, ranks=[{"host": None, "gpu": 0}])
    assert problems(metrics={"rate": rate}) == ["metrics.throughput is gone"]
    assert problems(metrics={"throughput": rate | {"unit": "B/s"}})
    assert problems(ranks=[{"host": 1}]) == ["ranks[].host was text, and is number"]
