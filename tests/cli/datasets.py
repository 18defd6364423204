"""Small datasets in each format, written with Pillow and the standard library."""

import io
import random
import struct
import tarfile

from PIL import Image

from files import read_safetensors

CLASSES = ("ant", "bee", "cat")


def picture(seed, size=(24, 20), kind="JPEG"):
    generator = random.Random(seed)
    image = Image.frombytes("RGB", size, generator.randbytes(3 * size[0] * size[1]))
    stream = io.BytesIO()
    image.save(stream, kind)
    return stream.getvalue()


def planes(content):
    return b"".join(
        band.tobytes() for band in Image.open(io.BytesIO(content)).convert("RGB").split()
    )


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def class_files(each=4, prefix="", **options):
    return {
        f"{prefix}{name}/{i}.jpg": picture(f"{prefix}{name}{i}", **options)
        for name in CLASSES
        for i in range(each)
    }


def tar(members, form=tarfile.PAX_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()


def masked_crc32c(content):
    value = 0xFFFFFFFF
    for byte in content:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    value ^= 0xFFFFFFFF
    return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def tfrecord(image, label):
    features = {
        b"image/encoded": field(1, field(1, image)),
        b"image/class/label": field(3, field(1, varint(label))),
    }
    example = field(1, b"".join(field(1, field(1, k) + field(2, v)) for k, v in features.items()))
    length = struct.pack("<Q", len(example))
    return length + masked_crc32c(length) + example + masked_crc32c(example)


def raw_images(count):
    return [random.Random(i).randbytes(3072) for i in range(count)]


def python2_cifar(images, labels, key=b"labels"):
    """The opcodes of the published files, which Python 2 wrote with protocol 2."""

    def text(content):
        return b"U" + bytes([len(content)]) + content

    pixels = b"".join(images)
    return b"".join(
        [
            b"\x80\x02}q\x01(" + text(b"data"),
            b"cnumpy.core.multiarray\n_reconstruct\nq\x02cnumpy\nndarray\nq\x03K\x00\x85U\x01b\x87Rq\x04",
            b"(K\x01M" + struct.pack("<H", len(images)) + b"M\x00\x0c\x86",
            b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + struct.pack("<I", len(pixels)) + pixels + b"tb",
            text(key) + b"](" + b"".join(b"K" + bytes([label]) for label in labels) + b"eu.",
        ]
    )


def dump(trainmark, path, *flags):
    """The images as planes, their labels, and the record."""
    record = trainmark.record("data", "dump", path, "--to", "dump.safetensors", *flags)
    tensors = read_safetensors(trainmark.folder / "dump.safetensors")
    (dtype, shape, pixels), (_, _, targets) = tensors["input"], tensors["target"]
    assert dtype == "U8"
    size = len(pixels) // shape[0]
    images = [pixels[i * size : (i + 1) * size] for i in range(shape[0])]
    return images, list(struct.unpack(f"<{len(targets) // 8}q", targets)), record
