"""Damaged, mismatched and oddly saved data and checkpoints."""

import gzip
import os
import random
import struct

import pytest

from files import (
    batch,
    gzipped,
    idx,
    idx_files,
    read_safetensors,
    safetensors,
    tensor,
    with_header,
    write_folder,
)

TRAIN = ("train", "convnet", "--batch", 2, "--steps", 2, "--tune", 0)
GOOD = batch([0, 1, 2, 3])
WHOLE = safetensors(GOOD)
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
IDX = idx_files()


def lone(**changes):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    return with_header({"input": entry | changes}, bytes(4))


BAD_TENSOR_FILES = {
    "empty": (b"", "is empty"),
    "text": (b"label,pixel0,pixel1\n1,2,3\n", "neither a safetensors"),
    "cut in the header": (WHOLE[:40], "cut short"),
    "cut in the data": (WHOLE[:-5], "tensor 'target' ends at byte"),
    "stray bytes": (WHOLE + b"xyz", "3 stray bytes follow the last tensor, 'target'"),
    "huge header": (struct.pack("<Q", 2**63) + b"{}", "over the limit"),
    "broken JSON": (struct.pack("<Q", 4) + b'{"a"', "not valid JSON"),
    "deep JSON": (struct.pack("<Q", 100005) + b'{"a":' + b"[" * 100000, "not valid JSON"),
    "huge shape": (lone(shape=[2**40, 2**40]), "tensor 'input' has a shape"),
    "huge empty shape": (lone(shape=[0, 2**62, 2**62], data_offsets=[0, 0]), "'input'"),
    "negative shape": (lone(shape=[-1, -1]), "tensor 'input' has a shape"),
    "wrong size": (lone(shape=[2]), "tensor 'input' has 4 bytes"),
    "backward offsets": (lone(data_offsets=[4, 0]), "tensor 'input' lacks"),
    "overlap": (
        with_header(
            {name: {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]} for name in "ab"}, b"x"
        ),
        "overlaps another",
    ),
    "no target": (safetensors({"input": GOOD["input"]}), "tensor 'target' is missing"),
    "flat input": (safetensors(GOOD | {"input": tensor("F32", [4], [0] * 4)}), "'input' is 4,"),
    "no samples": (safetensors(batch([])), "'input' is 0x1x8x8"),
    "few labels": (safetensors(GOOD | {"target": batch([1])["target"]}), "'target' is 1,"),
    "real labels": (safetensors(GOOD | {"target": tensor("F32", [4], [0] * 4)}), "type F32"),
    "negative label": (safetensors(batch([0, -1])), "label -1 at index 1"),
    "large label": (safetensors(batch([0, 10])), "'target' holds the label 10, but the model has"),
    "only ignored": (safetensors(batch([-100, -100])), "only -100"),
}


@pytest.mark.parametrize("fault", BAD_TENSOR_FILES)
def test_bad_tensor_data_is_refused(trainmark, fault):
    content, saying = BAD_TENSOR_FILES[fault]
    (trainmark.folder / "bad.bin").write_bytes(content)
    trainmark.refuses(*TRAIN, "--data", "bad.bin", saying=["bad.bin", saying])


def test_data_must_fit_the_model_and_the_flags(trainmark):
    (trainmark.folder / "nhwc").write_bytes(safetensors(batch([0, 1], (8, 8, 3))))
    trainmark.refuses("train", "resnet18", "--data", "nhwc", saying=["nhwc", "8 channels"])
    (trainmark.folder / "good").write_bytes(WHOLE)
    trainmark.refuses(*TRAIN, "--data=good", "--image-size=9", saying=["--image-size", "8x8"])
    trainmark.refuses(*TRAIN, "--data=good", "--save=./good", saying="would overwrite the data")


@pytest.mark.parametrize("flag", ["--data", "--weights"])
def test_a_pipe_does_not_hang(trainmark, flag):
    os.mkfifo(trainmark.folder / "pipe")
    trainmark.refuses(*TRAIN, flag, "pipe", saying="pipe: not a regular file")


def test_bad_checkpoints_are_refused(trainmark):
    words = (*TRAIN, "--image-size", 8)
    trainmark.record(*words, "--save", "good")
    good = read_safetensors(trainmark.folder / "good")
    faults = [
        (safetensors(good)[:-9], "tensor 'fc.bias' ends at byte"),
        (b"PK\x03\x04" + bytes(60), "torch.save"),
        (safetensors({k: v for k, v in good.items() if k != "bn2.bias"}), "'bn2.bias' is missing"),
        (safetensors({f"module.{k}": v for k, v in good.items()}), "start with 'module.'"),
        (safetensors(good | {"extra": good["fc.bias"]}), "'extra' has no place"),
        (safetensors(good | {"bn1.bias": good["bn2.bias"]}), "'bn1.bias' is 32, but the model's"),
        (safetensors(good | {"bn1.bias": tensor("I32", [16], [0] * 16)}), "'bn1.bias' has type"),
        (safetensors(good | {"bn1.bias": ("F8_E4M3", [16], bytes(16))}), "has type F8_E4M3"),
    ]
    for content, saying in faults:
        (trainmark.folder / "bad.bin").write_bytes(content)
        trainmark.refuses(*words, "--weights", "bad.bin", saying=["bad.bin", saying])
    trainmark.refuses(*words, "--weights=good", "--classes=4", saying="'fc.weight' is 10x64")


def damaged_gzip():
    content = bytearray(gzip.compress(IDX[IMAGES]))
    content[-6] ^= 1
    return bytes(content)


BAD_IDX_FILES = {
    "empty": (IMAGES, b"", "header of the images is cut short"),
    "cut": (IMAGES, IDX[IMAGES][:-1], "images are cut short"),
    "cut labels": (LABELS, IDX[LABELS][:-1], "labels are cut short"),
    "cut gzip": (IMAGES, gzip.compress(IDX[IMAGES])[:-40], "images are cut short"),
    "gzip without its checksum": (IMAGES, gzip.compress(IDX[IMAGES])[:-4], "cut short"),
    "damaged gzip": (IMAGES, damaged_gzip(), "images are damaged"),
    "too long": (IMAGES, IDX[IMAGES] + b"x", "go on past"),
    "huge": (IMAGES, idx([2**32 - 1] * 3, b""), "the limits are"),
    "false size": (IMAGES, idx([2**22, 28, 28], b"xyz"), "cut short: 3 bytes"),
    "no images": (IMAGES, idx([0, 8, 8], b""), "holds no images"),
    "floats": (IMAGES, idx([1, 1, 1], bytes(4), 0x0D), "type 0x0d"),
    "labels as images": (IMAGES, IDX[LABELS], "holds 1 axes"),
    "web page": (IMAGES, b"<!DOCTYPE html>", "not an IDX file"),
    "few labels": (LABELS, idx([5], bytes(5)), "holds 5 labels"),
    "other size": ("t10k-images-idx3-ubyte", idx([30, 2, 2], bytes(120)), "images are 2x2"),
}


@pytest.mark.parametrize("fault", BAD_IDX_FILES)
def test_bad_idx_files_are_refused(trainmark, fault):
    name, content, saying = BAD_IDX_FILES[fault]
    write_folder(trainmark.folder / "set", IDX | {name: content})
    trainmark.refuses(*TRAIN, "--data", "set", saying=[f"set/{name}", saying])


def test_incomplete_or_ambiguous_idx_folders_are_refused(trainmark):
    write_folder(trainmark.folder / "half", {IMAGES: IDX[IMAGES]})
    trainmark.refuses(*TRAIN, "--data", "half", saying=["half", "no IDX file of training labels"])
    write_folder(trainmark.folder / "two", IDX | {f"emnist-{k}": v for k, v in IDX.items()})
    trainmark.refuses(*TRAIN, "--data", "two", saying="could be the")
    trainmark.record(*TRAIN, "--data", f"two/emnist-{IMAGES}")
    trainmark.refuses(*TRAIN, f"--data=two/{IMAGES}", "--classes=2", saying="holds the label 2")
    trainmark.refuses(*TRAIN, f"--data=two/{IMAGES}", "--batch=97", saying="only 96 training")


def test_idx_datasets_read_the_same_however_they_are_saved(trainmark):
    forms = {
        "plain": IDX,
        "packed": gzipped(IDX),
        "both/FashionMNIST/raw": IDX | gzipped(IDX),
        "unpacked by a browser": {f"{name}.gz": content for name, content in IDX.items()},
        "dotted": {name.replace("-idx", ".idx").upper(): data for name, data in IDX.items()},
        "strays": IDX | {f"._{IMAGES}": b"x", "README": b"x", "train-images.png": b"x"},
    }
    places = [("--data", write_folder(trainmark.folder / n, files)) for n, files in forms.items()]
    places += [("--data", f"packed/{LABELS}.gz"), ("--data=fashion-mnist", "--data-dir=both")]
    results = [trainmark.record(*TRAIN, *place) for place in places]
    for record in results:
        assert record["series"]["loss"] == results[0]["series"]["loss"]
        assert record["config"]["data_fingerprint"] == results[0]["config"]["data_fingerprint"]


@pytest.mark.parametrize("seed", range(40))
def test_a_changed_header_byte_never_crashes(trainmark, seed):
    generator = random.Random(seed)
    content = bytearray(WHOLE)
    content[generator.randrange(8 + content[0])] = generator.choice(b'0123456789-e.,"[]{}\0\xff')
    (trainmark.folder / "odd").write_bytes(content)
    assert trainmark(*TRAIN, "--data", "odd").code in (0, 2)
