"""Writes each target's first inputs into a folder of its own, under the one that is named."""

import gzip
import io
import json
import math
import pickle
import struct
import subprocess
import sys
import tarfile
import tempfile
import wave
from pathlib import Path

from datasets import picture, python2_cifar, raw_images, tar, tfrecord
from files import idx
from logs import LOGS
from voc import annotation_xml

ROOT = Path(__file__).resolve().parents[2]
JPEG, PNG = picture(0, (8, 8)), picture(1, (3, 2), "PNG")
ELEMENT_BYTES = {"F32": 4, "F16": 2, "I64": 8, "U8": 1, "BOOL": 1}


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def folder(files, opened=""):
    parts = (b"\n==> %s\n%s" % (name.encode(), as_bytes(text)) for name, text in files.items())
    return opened.encode() + b"".join(parts)


def alone(name, content):
    return folder({name: content}, name)


def tensors(metadata, **described):
    """Each is a type and a shape, and holds ones."""
    header, data = {"__metadata__": metadata}, b""
    for name, (kind, *shape) in described.items():
        content = (1).to_bytes(ELEMENT_BYTES[kind], "little") * math.prod(shape)
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": offsets}
        data += content
    return alone("d.safetensors", json.dumps(header).encode() + b"\n" + data)


def safetensors():
    grey = {"mean": "70", "deviation": "9", "split": "test", "labels": "none"}
    yield tensors(grey, input=("U8", 2, 1, 2, 2), target=("I64", 2))
    yield tensors({}, input=("F16", 2, 3, 1, 2), target=("U8", 2, 3))
    yield tensors({}, input=("F32", 1, 2, 1, 1), target=("I64", 1), more=("BOOL", 0))


def tokens():
    yield tensors({}, input=("I64", 2, 3), target=("I64", 2, 3), attention_mask=("BOOL", 2, 3))
    yield tensors({"split": "test"}, input=("I64", 2, 3), target=("I64", 2))
    yield tensors({}, input=("F16", 1, 2, 161), target=("I64", 1, 1), attention_mask=("U8", 1, 2))


def idx_files():
    files = {
        f"{split}-{part}-idx{len(shape)}-ubyte": idx(shape, range(math.prod(shape)))
        for split in ("train", "t10k")
        for part, shape in (("images", [2, 2, 2]), ("labels", [2]))
    }
    yield folder(files)
    packed = {f"{name}.gz": gzip.compress(content, mtime=0) for name, content in files.items()}
    yield folder(packed, next(iter(packed)))


def cifar():
    (image,) = raw_images(1)
    yield folder({"data_batch_1.bin": b"\1" + image, "test_batch.bin": b"\2" + image})
    yield folder({"cifar-100-binary/train.bin": b"\1\x20" + image})
    yield folder({"tiny_images.bin": image, "tiny_labels.u8": b"\3"}, "tiny_images.bin")


def pickles():
    image = bytes(3072)
    old = python2_cifar([image], [3])
    yield alone("data_batch_1", old)
    as_text = b"c_codecs\nencode\nX" + struct.pack("<I", 3072) + image + b"U\x06latin1\x86R"
    yield alone("test", old.replace(b"T" + struct.pack("<I", 3072) + image, as_text))
    wide = b"cnumpy\ndtype\nU\x02i2K\x00K\x01\x87R"
    scalar = b"cnumpy.core.multiarray\nscalar\n" + wide + b"C\x02\x03\x00\x86R"
    array = b"cnumpy.core.numeric\n_frombuffer\n(C\x02\x03\x00" + wide + b"K\x01\x85U\x01CtR"
    yield alone("train", old.replace(b"](K\x03e", b"](" + scalar + b"e"))
    yield alone("train", old.replace(b"](K\x03e", array))
    shared = ["a", b"b", 1.5, None, True, -(2**40), (1,), bytearray(2)]
    yield alone("train", pickle.dumps({"data": shared, "labels": shared}, 5))


def shards():
    long = "d/" * 55
    for form in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT):
        shard = tar([(f"{long}a.png", PNG), (f"{long}a.cls", b"1"), ("b.jpg", JPEG)], form)
        yield folder({"classes.txt": "x\ny\n", "train.tar": shard.rstrip(b"\0") + bytes(1024)})
    shard = tar([("a.png", PNG), ("a.attributes.txt", b"0 1 1")])
    yield alone("a.tar", shard[:3072])


def tfrecords():
    yield alone("a.tfrecord", tfrecord(PNG, 1) + tfrecord(JPEG, 300))
    yield folder({"train/a.tfrecord": tfrecord(PNG, 0), "val/b.tfrecord": tfrecord(PNG, 2)})


