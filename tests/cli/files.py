"""Writes safetensors and IDX files from their specifications, with no library."""

import gzip
import json
import math
import random
import struct

FORMATS = {"F32": "f", "F64": "d", "F16": "e", "I64": "q", "I32": "i", "U8": "B"}


def tensor(dtype, shape, values):
    return dtype, shape, struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors):
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    return with_header(header, data)


def read_safetensors(path):
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    header.pop("__metadata__", None)
    return {
        name: (entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def batch(labels, shape=(1, 8, 8)):
    """Each image depends on its label alone."""
    pixels = []
    for label in labels:
        generator = random.Random(label)
        pixels += [generator.gauss(0, 1) for _ in range(math.prod(shape))]
    return {
        "input": tensor("F32", [len(labels), *shape], pixels),
        "target": tensor("I64", [len(labels)], labels),
    }


def idx(shape, content, kind=0x08):
    return struct.pack(f">HBB{len(shape)}I", 0, kind, len(shape), *shape) + bytes(content)


def idx_files(train=96, test=30, side=8):
    """Three classes that are easy to learn: the label is which band of rows is bright."""
    generator = random.Random(1)
    files = {}
    for prefix, count in (("train", train), ("t10k", test)):
        labels = [generator.randrange(3) for _ in range(count)]
        pixels = [
            generator.randrange(60) + 150 * (3 * row // side == label)
            for label in labels
            for row in range(side)
            for _ in range(side)
        ]
        files[f"{prefix}-images-idx3-ubyte"] = idx([count, side, side], pixels)
        files[f"{prefix}-labels-idx1-ubyte"] = idx([count], labels)
    return files


def gzipped(files):
    return {f"{name}.gz": gzip.compress(content) for name, content in files.items()}


def write_folder(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder
