"""Readers and transforms against Pillow, torchvision, NumPy's pickles and other tools' writers."""

import io
import pickle
import random

import numpy as np
import pytest
import tfrecord
import torch
import webdataset
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms
from torchvision.datasets import ImageFolder


def dump(trainmark, path, *flags):
    trainmark.record("data", "dump", path, "--to=dump", *flags)
    tensors = load_file(trainmark.folder / "dump")
    return tensors["input"], tensors["target"].tolist()


def as_pillow(source, side=None):
    image = Image.open(source).convert("RGB")
    if side:
        image = transforms.CenterCrop(side)(transforms.Resize(side)(image))
    return transforms.PILToTensor()(image)


def alone(trainmark, path, *flags):
    folder = trainmark.folder / f"only-{path.name}"
    folder.mkdir(exist_ok=True)
    (folder / path.name).write_bytes(path.read_bytes())
    return dump(trainmark, folder, *flags)[0][0]


def noise(width, height, seed=0):
    return Image.frombytes(
        "RGB", (width, height), random.Random(seed).randbytes(3 * width * height)
    )


def test_odd_images_match_pillow(trainmark, shared_data):
    paths = [path for path in (shared_data / "odd-images").iterdir() if path.suffix != ".txt"]
    assert len(paths) >= 13
    for path in paths:
        assert torch.equal(alone(trainmark, path), as_pillow(path)), path.name


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("CMYK", "a.jpg", {}),
        ("L", "a.jpg", {"progressive": True}),
        ("RGB", "a.jpg", {"subsampling": "4:2:2"}),
        ("1", "a.png", {}),
        ("LA", "a.png", {}),
        ("P", "a.png", {"transparency": 3}),
        ("RGB", "a.png", {"transparency": (1, 2, 3)}),
    ],
)
def test_what_pillow_writes(trainmark, tmp_path, mode, name, options):
    noise(37, 29).convert(mode).save(tmp_path / name, **options)
    assert torch.equal(alone(trainmark, tmp_path / name), as_pillow(tmp_path / name))


@pytest.mark.parametrize("side", [1, 7, 33, 100])
def test_resizing_gives_pillow_s_bytes(trainmark, tmp_path, side):
    generator = random.Random(side)
    sizes = [(1, 1), (side, side + 1), (side + 3, side), (900, 11)]
    sizes += [(generator.randint(2, 260), generator.randint(2, 260)) for _ in range(40)]
    (tmp_path / "d").mkdir()
    for index, size in enumerate(sizes):
        noise(*size, index).save(tmp_path / "d" / f"{index:02}.png")
    images, _ = dump(trainmark, "d", "--image-size", side)
    for image, path in zip(images, sorted((tmp_path / "d").iterdir()), strict=True):
        assert torch.equal(image, as_pillow(path, side)), Image.open(path).size


def test_imagenet_matches_pillow_and_torchvision(trainmark, shared_data):
    folder = ImageFolder(shared_data / "imagenet" / "val")
    images, labels = dump(trainmark, folder.root, "--image-size=224")
    assert labels == folder.targets
    assert torch.equal(images, torch.stack([as_pillow(path, 224) for path, _ in folder.samples]))
    for path in sorted(folder.root.glob("*/*"))[::10]:
        assert torch.equal(alone(trainmark, path), as_pillow(path)), path.name


def test_cifar_byte_for_byte(trainmark, shared_data):
    for split, name in {"train": "data_batch_1.bin", "test": "test_batch.bin"}.items():
        records = np.fromfile(shared_data / "cifar10" / name, np.uint8).reshape(-1, 3073)
        images, labels = dump(trainmark, shared_data / "cifar10", "--split", split)
        assert images.numpy().tobytes() == records[:, 1:].tobytes()
        assert labels == records[:, 0].tolist()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("as_labels", [np.ndarray.tolist, list, np.asarray])
def test_cifar_as_python_3_pickles_it(trainmark, tmp_path, protocol, as_labels):
    generator = np.random.default_rng(0)
    data, labels = (
        generator.integers(256, size=(1200, 3072), dtype=np.uint8),
        generator.integers(10, size=1200),
    )
    batch = {
        b"batch_label": b"",
        b"labels": as_labels(labels),
        b"data": data,
        b"filenames": [b"%d.png" % i for i in range(1200)],
    }
    (tmp_path / "batch").write_bytes(pickle.dumps(batch, protocol))
    images, targets = dump(trainmark, "batch")
    assert images.numpy().tobytes() == data.tobytes() and targets == labels.tolist()


def jpegs(count):
    streams = [io.BytesIO() for _ in range(count)]
    for index, stream in enumerate(streams):
        noise(70, 50, index).save(stream, "JPEG")
    return streams


def test_shards_from_the_webdataset_library(trainmark, tmp_path):
    streams = jpegs(5)
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for index, stream in enumerate(streams):
            writer.write({"__key__": f"n/{index}", "jpg": stream.getvalue(), "cls": 9 - index})
    images, labels = dump(trainmark, "a.tar")
    assert torch.equal(images, torch.stack([as_pillow(stream) for stream in streams]))
    assert labels == [9, 8, 7, 6, 5]


@pytest.mark.parametrize(("kind", "label"), [("cifar", "cls"), ("celeba", "attributes.txt")])
def test_the_webdataset_library_reads_our_shards(trainmark, tmp_path, kind, label):
    trainmark.record("data", "generate", kind, "--samples=40", "--to=d")
    trainmark.record("data", "pack", "d", "--to=shards", "--shard-size=64KiB")
    shards = sorted(map(str, (tmp_path / "shards").glob("train-*.tar")))
    read = list(
        webdataset.WebDataset(shards, shardshuffle=False).decode("pil").to_tuple("jpg;png", label)
    )
    images, labels = dump(trainmark, "d")
    assert torch.equal(images, torch.stack([transforms.PILToTensor()(image) for image, _ in read]))
    assert labels == [
        value if label == "cls" else list(map(int, value.split())) for _, value in read
    ]


def test_tfrecords_from_protobuf(trainmark, tmp_path):
    streams = jpegs(5)
    writer = tfrecord.TFRecordWriter(str(tmp_path / "train-00000-of-00001"))
    for index, stream in enumerate(streams):
        writer.write(
            {
                "image/height": (50, "int"),
                "image/encoded": (stream.getvalue(), "byte"),
                "image/class/label": (1000 - index, "int"),
                "image/object/bbox/xmin": ([0.5, 0.25], "float"),
            }
        )
    writer.close()
    images, labels = dump(trainmark, tmp_path / "train-00000-of-00001")
    assert torch.equal(images, torch.stack([as_pillow(stream) for stream in streams]))
    assert labels == [999, 998, 997, 996, 995]
