"""The actions of `data`, and training on what they read."""

import os
import resource
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from datasets import class_files, dump, picture, raw_images, tar, write
from files import idx_files, write_folder
from running import PROGRAM, SANITIZED, Trainmark, value

TRAIN = ("train", "convnet", "--batch=4", "--tune=0")
SPEED = ("data", "speed", "--duration=0.2", "--workers=2")


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.stat().st_size)
        for path in [folder, *folder.rglob("*")]
    }


@pytest.fixture
def photos(tmp_path):
    return write(tmp_path / "photos", class_files(size=(90, 70)))


def test_losses_do_not_depend_on_workers_or_transfer(trainmark, photos):
    words = (*TRAIN, "--data", photos, "--image-size=18", "--augment=resized-crop", "--steps=7")
    records = trainmark.records(*words, "--workers=0,1,5", "--transfer=uint8,float32")
    assert len({tuple(record["series"]["loss"]) for record in records}) == 1
    assert [value(record, "transfer_bytes") for record in records[:2]] == [
        18 * 18 * 3,
        18 * 18 * 12,
    ]
    assert all(0 < value(record, "data_wait_share") < 1 for record in records)


def test_large_images_get_resized_crops(trainmark, photos):
    record = trainmark.record(*TRAIN, "--data", photos, "--image-size=66", "--steps=1")
    assert record["config"]["augment"] == "resized-crop"


def test_training_skips_and_counts_or_stops(trainmark, photos):
    write(photos, {"ant/bad.jpg": b"", "bee/cut.jpg": picture(0)[:-99]})
    flags = (*TRAIN, "--data", photos, "--image-size=16", "--epochs=6")
    record = trainmark.record(*flags)
    assert value(record, "unreadable") == 2
    assert sum("bad.jpg" in warning or "cut.jpg" in warning for warning in record["warnings"]) == 2
    stopped = trainmark.record(*flags, "--strict", code=1)
    assert ".jpg: the" in stopped["message"] and value(stopped, "throughput") is None


def test_a_dataset_with_nothing_readable_fails(trainmark, tmp_path):
    write(tmp_path / "d", {f"a/{i}.jpg": b"" for i in range(4)})
    assert "unreadable" in trainmark.record(*TRAIN, "--data=d", "--steps=1", code=1)["message"]
    assert "empty" in trainmark("data", "dump", "d", "--to=x").stderr


def test_a_label_beyond_the_classes_is_refused(trainmark, photos):
    trainmark.refuses(
        *TRAIN, "--data", photos, "--classes=2", saying=["photos", "label 2", "2 classes"]
    )


def test_a_dump_of_grey_images_is_read_back_as_its_source(trainmark, tmp_path):
    write_folder(tmp_path / "idx", idx_files())
    trainmark.record(*TRAIN, "--data=idx", "--steps=9", "--save=w")
    images, _, _ = dump(trainmark, "idx", "--split=test")
    assert b"".join(images) == idx_files()["t10k-images-idx3-ubyte"][16:]
    for data, to in (("idx", "a"), ("dump.safetensors", "b")):
        trainmark.record(
            "infer",
            "convnet",
            "--weights=w",
            "--data",
            data,
            "--outputs",
            to,
            "--steps=1",
            "--tune=0",
        )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_mixed_sizes_need_a_flag(trainmark, tmp_path, photos):
    write(photos, {"cat/other.jpg": picture(0, (31, 40))})
    outcome = trainmark("data", "dump", photos, "--to=x")
    assert outcome.code == 2 and "other.jpg" in outcome.stderr and "--image-size" in outcome.stderr
    assert trainmark.saved() == [] and not list(tmp_path.glob("*x*"))
    assert {len(image) for image in dump(trainmark, photos, "--image-size=9")[0]} == {243}