def folders():
    images = {"train/ant/a.png": PNG, "train/big bee/x/b": PNG, "val/ant/c.jpg": JPEG}
    yield folder(images | {"labels": '\ufeffsep=;\r\nname;id\nant;0\n"big bee";1\n# c\n'})
    yield folder({"a.png": PNG, "b.gif": "GIF8", ".c": ""})
    yield folder(
        {
            "img_align_celeba/1.png": PNG,
            "img_align_celeba/2.png": PNG,
            "Anno/list_attr_celeba.txt": "2\nA B\n1.jpg 1 -1\n2.jpg -1 0\n3.jpg 1 1\n",
            "my partition.csv": "id,part\n0,1.jpg,0\n1,2.jpg,2\n",
        }
    )


def annotations():
    objects = [("cat", (1, 1, 3, 2), 1, "<part/>"), ("Dog", (0.5, 1, 9, 2), None)]
    year = {"JPEGImages/a.png": PNG, "Annotations/a.xml": annotation_xml((3, 2), objects)}
    lists = {f"ImageSets/Main/{name}.txt": "a 1\n" for name in ("trainval", "test")}
    yield folder(year | {"Annotations/a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>'})
    yield folder(year | lists | {"labels": "cat\nDog\n"})
    yield folder({f"VOCdevkit/VOC2007/{name}": content for name, content in year.items()})


def text():
    yield alone("input.txt", "To and fro, and to and fro again.\n" * 5)
    yield folder({"train.txt": "abcdefghijklmnopq", "valid.txt": "qponmlkjihgfedcba"})
    sides = {"en": "A dog runs.\r\nTwo\u00a0cats\n\n", "de": "Ein Hund läuft.\nZwei\n", "fr": "x"}
    yield folder({f"{split}.{k}": v for split in ("train", "tst") for k, v in sides.items()})
    yield folder({"a.en": "Yes", "a.de": "Ja", "b.de": "x"}, "a.de")
    yield alone("a.tsv", 'Title\t\nde\ten\n"Ja, ""du"""\tYes\nNein\tNo\n')


def speech():
    stream = io.BytesIO()
    with wave.open(stream, "wb") as clip:
        clip.setparams((2, 1, 1000, 0, "NONE", ""))
        clip.writeframes(bytes(range(64, 128)) * 5)
    sound = stream.getvalue()
    lists = ['Clips\npath,size,text\na.wav,1,"It\u2019s, a"\n', "a.wav\t0,5\tHi!\n", "a.wav hi\n"]
    yield from (folder({"train.csv": rows, "a.wav": sound}, "train.csv") for rows in lists)
    yield folder({"dev-clean/1/2/1-2.trans.txt": "a HI\n", "dev-clean/1/2/a.wav": sound})


def checkpoints():
    for model in ("convnet", "gpt2", "distilbert"):
        with tempfile.TemporaryDirectory() as work:
            words = [model, "--size=tiny", "--steps=1", "--batch=2", "--device=cpu", "--save=w"]
            program = ROOT / "build" / "trainmark"
            subprocess.run([program, "train", *words], cwd=work, check=True, capture_output=True)
            content = (Path(work) / "w").read_bytes()
        yield b"%s\n%s\n" % (model.encode(), content[8 : 8 + struct.unpack_from("<Q", content)[0]])


def records():
    yield from (Path(__file__).parent / "records.jsonl").read_text().split("\n\n")
    yield (ROOT / "tests" / "fixtures" / "record-v1.json").read_text()


def requests():
    def post(model, *inputs, tail="", **more):
        body = json.dumps({"inputs": inputs, **more})
        return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: a\r\n\r\n{body}{tail}"

    image = {"name": "input", "datatype": "FP32", "shape": [1, 3, 2, 2]}
    ids = {"name": "input", "datatype": "INT64", "shape": [2, 2], "data": [[1, 2], [3, 4]]}
    wish = {"name": "output", "parameters": {"binary_data": True}}
    yield post("convnet", image | {"data": [0.5] * 12}, id="a")
    yield post("convnet", image | {"parameters": {"binary_data_size": 48}}, tail="\n" + "a" * 48)
    yield post("gpt2/versions/1", ids, outputs=[wish])
    yield post("distilbert", ids, ids | {"name": "attention_mask", "data": [1, 1, 1, 0]})
    paths = ["/v2", "/metrics", "/v2/health/live", "/v2/health/ready", "/v2/models/convnet"]
    yield from (f"GET {path} HTTP/1.1\r\n\r\n" for path in paths)
    yield "HEAD /v2/models/gpt2/stats HTTP/1.0\r\nContent-Encoding: gzip\r\n\r\n"


def flags():
    lines = [
        "train resnet50,vgg16 --batch 16,32 --lr=0.1 --profile --precision bf16",
        "train gpt2 --hosts a[01-03,7]-b[1-2]:4,c --bucket-size 8MiB",
        "infer convnet --rate 100 --p99 50ms --max-wait=5ms",
        "infer convnet --url http://[::1]:8000/a/v2/models/convnet/versions/2/infer",
        "train convnet --framework pytorch,jax --python ~/a,jax=b/bin/python",
        "probe compute,memory --soak 3 --device cpu",
        "predict resnet50 --link 8x200Gbit,3GiB/s --sample-size 4k",
        "mig apply 3g.40gb,2x1g,19 --json",
        "data speed a --cache cold,warm",
        "share convnet --mode cores,timeslice --memory 2GiB",
        "import a b --batch 2 c",
        "report a --csv --svg b",
    ]
    yield from (line.replace(" ", "\n") for line in lines)


def suites():
    yield from (path.read_text() for path in sorted((ROOT / "suites").glob("*.yaml")))
    yield "defaults: &a {batch: [1, 2]}\ncases:\n- train: convnet\n  small: *a\n  gpu: {seq: ~}\n"


def settings():
    yield "# hosts\nn[01-04] slots=4 max_slots=8\nlogin:2\nn01,2\n"
    yield "results:\n- {probe: memory, at-least: 9GB/s}\n- {train: a, metric: b, at-most: 5ms}\n"
    saved = json.loads(next((ROOT / "tests/fixtures/mig-v1").glob("*.json")).read_text())
    yield json.dumps(saved["saved"][0]["layout"])
    yield "system:\n  nvidia-driver: 550.54\n  environment.A: b\n"
    yield "tenants:\n- {infer: a, rate: 9, p99: 5ms, copies: 2}\n- {train: b, slice: 3g.40gb}\n"
    yield (
        "mig-configs:\n  a:\n  - {devices: [1], device-filter: 0x20B210DE}\n"
        '  - {devices: all, mig-enabled: true, mig-devices: {"1g.10gb": 2, 3g.40gb: 1}}\n'
    )


def replies():
    def statistics(count):
        names = ("success", "queue", "compute_input", "compute_infer", "compute_output")
        times = {name: {"count": count, "ns": 1000 * count} for name in names}
        times["cache_hit"] = {"count": 0}
        model = {"execution_count": count, "inference_stats": times}
        return f"200 {json.dumps({'model_stats': [model]})}"

    def model(*inputs):
        described = [{"name": kind, "datatype": kind, "shape": shape} for kind, *shape in inputs]
        return f"200 {json.dumps({'inputs': described})}"

    about = '200 {"name": "a", "version": "1", "extensions": ["binary_tensor_data"]}'
    served = ['200 {"outputs": []}'] * 3
    yield "\n".join([about, model(("FP32", -1, 3, 2, 2)), statistics(5), *served, statistics(8)])
    tokens = model(("INT64", -1, -1), ("BOOL", 1, 2), ("FP16", 3))
    yield "\n".join(["200 {}", tokens, "404", '503/14 {"error": "a"}bc', "0", served[0], about])
    yield "\n".join(["404 <html>", "404", "404", "200 <html>", "0", "0", "0"])


def steps():
    phases = {"loader": 1, "copy": 0.5, "forward": 2, "backward": 3, "optimizer": 1, "host": 0.1}
    sums = {"torch": "2.1", "on_gpu": True, "workers": 2, "pins": False, "steps": 9} | phases
    ranks = [{"communication": 4}, {"communication": 0, "host": 4}, {"communication": 4}]
    for count in (1, 3):
        files = {f"{k}.steps": json.dumps(sums | ranks[k] | {"rank": k}) for k in range(count)}
        yield folder(files | {"9.steps": json.dumps(sums | {"communication": 0, "rank": 0})})


def workers():
    start = '{"process": 7, "host": "a"}\n{"phase": "training", "fraction": 0.5, "note": "b"}\n'
    yield start + '{"status": 0, "message": "", "record": {"metrics": {}}}\n'
    yield start + "".join(f'{{"status": 9, "message": "c", "rank": {k}}}\n' for k in (1, 0))
    yield "-----\n * mpirun: no route\r\n{\n"


def adapters():
    yield '{"framework": {"version": "2"}, "seconds": [0.1]}\nUserWarning: a\n'
    yield '{"failure": "memory", "message": "a", "traceback": ["b", "c"]}\n'
    yield "\n" + 'Traceback:\r\n  File "é.py"\0\n' * 400


SEEDS = {
    "safetensors": safetensors,
    "idx": idx_files,
    "cifar": cifar,
    "pickle": pickles,
    "tar": shards,
    "tfrecord": tfrecords,
    "folders": folders,
    "annotations": annotations,
    "tokens": tokens,
    "text": text,
    "speech": speech,
    "checkpoints": checkpoints,
    "logs": lambda: [*LOGS.values(), LOGS["mllog"] * 2],
    "records": records,
    "requests": requests,
    "flags": flags,
    "suites": suites,
    "settings": settings,
    "replies": replies,
    "steps": steps,
    "workers": workers,
    "adapters": adapters,
}

if __name__ == "__main__":
    for target, seeds in SEEDS.items():
        place = Path(sys.argv[1]) / target
        place.mkdir(parents=True)
        for number, seed in enumerate(seeds()):
            (place / f"{number:03}").write_bytes(as_bytes(seed))
