"""Each reader: what it gives for good files, and what it says of bad ones."""

import io
import os
import pickle
import random
import struct
import tarfile
import zlib

import pytest
from PIL import Image

from datasets import (
    CLASSES,
    class_files,
    dump,
    picture,
    planes,
    python2_cifar,
    raw_images,
    tar,
    tfrecord,
    write,
)
from running import ROOT, SANITIZED, value


def scan(trainmark, path, *flags, **options):
    return trainmark.record("data", "scan", path, *flags, **options)


def refuses(trainmark, path, *saying):
    trainmark.refuses("data", "scan", path, saying=saying)


def test_class_folders_come_in_sorted_order(trainmark, tmp_path):
    files = class_files() | {
        "bee/deep/er.png": picture(1, kind="PNG"),
        "bee/9.JPEG": picture(2, kind="PNG"),
    }
    stray = {".DS_Store": b"x", "ant/._0.jpg": b"x", "ant/notes.txt": b"x", "README": b"x"}
    images, labels, record = dump(trainmark, write(tmp_path / "d", files | stray))
    assert images == [planes(files[name]) for name in sorted(files)]
    assert labels == [0] * 4 + [1] * 6 + [2] * 4
    assert (value(record, "passed_over"), value(record, "unreadable")) == (4, 0)


def test_splits_share_the_numbers_of_their_classes(trainmark, tmp_path):
    files = class_files(prefix="train/") | {
        "val/cat/0.jpg": picture(0),
        "test/flat.jpg": picture(1),
    }
    write(tmp_path / "d", files)
    assert dump(trainmark, "d", "--split", "test")[1] == [2]
    assert "no class folder" in scan(trainmark, "d")["warnings"][0]
    write(tmp_path / "d", {"val/dog/0.jpg": picture(0)})
    refuses(trainmark, "d", "val/dog", "no class 'dog'")


def test_a_class_may_be_called_train_and_a_flat_folder_is_one_class(trainmark, tmp_path):
    write(
        tmp_path,
        {
            "d/bus/0.jpg": picture(0),
            "d/train/0.jpg": picture(1),
            "flat/a.jpg": picture(2),
            "flat/b": picture(3),
        },
    )
    assert dump(trainmark, "d")[1] == [0, 1]
    assert dump(trainmark, "flat")[1] == [0, 0]
    trainmark.refuses("data", "dump", "d", "--split=test", "--to=x", saying="only a training split")


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\nant\nbee\n",
        "\ufeffcat a cat\r\n\r\ndog\r\nant\r\nbee",
        "# classes\ncat,1\rdog,2\rant,3\rbee,4\r",
        'sep=;\n"cat";"x"\n;\n"dog";"y"\n ant\t3\nbee|4\n',
    ],
)
def test_labels_number_the_folders(trainmark, tmp_path, text):
    write(tmp_path, class_files(1, "d/") | {"list.txt": text})
    _, labels, record = dump(trainmark, "d", "--labels", "list.txt")
    assert (labels, value(record, "classes"), record["warnings"]) == ([2, 3, 0], 4, [])


def test_doubtful_label_lists(trainmark, tmp_path):
    lists = {
        "short": "ant\nbee\n",
        "twice": "ant\nbee\ncat\nant\n",
        "wide": "ant".encode("utf-16"),
        "titled": "Animals\nant\nbee\ncat\n",
    }
    write(tmp_path, class_files(1, "d/") | lists)
    for name, cause in {
        "short": "no line for the class 'cat'",
        "twice": "several lines",
        "wide": "UTF-16",
    }.items():
        trainmark.refuses("data", "scan", "d", "--labels", name, saying=[name, cause])
    assert "title" in scan(trainmark, "d", "--labels", "titled")["warnings"][0]


def png_claiming(width, height):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(999)))


