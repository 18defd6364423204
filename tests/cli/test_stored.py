"""What users stored with an earlier release opens, whole. No fixture is ever rewritten."""

import csv
import json
import lzma
import re
import shutil
import struct
import tarfile

import pytest

from corpora import write_translations
from datasets import dump, planes
from files import read_safetensors
from gpu_doubles import MigCard, slices
from running import ROOT, parse_record, value

FIXTURES = ROOT / "tests" / "fixtures"
RECORDS = FIXTURES / "records-v1"
DATA = FIXTURES / "data-v1"


def test_records_of_every_command_give_each_figure_back(trainmark):
    stored = [parse_record(path.read_text()) for path in RECORDS.iterdir()]
    commands = json.loads((FIXTURES / "contract-v1.json").read_text())["flags"]
    assert {record["command"] for record in stored} == {*commands} - {"report", "import"}
    assert {record["origin"] for record in stored} == {"measured", "predicted", "imported"}
    assert len({record["status"] for record in stored}) == 4

    report = trainmark.record("report", RECORDS, "--out=page", "--csv")
    assert value(report, "records") == len(stored) and not report["warnings"]
    with (trainmark.folder / "page" / "report.csv").open() as file:
        rows = {(row["id"], row["metric"]): row for row in csv.DictReader(file)}
    for record in stored:
        for name, metric in record["metrics"].items():
            row = rows[record["run"]["id"], name]
            figures = [float(row[key]) if row[key] else None for key in ("value", "low", "high")]
            assert figures == [metric.get(key) for key in ("value", "low", "high")]
            assert row["unit"] == metric["unit"]

    # Series, profiles and tables of their own show only on the page.
    page = (trainmark.folder / "page" / "report.html").read_text()
    assert page.count("<h2>") >= 21 and page.count("<svg") >= 27
    assert not re.search(r"\bnan\b| at - ", "\n".join(report["findings"]))


def test_a_prediction_starts_from_stored_ranks(trainmark):
    (stored,) = RECORDS.glob("*-242516d92d5f44f6.json")
    speed = value(parse_record(stored.read_text()), "one_rank_throughput")
    record = trainmark.record("predict", "convnet", "--from", RECORDS, "--ranks=4", "--link=25Gbit")
    assert value(record, "one_rank_throughput") == pytest.approx(speed)


# The flags, and the first loss as the release that saved the file had it. The others' depends on
# what a step draws at random.
CHECKPOINTS = {
    "resnet20": (["--image-size=8"], 1.498247),
    "gpt2": (["--seq=8"], 6.044122),
    "bert-base": (["--seq=8"], 0.4455184),
    "transformer": (["--data=pairs"], 2.848667),
    "seq2seq": (["--data=pairs"], 2.472994),
    "deepspeech2": (["--seq=20"], 23.83895),
    "faster_rcnn": (["--image-size=24"], None),
    "wgan_gp": (["--image-size=16"], None),
    "a3c": ([], None),
}


def metadata_of(path):
    content = path.read_bytes()
    return json.loads(content[8 : 8 + struct.unpack_from("<Q", content)[0]])["__metadata__"]


@pytest.mark.parametrize("model", CHECKPOINTS)
def test_a_checkpoint_loads_every_tensor_and_means_the_same(trainmark, tmp_path, model):
    """Its numbers repeat with a prime period, so that it packs into a few kilobytes."""
    flags, loss = CHECKPOINTS[model]
    packed = FIXTURES / "checkpoints-v1" / f"{model}.safetensors.xz"
    (tmp_path / "old").write_bytes(lzma.decompress(packed.read_bytes()))
    write_translations(tmp_path / "pairs", train=8, test=2)
    still = ("--steps=1", "--optimizer=sgd", "--lr=0", "--dropout=0", "--tune=0", "--threads=1")
    record = trainmark.record(
        "train", model, "--size=tiny", "--batch=2", *flags, *still, "--weights=old", "--save=new"
    )
    old, new = read_safetensors(tmp_path / "old"), read_safetensors(tmp_path / "new")
    assert old.keys() == new.keys()
    moving = ("running_mean", "running_var", "num_batches_tracked")
    assert [name for name in old if old[name] != new[name] and not name.endswith(moving)] == []
    assert metadata_of(tmp_path / "old").items() <= metadata_of(tmp_path / "new").items()
    assert loss is None or record["series"]["loss"] == pytest.approx([loss], rel=1e-4)