def test_a_dataset_is_never_written_to(trainmark, tmp_path, photos):
    before = snapshot(photos)
    (tmp_path / "link").symlink_to(photos / "ant")
    for to in (photos / "new", photos / "ant" / "0.jpg", "link/deeper"):
        trainmark.refuses("data", "dump", photos, "--to", to, saying="--to")
        trainmark.refuses("data", "pack", photos, "--to", to, saying="--to")
        trainmark.refuses(*TRAIN, "--data", photos, "--save", to, saying="--save")
    trainmark.refuses("data", "scan", photos, "--out", photos / "results", saying="--out")
    trainmark.refuses(*SPEED, photos, "--shards=5", "--scratch", photos, saying="--scratch")
    trainmark.refuses("data", "generate", "cifar", "--to", photos, saying="not empty")
    trainmark.records(*SPEED, photos, "--cache=cold,warm", "--shards=0,5")
    assert snapshot(photos) == before and not list(tmp_path.glob(".trainmark*"))


def refuses_to_write(trainmark, data, to, *flags):
    trainmark.refuses("data", "dump", data, "--to", to, *flags, saying=["--to", "the data"])
    trainmark.refuses("data", "pack", data, "--to", to, *flags, saying=["--to", "the data"])
    trainmark.refuses(*TRAIN, "--data", data, "--save", to, *flags, saying=["--save", "the data"])
    trainmark.refuses(
        "infer",
        "convnet",
        "--data",
        data,
        "--outputs",
        to,
        *flags,
        saying=["--outputs", "the data"],
    )


def test_a_dataset_is_not_written_to_while_its_shards_are_read(trainmark, photos):
    for to in ("photos/ant/0.jpg", "photos/new"):
        refuses_to_write(trainmark, "photos", to, "--shards=5")


def test_a_dataset_is_not_written_to_where_its_links_lead(trainmark, tmp_path, photos):
    write(tmp_path, class_files(1, "d/val/") | {"store/blob": picture(0), "store/empty": b""})
    (tmp_path / "d" / "train").symlink_to(photos)
    (photos / "ant" / "linked.jpg").symlink_to(tmp_path / "store" / "blob")
    (photos / "ant" / "empty.jpg").symlink_to(tmp_path / "store" / "empty")
    for to in (
        "d/train/ant/0.jpg",
        "d/train/new",
        "photos/bee/new",
        "photos/ant/empty.jpg",
        "store/blob",
    ):
        refuses_to_write(trainmark, "d", to)
    trainmark.refuses("data", "scan", "d", "--out=d/train/results", saying="--out")
    trainmark.refuses(*SPEED, "d", "--shards=5", "--scratch=photos", saying="--scratch")
    assert (
        value(trainmark.record("data", "dump", "d", "--to=store/new", "--image-size=8"), "samples")
        == 13
    )


def test_the_siblings_of_a_named_file_are_not_overwritten(trainmark, tmp_path):
    batch = b"".join(b"\1" + image for image in raw_images(4))
    shard = tar([("0.jpg", picture(0)), ("0.cls", b"1")])
    write(tmp_path, {"data_batch_1.bin": batch, "test_batch.bin": batch})
    write(tmp_path / "s", {"a.tar": shard, "b.tar": shard, "classes.txt": "x\ny\n"})
    refuses_to_write(trainmark, "data_batch_1.bin", "test_batch.bin")
    for to in ("s/b.tar", "s/classes.txt"):
        refuses_to_write(trainmark, "s/a.tar", to)
    for _ in range(2):
        assert dump(trainmark, "data_batch_1.bin")[1] == [1] * 4


@pytest.mark.parametrize(
    ("kind", "classes", "least", "most"),
    [
        ("cifar", 10, 3072, 3072),
        ("tiny-images", 100, 3072, 3072),
        ("celeba", 40, 6e3, 8e3),
        ("imagenet", 30, 95e3, 125e3),
    ],
)
def test_look_alikes_have_real_sizes_and_survive_packing(trainmark, kind, classes, least, most):
    made = trainmark.record("data", "generate", kind, "--samples=300", "--to=d")
    scanned = trainmark.record("data", "scan", "d")
    assert (
        value(scanned, "train_samples"),
        value(scanned, "classes"),
        value(scanned, "passed_over"),
    ) == (300, classes, 0)
    assert least <= value(scanned, "image_bytes_mean") <= most
    again = trainmark.record("data", "generate", kind, "--samples=300", "--to=e", "--workers=1")
    assert again["config"]["data_fingerprint"] == made["config"]["data_fingerprint"]

    packed = trainmark.record("data", "pack", "d", "--to=shards", "--shard-size=500kB")
    shards = list((trainmark.folder / "shards").glob("*.tar"))
    assert value(packed, "shards") == len(shards) > 1 and value(packed, "samples") == value(
        made, "samples"
    )
    assert max(shard.stat().st_size for shard in shards) <= 500_000
    assert (
        dump(trainmark, "shards", "--image-size=32")[:2]
        == dump(trainmark, "d", "--image-size=32")[:2]
    )


@pytest.mark.skipif(SANITIZED, reason="too slow under the sanitizers")
@pytest.mark.parametrize("kind", ["cifar", "celeba"])
def test_look_alikes_can_be_learnt(trainmark, kind):
    trainmark.record("data", "generate", kind, "--samples=800", "--to=d")
    record = trainmark.record(
        "train", "convnet", "--data=d", "--image-size=32", "--batch=16", "--epochs=4", "--tune=0"
    )
    assert value(record, "accuracy") > 0.8


def no_large_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))


@pytest.mark.parametrize(
    "words",
    [
        ("pack", "photos"),
        ("dump", "photos"),
        ("generate", "cifar", "--samples=99"),
        ("generate", "imagenet", "--samples=9"),
    ],
)
def test_a_write_that_fails_leaves_nothing(trainmark, tmp_path, photos, words):
    (tmp_path / "out").mkdir()
    record = trainmark.record("data", *words, "--to=out/new", code=1, preexec_fn=no_large_files)
    assert "File too large" in record["message"]
    assert [path.name for path in (tmp_path / "out").rglob("*")] in ([], ["new"])


def test_ctrl_c_leaves_no_half_dataset(trainmark, tmp_path):
    process = trainmark.start("data", "generate", "imagenet", "--samples=5000", "--to=d")
    while process.poll() is None and not list(tmp_path.glob("d/.*/new/train/*/*.JPEG")):
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert trainmark.finish(process).code == 130
    assert list((tmp_path / "d").iterdir()) == []


def test_speed_times_each_stage_and_counts_accelerators(trainmark, photos):
    record = trainmark.record(
        "data", "speed", photos, "--duration=0.4", "--batch=8", "--step-time=50ms"
    )
    series = record["series"]
    assert series["workers"][0] == 1 and series["workers"][-1] == record["config"]["workers"]
    for stage in ("read_throughput", "decode_throughput", "augment_throughput", "throughput"):
        assert len(series[stage]) == len(series["workers"]) and series[stage][-1] == pytest.approx(
            value(record, stage)
        )
    assert value(record, "accelerators") == int(value(record, "throughput") / (0.9 * 8 / 0.05))
    assert record["metrics"]["accelerators"]["origin"] == "predicted"
    # Staying 90% busy takes 144 samples a second.
    cpu_seconds_for_a_sample = value(record, "busy_cpus") / value(record, "throughput")
    assert value(record, "cpus_per_accelerator") == pytest.approx(144 * cpu_seconds_for_a_sample)


def test_workers_that_share_a_cpu_count_as_one(trainmark, photos):
    record = trainmark.record(
        *("data", "speed", photos, "--duration=0.2", "--batch=2", "--workers=8"),
        preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}),
    )
    assert 0 < value(record, "busy_cpus") < 1.05


def fetched_by_dd(path):
    """Whether an outside tool, too, gets this file from storage once it is evicted."""
    os.sync()
    subprocess.run(
        ["dd", f"if={path}", "iflag=nocache", "count=0"], check=True, capture_output=True
    )
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    path.read_bytes()
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock > before


@pytest.mark.parametrize("shards", [0, 12])
def test_cold_and_warm_hold_over_many_epochs(trainmark, photos, shards):
    if not fetched_by_dd(photos / "ant" / "0.jpg"):
        pytest.skip("the temporary folder is not on storage")
    for command in (
        (*SPEED, photos, "--workers=1"),
        (*TRAIN, "--data", photos, "--image-size=16", "--steps=30", "--workers=1"),
    ):
        cold, warm = trainmark.records(*command, "--cache=cold,warm", "--shards", shards)
        assert (cold["config"]["cache"], warm["config"]["cache"]) == ("cold", "warm")
        assert value(cold, "storage_share") > 0.95 and value(warm, "storage_share") < 0.05


