"""The load generator beside queueing theory, over enough requests for the means to settle."""

import pytest

from running import value
from servers import scripted


@pytest.mark.full
@pytest.mark.alone
def test_the_mean_latency_is_pollaczek_and_khinchine_s(trainmark):
    service, utilisation = 0.01, 0.6
    with scripted(seconds=lambda _: service) as server:
        load = ("infer", "m", "--url", server.url)
        transport = value(trainmark.record(*load, "--duration=2"), "latency_mean") - service
        record = trainmark.record(*load, f"--rate={utilisation / service}", "--duration=60")
    expected = service + utilisation * service / (2 * (1 - utilisation))
    # Two standard errors of M/D/1's mean over 3,600 requests.
    assert value(record, "latency_mean") - transport == pytest.approx(expected, rel=0.1)
