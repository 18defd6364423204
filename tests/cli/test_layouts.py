"""Datasets laid out in ways that could be misread: each is read rightly, or the doubt is named."""

import tarfile

import pytest

from datasets import class_files, dump, picture, raw_images, tar, tfrecord, write
from files import batch, safetensors
from running import value

TRAIN = ("train", "convnet", "--batch=2", "--steps=2", "--tune=0")
SHARD = tar([("0.jpg", picture(0)), ("0.cls", b"1")])


def scan(trainmark, *words):
    record = trainmark.record("data", "scan", *words)
    counts = [
        record["metrics"].get(f"{split}_samples", {}).get("value", 0)
        for split in ("train", "validation", "test")
    ]
    return counts, " ".join(record["warnings"])


@pytest.mark.parametrize(
    ("prefixes", "counts", "warning"),
    [
        (("seg_train/seg_train/", "seg_test/seg_test/", "seg_pred/"), [3, 0, 3], "seg_pred"),
        (("train/", "holdout/"), [3, 3, 0], ""),
        (("train/", "eval/"), [3, 3, 0], ""),
        (("train/", "devkit/"), [3, 0, 0], "passed over: devkit"),
        (("inner/train/", "inner/val/"), [6, 0, 0], "one class folder, 'inner'"),
    ],
)
def test_folders_of_splits(trainmark, tmp_path, prefixes, counts, warning):
    for prefix in prefixes:
        write(tmp_path / "d", class_files(1, prefix))
    found, warnings = scan(trainmark, "d")
    assert found == counts and warning in warnings and bool(warnings) == bool(warning)


def test_classes_may_have_a_splits_word_in_their_names(trainmark, tmp_path):
    write(tmp_path / "d", {"bullet_train/0.jpg": picture(0), "test_tube/0.jpg": picture(1)})
    assert dump(trainmark, "d")[1] == [0, 1]


@pytest.mark.parametrize("link", ["val", "train/dog"])
def test_a_split_or_class_that_is_not_mounted_is_named(trainmark, tmp_path, link):
    (write(tmp_path / "d", class_files(1, "train/")) / link).symlink_to("nowhere")
    trainmark.refuses("data", "scan", "d", saying=[f"d/{link}", "a link to nothing"])


@pytest.mark.parametrize(
    ("files", "counts", "warning"),
    [
        ({"a.tar": SHARD, "val_shards/a.tar": SHARD}, [1, 1, 0], ""),
        ({"train/part0/a.tar": SHARD, "train/part1/a.tar": SHARD}, [2, 0, 0], ""),
        ({"a.tar": SHARD, "more/a.tar": SHARD}, [1, 0, 0], "such as d/more"),
        ({"old.tar": SHARD, "a.jpg": picture(0), "b.jpg": picture(1)}, [1, 0, 0], "over: 2"),
        ({"a.tar": SHARD, "samples/preview.jpg": picture(0)}, [1, 0, 0], "such as d/a.tar"),
        ({"train/a.tar": SHARD} | class_files(1, "val/"), [0, 3, 0], "such as d/train/a.tar"),
    ],
)
def test_shards_among_folders_and_images(trainmark, tmp_path, files, counts, warning):
    write(tmp_path / "d", files)
    found, warnings = scan(trainmark, "d")
    assert found == counts and warning in warnings and bool(warnings) == bool(warning)


def test_a_loop_among_shards_is_named(trainmark, tmp_path):
    (write(tmp_path / "d", {"train/a.tar": SHARD}) / "train" / "again").symlink_to("../train")
    trainmark.refuses("data", "scan", "d", saying="symlink loop")


def test_shards_take_the_split_of_their_folder(trainmark, tmp_path):
    write(tmp_path, {"val/a.tar": SHARD})
    assert scan(trainmark, "val")[0] == scan(trainmark, "val/a.tar")[0] == [0, 1, 0]


def test_another_split_than_the_usual_one_is_named(trainmark, tmp_path):
    write(tmp_path, class_files(1, "val/") | class_files(1, "d/train/"))
    trained = trainmark.record(*TRAIN, "--data=val", "--save=w")
    assert trained["config"]["split"] == "validation"
    assert "no training split" in " ".join(trained["warnings"])
    assert trained["metrics"]["accuracy"]["reason"] == "the data has no test split"
    assert (
        "its validation split is used" in dump(trainmark, "val", "--split=train")[2]["warnings"][0]
    )

    infer = ("infer", "convnet", "--weights=w", "--steps=1", "--tune=0", "--data=d")
    assert "that of the training split" in " ".join(trainmark.record(*infer)["warnings"])
    write(tmp_path, class_files(2, "d/val/"))
    packed = trainmark.record(*infer, "--shards=99")
    assert (packed["config"]["split"], value(packed, "samples")) == ("validation", 6)