def members_of(shard):
    with tarfile.open(shard) as archive:
        contents = [archive.extractfile(member).read() for member in archive]
    return contents[::2], contents[1::2]


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_shards_with_attributes(trainmark, split):
    pictures, attributes = members_of(DATA / "attribute-shards" / f"{split}-000000.tar")
    images, targets, _ = dump(trainmark, DATA / "attribute-shards", "--split", split)
    assert images == [planes(picture) for picture in pictures]
    assert targets == [int(word) for row in attributes for word in row.split()]


@pytest.mark.parametrize("name", ["tiny-images", "pixel-shards", "dump.safetensors"])
def test_a_look_alike_and_what_was_made_of_it(trainmark, name):
    pictures, _ = members_of(DATA / "pixel-shards" / "train-000000.tar")
    images, labels, record = dump(trainmark, DATA / name)
    assert images == [planes(picture) for picture in pictures]
    assert labels == list((DATA / "tiny-images" / "tiny_labels.u8").read_bytes())
    assert ("look_alike" in record["config"]) == (DATA / name).is_dir()


def test_the_data_of_stored_records_is_still_the_same_data(trainmark):
    """Or else no new record would compare with them."""
    record = trainmark.record("data", "scan", DATA / "attribute-shards")
    assert record["config"]["data_fingerprint"] == "webdataset-4-3c4cdaf9"


def test_a_suite(trainmark):
    planned = trainmark.record("run", FIXTURES / "yaml-v1" / "suite.yaml", "--dry-run")["planned"]
    assert [" ".join(case["command"][1:]) for case in planned] == [
        "probe memory",
        "probe storage . --file-size=4MiB",
        "train convnet --batch=2 --device=cpu",
        "share convnet --batch=2 --tenants=3 --mode=timeslice",
        "explain convnet --batch=2",
    ]


def test_a_specification(trainmark):
    file = FIXTURES / "yaml-v1" / "specification.yaml"
    record = trainmark.record("check", RECORDS, "--spec", file, "--out=page", code=1)
    expected = {note.get("expected") for note in record["problems"] + record["doubts"]}
    assert expected == {600e12, 350e9 / 8, 18000, 1e-6, None}
    assert any(note["text"].startswith("libraries.glibc is") for note in record["problems"])


def test_tenants(trainmark):
    file = FIXTURES / "yaml-v1" / "tenants.yaml"
    words = ("--mode=timeslice", "--duration=0.1", "--threads=1", "--tune=0")
    first, second, third = trainmark.record("share", "--tenants", file, *words)["tenants"]
    asked = {"rate": 200, "p99": 0.05, "arrivals": "constant"}
    asked |= {"max_batch": 4, "max_wait": 0.001, "max_queue": 9}
    for tenant in first, second:
        assert tenant["name"].startswith("web") and tenant["config"].items() >= asked.items()
    assert third["config"].items() >= {"model": "resnet20", "task": "train", "batch": 3}.items()


def test_a_saved_mig_layout_and_a_planned_one(gpu, tmp_path):
    card = MigCard(tmp_path, slices("7g@0"))
    shutil.copytree(FIXTURES / "mig-v1", card.folder / "home" / "trainmark" / "mig")
    gpu.record("mig", "restore", env=card.environment())
    assert card.state == slices("3g@4", "1g@0")
    gpu.record("mig", "apply", FIXTURES / "mig-v1" / "mig-parted.yaml", env=card.environment())
    assert card.state == slices("3g@4", "1g@0", "1g@1", "1g@2", "1g@3")
