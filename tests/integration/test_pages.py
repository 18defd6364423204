"""The report and the comparison, from real runs, in a real browser."""

import pytest

from browser import PROGRAM, Browser
from fleets import fleet
from running import Trainmark
from stored import store

pytestmark = [
    pytest.mark.skipif(not PROGRAM, reason="Chromium is not installed"),
    pytest.mark.xdist_group("pages"),
]

LABEL = "<img src=x onerror=console.error(1)>"
SUITE = """\
defaults: {tune: 0}
cases:
  - {probe: [compute, memory], duration: 0.2, soak: 0.3}
  - {train: resnet20, batch: [2, 8], image-size: 16, steps: 6, profile: yes}
  - {train: convnet, data: fashion-mnist, steps: 20}
  - {train: resnet20, batch: 8, steps: 6}
  - {train: resnet20, data: cifar10, look-alike: 40, cache: [warm, cold], batch: 8, steps: 6}
  - {data: speed, path: imagenet, look-alike: 10, shards: [0, 10], duration: 0.2}
  - {train: [wgan_gp, a3c], size: tiny, data: fashion-mnist, image-size: 16, batch: 2, steps: 3}
  - {infer: convnet, batch: [1, 4], steps: 6}
  - {probe: storage, path: ., file-size: 4MiB, duration: 0.3}
  - {share: convnet, tenants: 1, batch: [1, 4], image-size: 8, duration: 0.1}
  - {explain: convnet, data: fashion-mnist, batch: 8, duration: 0.5}
"""
CLIPPED_LABELS = """[...document.querySelectorAll('svg text')].filter(text => {
    const box = text.getBBox(), view = text.ownerSVGElement.viewBox.baseVal;
    return box.x < -1 || box.x + box.width > view.width + 1 || box.y + box.height > view.height + 1;
}).map(text => text.textContent)"""
SMALLEST_LABEL = """Math.min(...[...document.querySelectorAll('svg text')]
    .filter(text => text.textContent).map(text => text.getBoundingClientRect().height))"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    trainmark = Trainmark(tmp_path_factory.mktemp("pages"))
    (trainmark.folder / "s.yaml").write_text(SUITE)
    trainmark.records("run", "s.yaml", "--out=a", "--threads=1")
    trainmark.records("run", "s.yaml", "--out=b", "--label", LABEL)
    trainmark.record("compare", "a", "b", "--out=b", "--price=1,2")
    trainmark.records("predict", "resnet20", "--link=1Gbit,10Gbit", "--out=b")
    records = fleet(200, speed=lambda host, *_: 0.8 if host == "n0017" else 1)
    records[0]["system"]["host"] = LABEL
    store(trainmark.folder / "fleet", records)
    trainmark.record("check", "fleet", "--out=b", code=1)
    return trainmark.folder / "b"


@pytest.fixture
def browser(tmp_path):
    opened = Browser(tmp_path / "profile")
    yield opened
    opened.close()


def complaints(browser):
    kinds = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
    return [event for kind in kinds for event in browser.seen(kind)]


def requests(browser):
    urls = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    return [url for url in urls if not url.startswith("data:")]


@pytest.mark.parametrize("width", [1200, 360])
@pytest.mark.parametrize(
    ("name", "charts"), [("report.html", 14), ("compare.html", 4), ("check.html", 3)]
)
def test_a_page_opens_cleanly_and_fits(browser, pages, name, charts, width):
    browser.open(pages / name, width)
    assert browser.evaluate("document.querySelectorAll('figure svg').length") >= charts
    assert browser.evaluate("document.querySelectorAll('figure:not(:has(code))').length") == 0
    assert LABEL in browser.evaluate("document.body.innerText")
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert browser.evaluate(CLIPPED_LABELS) == []
    assert browser.evaluate(SMALLEST_LABEL) >= 9
    assert complaints(browser) == []
    assert requests(browser) == [(pages / name).as_uri()]


def test_the_browser_would_show_an_error_and_a_request(browser, tmp_path):
    (tmp_path / "bad.html").write_text(LABEL)
    browser.open(tmp_path / "bad.html", 1200)
    assert complaints(browser)
    assert len(requests(browser)) > 1
