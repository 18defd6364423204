"""Agreement with fio is judged in benchmarks/."""

import signal
import tempfile
import time
from pathlib import Path

import pytest

from running import value

QUICK = ("--duration=0.4", "--file-size=8MiB")


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "mine").write_text("kept")
    yield tmp_path / "disk"
    assert [(path.name, path.read_text()) for path in (tmp_path / "disk").iterdir()] == [
        ("mine", "kept")
    ]


def test_the_curves_and_their_plateaus(trainmark, disk):
    record = trainmark.record("probe", "storage", disk, *QUICK)
    series = record["series"]
    assert list(zip(series["parallelism"], series["block_size"], strict=True)) == [
        (threads, block) for threads in (1, 4, 16) for block in (4096, 2**17, 2**20)
    ]
    assert value(record, "bandwidth") == pytest.approx(max(series["sequential_bandwidth"]))
    assert value(record, "random_bandwidth") == pytest.approx(max(series["random_bandwidth"]))
    assert value(record, "small_file_rate") == pytest.approx(max(series["small_file_rate"]))
    assert value(record, "checkpoint_bandwidth") > 0
    assert (record["config"]["cache"] == "cold") == (value(record, "storage_share") >= 0.95)


def test_memory_is_not_called_cold(trainmark):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        record = trainmark.record(
            "probe", "storage", folder, *QUICK, "--block-size=64k", "--workers=2"
        )
    assert record["config"]["cache"] == "unverified" and record["series"]["block_size"] == [65536]


def test_too_little_space_is_found_first(trainmark, disk):
    assert (
        "of free space"
        in trainmark.record("probe", "storage", disk, "--file-size=900000GiB", code=3)["message"]
    )


def test_bad_usage(trainmark, disk):
    trainmark.refuses("probe", "storage", saying="needs a folder")
    trainmark.refuses("probe", "storage", disk / "mine", saying="is not a folder")
    trainmark.refuses("probe", "storage", disk, "--block-size=5000", saying="multiple of 4KiB")
    trainmark.refuses("probe", "storage", disk, "--file-size=big", saying="is not a size")


def start_reading(trainmark, disk):
    process = trainmark.start(
        "probe", "storage", disk, "--file-size=8MiB", "--duration=60", "--json"
    )
    while process.poll() is None and not list(disk.glob(".*/127")):
        time.sleep(0.01)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_removes_the_scratch_files(trainmark, disk, number):
    process = start_reading(trainmark, disk)
    process.send_signal(number)
    assert trainmark.finish(process).code == 130


def test_data_that_comes_back_changed_fails_the_probe(trainmark, disk):
    process = start_reading(trainmark, disk)
    worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]
    large = next(
        path
        for path in Path(f"/proc/{worker}/fd").iterdir()
        if int(path.name) < 6 and "large" in path.readlink().name
    )
    with large.open("r+b") as file:
        file.write(bytes(8 << 20))
    (record,) = trainmark.finish(process).records
    assert "other data than was written" in record["message"] and value(record, "bandwidth") is None


def test_a_folder_s_name_stays_text_in_a_table_s_heading(trainmark, tmp_path):
    (tmp_path / "a\x1b[2Jb").mkdir()
    outcome = trainmark("probe", "storage", "a\x1b[2Jb", *QUICK, "--block-size=64k", "--workers=1")
    assert outcome.code == 0
    assert "a?[2Jb" in outcome.stdout
    assert "\x1b" not in outcome.stdout + outcome.stderr