def jpeg_claiming(side):
    content = picture(0)
    at = content.index(b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", side, side) + content[at + 4 :]


def jpeg_of_scans(count):
    stream = io.BytesIO()
    Image.new("L", (8, 8)).save(stream, "JPEG", progressive=True)
    content = stream.getvalue()[:-2]
    return content + content[content.rindex(b"\xff\xda") :] * count + b"\xff\xd9"


BAD_IMAGES = {
    "scans.jpg": (jpeg_of_scans(500), "over 500 scans"),
    "empty.jpg": (b"", "empty"),
    "cut.jpg": (picture(0)[:-200], "truncated"),
    "cut.png": (picture(0, kind="PNG")[:-200], "truncated"),
    "bitmap.jpg": (picture(0, kind="BMP"), "BMP"),
    "bomb.png": (png_claiming(50000, 50000), "50000x50000"),
    "bomb.jpg": (jpeg_claiming(65000), "65000x65000"),
}


def test_scan_names_every_unreadable_image(trainmark, tmp_path):
    folder = write(
        tmp_path / "d",
        class_files() | {f"bee/{name}": content for name, (content, _) in BAD_IMAGES.items()},
    )
    (folder / "bee" / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(folder / "bee" / "pipe.jpg")
    causes = {name: cause for name, (_, cause) in BAD_IMAGES.items()} | {
        "gone.jpg": "No such file",
        "pipe.jpg": "not a regular file",
    }
    record = scan(trainmark, "d")
    assert (value(record, "samples"), value(record, "unreadable")) == (12, len(causes))
    for sentence, name in zip(record["unreadable"], sorted(causes), strict=True):
        assert sentence.startswith(f"d/bee/{name}: ") and causes[name] in sentence
    strict = trainmark("data", "scan", "d", "--strict")
    assert strict.code == 1 and all(name in strict.stdout for name in causes)
    assert dump(trainmark, "d")[1] == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize("target", [".", "..", "../..", "link"])
def test_a_symlink_loop_is_named(trainmark, tmp_path, target):
    (write(tmp_path / "d", class_files(1)) / "bee" / "link").symlink_to(target)
    refuses(trainmark, "d", "d/bee/link", "symlink loop")


@pytest.mark.parametrize("coarse", [b"", b"\x13"])
def test_binary_cifar(trainmark, tmp_path, coarse):
    images, labels = raw_images(5), [9, 0, 3, 3, 99 if coarse else 1]
    records = [coarse + bytes([label]) + image for label, image in zip(labels, images, strict=True)]
    train, test = ("train.bin", "test.bin") if coarse else ("data_batch_1.bin", "test_batch.bin")
    write(tmp_path / "d", {train: b"".join(records), test: records[2], "readme.html": "x"})
    assert dump(trainmark, "d")[:2] == (images, labels)
    assert dump(trainmark, "d", "--split", "test")[:2] == (images[2:3], [3])
    assert value(scan(trainmark, "d"), "classes") == (100 if coarse else 10)
    write(tmp_path, {"renamed": b"".join(records)})
    assert dump(trainmark, "renamed")[:2] == (images, labels)

    write(tmp_path / "d", {train: b"".join(records)[:-1]})
    refuses(trainmark, "d", train, "cut short")
    write(tmp_path / "d", {train: records[0] + coarse + b"\xc8" + images[0]})
    refuses(trainmark, "d", train, "record 1 has the label 200")


def test_pickled_cifar(trainmark, tmp_path):
    images = raw_images(3)
    write(
        tmp_path,
        {
            "d/cifar-100-python/train": python2_cifar(images, [7, 99, 0], b"fine_labels"),
            "d/cifar-100-python.tar.gz": "x",
        },
    )
    assert dump(trainmark, "d")[:2] == (images, [7, 99, 0])
    bad = {
        "image 1 has the label 10": python2_cifar(images, [7, 10, 0]),
        "3 images, but 2 labels": python2_cifar(images, [7, 1]),
        "cut short": python2_cifar(images, [7, 1, 0])[:-9],
    }
    for cause, content in bad.items():
        refuses(trainmark, write(tmp_path / "e", {"data_batch_1": content}), "data_batch_1", cause)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("proof",)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_calls_a_function_is_refused(trainmark, tmp_path, protocol):
    write(
        tmp_path,
        {
            "d/data_batch_1": pickle.dumps(
                {"data": MakesAFolder()} if protocol else MakesAFolder(), protocol
            )
        },
    )
    for path in ("d", "d/data_batch_1"):
        refuses(trainmark, path, "data_batch_1", "posix.mkdir", "nothing was run")


def test_tiny_images_are_stored_by_column_and_open_at_any_size(trainmark, tmp_path):
    (image,) = raw_images(1)
    write(tmp_path, {"tiny_images.bin": image})
    os.truncate(tmp_path / "tiny_images.bin", 79_302_017 * 3072)
    expected = bytes(
        image[row + 32 * column + 1024 * plane]
        for plane in range(3)
        for row in range(32)
        for column in range(32)
    )
    assert dump(trainmark, "tiny_images.bin", "--limit", 2)[:2] == ([expected, bytes(3072)], [0, 0])
    assert value(scan(trainmark, "tiny_images.bin", "--timeout", 20), "samples") == 79_302_017


FACES = {
    f"{i:06}.jpg": [random.Random(40 * i + k).choice((1, -1)) for k in range(40)]
    for i in range(1, 7)
}
NAMES = [f"Attribute_{k}" for k in range(40)]


def attribute_rows(between):
    return [
        between.join([name, *(f"{bit:2}" if between == " " else str(bit) for bit in bits)])
        for name, bits in reversed(FACES.items())
    ]


def celeba(folder, attributes, ending="txt", images="img_align_celeba"):
    partitions = [f"{name} {code}" for name, code in zip(FACES, (0, 0, 1, 0, 2, 0), strict=True)]
    if ending == "csv":
        partitions = ["image_id,partition"] + [row.replace(" ", ",") for row in partitions]
    files = {f"{images}/{name}": picture(name) for name in FACES}
    return write(
        folder,
        files
        | {
            f"list_attr_celeba.{ending}": attributes,
            f"list_eval_partition.{ending}": "\n".join(partitions),
        },
    )


@pytest.mark.parametrize(
    ("attributes", "layout"),
    [
        ("\n".join(["6", " ".join(NAMES) + " ", *attribute_rows(" ")]) + "\n", ()),
        ("\ufeff" + "\r\n\r\n".join(["\t".join(NAMES), *attribute_rows("\t")]), ()),
        (
            "\n".join(["image_id," + ",".join(NAMES), *attribute_rows(",")]),
            ("csv", "img_align_celeba/img_align_celeba"),
        ),
        (
            "\n".join(
                ["Faces of 2015", "image_id;" + ";".join(NAMES), *attribute_rows(";"), ";;;"]
            ),
            ("csv",),
        ),
    ],
)
def test_celeba_is_joined_by_name(trainmark, tmp_path, attributes, layout):
    folder = celeba(tmp_path / "d", attributes, *layout)
    for split, members in {"train": (1, 2, 4, 6), "validation": (3,), "test": (5,)}.items():
        names = [f"{i:06}.jpg" for i in members]
        images, labels, record = dump(trainmark, folder, "--split", split)
        assert images == [planes(picture(name)) for name in names]
        assert labels == [int(bit == 1) for name in names for bit in FACES[name]]
        assert (value(record, "classes"), record["warnings"]) == (40, [])


def test_bad_attribute_lists(trainmark, tmp_path):
    rows = attribute_rows(" ")
    for cause, last in {
        "has 39 attributes": rows[5][:-3],
        "the label '2' is out of range": rows[5][:-2] + "2",
        "not the name of an image": "total",
    }.items():
        celeba(tmp_path / "d", "\n".join([*rows[:5], last]))
        refuses(trainmark, "d", "list_attr_celeba.txt:6", cause)


def shard_members(prefix=""):
    return [
        member
        for i in range(4)
        for member in ((f"{prefix}{i}.jpg", picture(i)), (f"{prefix}{i}.cls", b"%d\n" % (3 - i)))
    ]


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_shards_with_long_names_in_any_order(trainmark, tmp_path, form):
    members = shard_members("v1.0/" + "long/" * 25 + "é")
    random.Random(0).shuffle(members)
    write(tmp_path, {"d/a.tar": tar(members, form)})
    assert dump(trainmark, "d")[:2] == ([planes(picture(i)) for i in range(4)], [3, 2, 1, 0])


def test_odd_and_bad_shards(trainmark, tmp_path):
    extra = [
        ("0.jpg", picture(9)),
        ("7.cls", b"1"),
        ("8.jpg", picture(8)),
        ("._0.jpg", b"x"),
        ("0.json", b"{}"),
    ]
    write(tmp_path, {"a.tar": tar(shard_members() + extra)})
    _, labels, record = dump(trainmark, "a.tar")
    assert (labels, value(record, "passed_over"), len(record["warnings"])) == ([3, 2, 1, 0], 5, 2)

    whole = tar(shard_members())
    bad = {
        "inside 0.jpg": whole[:700],
        "its end is missing": whole.rstrip(b"\0").ljust(len(whole.rstrip(b"\0")) + 510, b"\0"),
        "damaged": b"x" + whole[1:],
        "the label -1 is out of the range": tar([("0.cls", b"-1")]),
        "not a whole number": tar([("0.cls", b"cat")]),
    }
    for cause, content in bad.items():
        refuses(
            trainmark, write(tmp_path / "d", {"a.tar": whole, "b.tar": content}), "b.tar", cause
        )
    refuses(trainmark, write(tmp_path, {"a.tar.gz": b"\x1f\x8b"}) / "a.tar.gz", "Unpack it first")


def test_tfrecords(trainmark, tmp_path):
    records = [tfrecord(picture(i), i + 1) for i in range(3)]
    write(
        tmp_path / "d",
        {"train-00000-of-00001": b"".join(records), "validation-00000-of-00001": records[2]},
    )
    assert dump(trainmark, "d")[:2] == ([planes(picture(i)) for i in range(3)], [0, 1, 2])
    assert dump(trainmark, "d", "--split=test")[1] == [2]
    write(tmp_path, {"zero": tfrecord(picture(0), 0) + records[1]})
    assert dump(trainmark, "zero")[1] == [0, 2]

    flipped = bytearray(records[1])
    flipped[300] ^= 1
    write(tmp_path, {"a.tfrecord": records[0] + flipped})
    (sentence,) = scan(trainmark, "a.tfrecord")["unreadable"]
    assert f"byte {len(records[0])}" in sentence and "bad checksum" in sentence
    bad = {
        "bad checksum": b"\1" + records[1][1:],
        "cut short": records[1][:-1],
        "the label -5 is out of the range": tfrecord(picture(0), -5),
    }
    for cause, content in bad.items():
        refuses(
            trainmark,
            write(tmp_path, {"a.tfrecord": records[0] + content}) / "a.tfrecord",
            "a.tfrecord: record 1",
            cause,
        )


def test_shards_of_version_1_open(trainmark):
    images, labels, record = dump(trainmark, ROOT / "tests" / "fixtures" / "shards-v1")
    with tarfile.open(ROOT / "tests" / "fixtures" / "shards-v1" / "train-000000.tar") as archive:
        contents = [archive.extractfile(member).read() for member in archive]
    assert images == [planes(content) for content in contents[::2]]
    assert (labels, value(record, "classes")) == ([int(content) for content in contents[1::2]], 10)


@pytest.mark.parametrize("seed", range(8 if SANITIZED else 3))
def test_damage_anywhere_ends_in_a_result_or_a_message(trainmark, tmp_path, seed):
    generator = random.Random(seed)

    def damaged(content, within):
        content = bytearray(content)
        for _ in range(3):
            content[generator.randrange(min(within, len(content)))] = generator.randrange(256)
        return bytes(content)

    images = {
        f"d/{name}/{i}.jpg": damaged(picture(i, kind=kind), 700)
        for name, kind in zip(CLASSES, ("JPEG", "JPEG", "PNG"), strict=True)
        for i in range(30)
    }
    containers = {
        "a.tar": damaged(tar(shard_members("x" * 120)), 2000),
        "a.tfrecord": damaged(tfrecord(picture(0), 1) * 2, 60),
        "data_batch_1": damaged(python2_cifar(raw_images(2), [1, 2]), 170),
    }
    write(tmp_path, images | containers)
    for path in ("d", *containers):
        outcome = trainmark("data", "scan", path)
        assert outcome.code == 0 or (outcome.code in (1, 2) and path in outcome.stderr), outcome
        assert "signal" not in outcome.stderr
