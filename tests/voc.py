"""Small PASCAL VOC folders."""

import random

from PIL import Image, ImageDraw

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (50, 60, 230)}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def object_xml(name, corners, difficult=0, more=""):
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(CORNERS, corners, strict=True))
    rating = "" if difficult is None else f"<difficult>{difficult}</difficult>"
    return f"  <object>\n    <name>{name}</name>{rating}{more}\n<bndbox>{box}</bndbox>\n</object>\n"


def annotation_xml(size, objects):
    width, height = size
    head = f"<annotation>\n  <size><width>{width}</width><height>{height}</height></size>\n"
    return head + "".join(object_xml(*each) for each in objects) + "</annotation>\n"


def add_image(folder, name, size, objects, xml=None):
    """Objects are a colour's name and VOC's corners, and are painted on noise."""
    noise = random.Random(name).randbytes(3 * size[0] * size[1])
    image = Image.frombytes("RGB", size, bytes(64 + value // 2 for value in noise))
    for colour, (left, top, right, bottom), *_ in objects:
        ImageDraw.Draw(image).rectangle((left - 1, top - 1, right - 1, bottom - 1), COLOURS[colour])
    for inner in ("JPEGImages", "Annotations"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    image.save(folder / "JPEGImages" / f"{name}.png")
    (folder / "Annotations" / f"{name}.xml").write_text(xml or annotation_xml(size, objects))
    return image


def write_lists(folder, **splits):
    (folder / "ImageSets" / "Main").mkdir(parents=True, exist_ok=True)
    for split, names in splits.items():
        (folder / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(names) + "\n")


def random_objects(seed, size, count):
    draw, objects = random.Random(seed), []
    for _ in range(count):
        sides = [draw.randint(side // 5, side // 2) for side in size]
        left, top = (draw.randint(1, whole - side) for whole, side in zip(size, sides, strict=True))
        objects.append((draw.choice(list(COLOURS)), (left, top, left + sides[0], top + sides[1])))
    return objects