def test_shards_do_not_hide_what_is_wrong_with_their_source(trainmark, tmp_path):
    write(tmp_path / "d", class_files(2) | {"ant/bad.jpg": b"", "ant/a.gif": b""})
    for record in trainmark.records(*TRAIN, "--data=d", "--shards=99", "--repeat=2"):
        assert (value(record, "unreadable"), value(record, "passed_over")) == (1, 1)
        assert all(cause in " ".join(record["warnings"]) for cause in ("bad.jpg", "nor PNG"))
    strict = trainmark.record(*TRAIN, "--data=d", "--shards=99", "--strict", code=1)
    assert "bad.jpg" in strict["message"]


def test_a_dump_of_unlabelled_images_has_no_accuracy(trainmark, tmp_path):
    write(tmp_path / "flat", {f"{i}.jpg": picture(i) for i in range(4)})
    dump(trainmark, "flat")
    trainmark.record(*TRAIN, "--data=dump.safetensors", "--save=w")
    record = trainmark.record(
        "infer", "convnet", "--weights=w", "--data=dump.safetensors", "--steps=1"
    )
    assert record["metrics"]["accuracy"]["reason"] == "the data has no labels"


@pytest.mark.parametrize(
    ("text", "labels", "warning"),
    [
        ("Animals\nname,index\ncat,0\nant,1\nbee,2\n", [1, 2, 0], ""),
        ("name\nant\nbee\ncat\ndog\n", [1, 2, 3], "title or header"),
        ("ant,2\nbee,0\ncat,1\n", [0, 1, 2], "numbered by its line"),
    ],
)
def test_label_lists_with_headers_and_numbers(trainmark, tmp_path, text, labels, warning):
    write(tmp_path, class_files(1, "d/") | {"list": text})
    _, found, record = dump(trainmark, "d", "--labels=list")
    warnings = " ".join(record["warnings"])
    assert found == labels and warning in warnings and bool(warnings) == bool(warning)


def test_the_shift_of_tfrecord_labels_is_named_and_can_be_turned_off(trainmark, tmp_path):
    write(tmp_path, {"a.tfrecord": tfrecord(picture(0), 1) + tfrecord(picture(1), 2)})
    _, labels, record = dump(trainmark, "a.tfrecord")
    assert labels == [0, 1] and "--labels-from-zero" in record["warnings"][0]
    assert dump(trainmark, "a.tfrecord", "--labels-from-zero")[1] == [1, 2]


def test_celeba_with_lists_renamed_or_missing(trainmark, tmp_path):
    folder = write(tmp_path / "d", {f"img_align_celeba/{i}.jpg": picture(i) for i in (1, 2)})
    trainmark.refuses("data", "scan", "d", saying="list_attr_celeba.txt is missing")
    write(folder, {"List_Attr_CelebA (1).CSV": "1.jpg,1,-1\n2.jpg,1,1\n"})
    counts, warnings = scan(trainmark, "d")
    assert counts == [2, 0, 0] and "no list_eval_partition" in warnings
    write(folder, {"Partition.txt": "1.jpg 0\n2.jpg 2\n"})
    assert scan(trainmark, "d") == ([1, 0, 1], "")
    write(folder, {"list_attr_celeba.csv": "1.jpg,,-1\n2.jpg,1,1\n"})
    trainmark.refuses("data", "scan", "d", saying=["csv:2", "line 1 has 1"])


def test_a_guess_by_size_is_named_and_two_cifars_are_refused(trainmark, tmp_path):
    write(tmp_path, {"blob": b"x" * 6144})
    assert "only because its size fits" in scan(trainmark, "blob")[1]
    record = b"\1" + raw_images(1)[0]
    write(
        tmp_path / "d",
        {
            "cifar-10-batches-bin/data_batch_1.bin": record,
            "cifar-100-binary/train.bin": b"\1" + record,
        },
    )
    trainmark.refuses("data", "scan", "d", saying="holds both")


def test_shards_keep_the_names_of_classes(trainmark, tmp_path):
    write(tmp_path / "d", class_files(1) | {"#odd\nname/0.jpg": picture(0)})
    trainmark.record("data", "pack", "d", "--to=s")
    assert (tmp_path / "s" / "classes.txt").read_text() == "0 #odd?name\n1 ant\n2 bee\n3 cat\n"
    assert dump(trainmark, "s")[1] == [0, 1, 2, 3]


def test_an_ignored_target_is_packed_without_a_label(trainmark, tmp_path):
    tensors = batch([1, -100])
    tensors["input"] = ("U8", [2, 3, 4, 4], bytes(96))
    write(tmp_path, {"d": safetensors(tensors)})
    trainmark.record("data", "pack", "d", "--to=s")
    with tarfile.open(tmp_path / "s" / "train-000000.tar") as archive:
        assert [name[-3:] for name in archive.getnames()] == ["png", "cls", "png"]
    assert dump(trainmark, "s")[1] == [1]