def test_memory_is_not_called_cold(trainmark):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        record = trainmark.record(*SPEED, write(Path(folder), class_files()), "--cache=cold")
    assert record["config"]["cache"] == "unverified"
    assert any("not called cold" in warning for warning in record["warnings"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_cold_is_verified_on_files_of_another_user():
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), class_files(40, "d/"))
        if not fetched_by_dd(folder / "d" / "ant" / "0.jpg"):
            pytest.skip("the temporary folder is not on storage")
        folder.chmod(0o777)
        (folder / "d" / "bee" / "0.jpg").chmod(0o600)
        nobody = Trainmark(folder, shutil.copy(PROGRAM, folder))
        # A batch of all the files meets the unreadable one, however slow the disk is.
        record = nobody.record(
            *SPEED, "d", "--cache=cold", "--workers=1", "--batch=120", user=65534
        )
    assert record["config"]["cache"] == "cold" and value(record, "storage_share") > 0.95
    assert any("bee/0.jpg: Permission denied" in warning for warning in record["warnings"])


@pytest.mark.skipif(SANITIZED, reason="the sanitizers hold on to freed memory")
def test_memory_does_not_grow_with_epochs(trainmark, photos):
    short, long = trainmark.records(*TRAIN, "--data", photos, "--image-size=16", "--epochs=20,600")
    assert value(long, "peak_memory") < value(short, "peak_memory") + 3 * 2**20


def test_a_named_dataset_is_the_user_s_or_a_look_alike(trainmark, tmp_path):
    flags = (*TRAIN, "--data=cifar10", "--steps=1")
    assert "--look-alike" in trainmark.record(*flags, code=3)["message"]
    assert trainmark.record(*flags, "--look-alike=20")["config"]["look_alike"] == 20
    made = trainmark.record(
        "data", "generate", "cifar", "--samples=9", "--to=mine/cifar-10-batches-bin"
    )
    config = trainmark.record(*flags, "--look-alike=20", "--data-dir=mine")["config"]
    assert (
        config["look_alike"] == 9
        and config["data_fingerprint"] == made["config"]["data_fingerprint"]
    )


@pytest.mark.once
def test_a_suite_with_data_cases_resumes_and_reports(trainmark, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "defaults: {duration: 0.2, look-alike: 40, tune: 0, batch: 4}\n"
        "cases:\n"
        "  - {train: resnet20}\n"
        "  - {data: cifar10, train: resnet20, cache: [warm, cold]}\n"
        "  - {data: speed, path: celeba, shards: [0, 20]}\n"
        "  - {infer: convnet}\n"
        "  - {probe: storage, path: ., file-size: 1MiB}\n"
    )
    records = trainmark.records("run", "s.yaml")
    assert [record["command"] for record in records] == ["train"] * 3 + ["data"] * 2 + [
        "infer",
        "probe",
        "run",
    ]
    assert records[4]["run"]["case_command"][:4] == ["trainmark", "data", "speed", "celeba"]
    page = (tmp_path / "trainmark-results" / "report.html").read_text()
    for part in (
        "against synthetic",
        "resnet20 on cifar10 look-alike, warm",
        "celeba look-alike in shards",
        "Inference",
        "Storage: .",
    ):
        assert part in page
    assert len(trainmark.records("run", "s.yaml", "--resume")) == 1
    assert len(trainmark.record("run", "datasets", "--dry-run")["planned"]) == 26
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s.yaml", "trainmark-results"]


def test_shuffled_shards_hold_the_same_samples_in_the_seed_s_order(trainmark, photos):
    def packed(to, *flags):
        trainmark.record("data", "pack", photos, "--to", to, *flags)
        (shard,) = (trainmark.folder / to).glob("*.tar")
        with tarfile.open(shard) as archive:
            contents = [archive.extractfile(member).read() for member in archive]
        return [sorted(pair) for pair in zip(contents[::2], contents[1::2], strict=True)]

    plain, mixed = packed("a"), packed("b", "--shuffle")
    assert mixed != plain and sorted(mixed) == sorted(plain)
    assert packed("c", "--shuffle") == mixed != packed("d", "--shuffle", "--seed=1")
