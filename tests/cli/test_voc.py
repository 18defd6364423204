"""PASCAL VOC folders as users bring them."""

import pytest

from running import value
from voc import add_image, annotation_xml, object_xml, write_lists

SIZE = (64, 48)
TRAIN = ("train", "faster_rcnn", "--size=tiny", "--data=d", "--image-size=24", "--batch=1")
TRAIN += ("--steps=2", "--tune=0", "--threads=1", "--augment=none")
OBJECTS = [("red", (5, 6, 30, 40)), ("blue", (33, 2, 60, 20))]
CLEAN = annotation_xml(SIZE, OBJECTS)


@pytest.fixture
def folder(tmp_path):
    add_image(tmp_path / "d", "a", SIZE, OBJECTS)
    return tmp_path / "d"


def described(trainmark, folder, xml):
    """The parent reads all annotations, so a dry run of a suite is enough."""
    (folder / "Annotations" / "a.xml").write_bytes(xml.encode() if isinstance(xml, str) else xml)
    (folder.parent / "s.yaml").write_text(
        "cases: [{train: faster_rcnn, size: tiny, data: d, batch: 1}]"
    )
    return trainmark.record("run", "s.yaml", "--dry-run")["planned"][0]["config"]


def test_other_spellings_of_an_annotation_are_the_same_data(trainmark, folder):
    declared = '<?xml version="1.0"?>\n' + CLEAN
    spellings = [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + declared,
        "\ufeff\r\n\r\n" + declared,
        CLEAN.encode("utf-16"),
        CLEAN.replace(">", ">\n\t ").replace("</", " " * 300 + "</"),
        CLEAN.replace("\n", ""),
        CLEAN.upper(),
        CLEAN.replace(">30<", ">30.0<").replace("red", "<![CDATA[red]]><!-- a note -->"),
        CLEAN.replace("<difficult>0</difficult>", "", 1).replace(">0</diff", ">false</diff"),
    ]
    clean = described(trainmark, folder, CLEAN)["data_fingerprint"]
    for xml in spellings:
        assert described(trainmark, folder, xml)["data_fingerprint"] == clean, xml
    assert described(trainmark, folder, CLEAN.replace(">30<", ">31<"))["data_fingerprint"] != clean


def test_odd_boxes_are_counted_and_train_as_their_clean_forms(trainmark, folder):
    head = object_xml("head", (1, 1, 4, 4)).replace("object>", "part>")
    odd = [
        ("red", (5.5, 6.25, 30, 40), None, head),
        ("blue", (-7, 2, 99, 20)),
        ("red", (9, 9, 9, 20)),
        ("red", (30, 9, 20, 20)),
        ("green", (70, 9, 80, 20)),
    ]
    (folder / "Annotations" / "a.xml").write_text(annotation_xml((640, 480), odd))
    record = trainmark.record(*TRAIN)
    counts = {"objects": 2, "boxes_fractional": 1, "boxes_clipped": 1, "boxes_empty": 3}
    counts |= {"object_parts": 1, "objects_without_difficult": 1, "sizes_wrong": 1}
    assert {name: value(record, name) for name in counts} == counts
    assert sum("first in d/Annotations/a.xml" in text for text in record["warnings"]) == 3

    clean = [("red", (5.5, 6.25, 30, 40)), ("blue", (1, 2, 64, 20))]
    (folder / "Annotations" / "a.xml").write_text(annotation_xml(SIZE, clean))
    again = trainmark.record(*TRAIN)
    assert again["series"]["loss"] == record["series"]["loss"] and again["config"]["classes"] == 2


def test_an_image_with_no_objects_trains(trainmark, tmp_path):
    add_image(tmp_path / "d", "a", SIZE, [])
    record = trainmark.record(*TRAIN)
    assert value(record, "images_without_objects") == 1
    assert record["series"]["loss_box_reg"] == record["series"]["loss_rpn_box_reg"] == [0, 0]
    assert record["series"]["loss"][1] < record["series"]["loss"][0]


LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))


@pytest.mark.parametrize(
    ("xml", "saying"),
    [
        (CLEAN[:-20], "a.xml:10: broken XML"),
        ("\n\n" + CLEAN.replace("</name>", "</nane>"), "a.xml:6: broken XML: mismatched tag"),
        ("", "a.xml:1: broken XML"),
        (
            f'<!DOCTYPE a [\n<!ENTITY e0 "ha">{LAUGHS}]><annotation>&e9;</annotation>',
            "a.xml:2: it declares",
        ),
        ("<annotation>" + "<a>" * 99, "a.xml:1: elements are nested more than 32 deep"),
        ("<html/>", "a.xml:1: it starts with <html>"),
        (CLEAN.replace(">30<", ">30,5<"), "a.xml:5: <xmax> is '30,5'"),
        (CLEAN.replace(">30<", ">nan<"), "a.xml:5: <xmax> is 'nan'"),
        (CLEAN.replace("<ymin>6</ymin>", ""), "a.xml:6: the object that ends here has no <ymin>"),
        (CLEAN.replace("red", " "), "a.xml:6: the object that ends here has no <name>"),
        (CLEAN.replace(">0</diff", ">2</diff"), "a.xml:4: <difficult> is '2'"),
    ],
    ids=range(11),
)
def test_a_bad_annotation_is_refused_by_file_and_line(trainmark, folder, xml, saying):
    (folder / "Annotations" / "a.xml").write_text(xml)
    trainmark.refuses(*TRAIN, saying=saying)


@pytest.mark.parametrize(
    ("lists", "tested"),
    [
        ({"train": ["a"], "val": ["b", "c"], "trainval": ["a", "b", "c"]}, 2),
        ({"trainval": ["a", "b"], "val": ["b"], "test": ["JPEGImages/c.png"]}, 1),
        ({"train": ["a"], "val": ["b  1", "c -1"], "test": ["x", "y"]}, 2),
    ],
)
def test_what_is_tested_was_not_trained_on(trainmark, folder, lists, tested):
    for name in "bc":
        add_image(folder, name, SIZE, OBJECTS)
    write_lists(folder, **lists)
    words = ("faster_rcnn", "--size=tiny", "--data=d", "--image-size=24", "--steps=1", "--tune=0")
    assert value(trainmark.record("infer", *words, "--outputs=o"), "samples") == tested
    trainmark.refuses("train", *words, "--batch=9", saying=f"only {3 - tested} training samples")


def test_without_an_object_to_find_there_is_no_precision(trainmark, folder):
    add_image(folder, "b", SIZE, [("red", (5, 6, 30, 40), 1)])
    write_lists(folder, train=["a"], test=["b"])
    missed = trainmark.record(*TRAIN, "--target-map=0.5", code=1)
    assert "--target-map cannot be reached" in missed["message"]
    trained = trainmark.record(*TRAIN, "--save=w")
    inferred = trainmark.record("infer", *TRAIN[1:-1], "--weights=w")
    for record in (trained, inferred):
        for name in ("mean_average_precision", "mean_average_precision_2007"):
            metric = record["metrics"][name]
            assert metric["value"] is None and "no object that counts" in metric["reason"]


def test_a_scan_checks_and_counts_the_annotations(trainmark, tmp_path):
    year = tmp_path / "VOCdevkit" / "VOC2007"
    add_image(year, "a", SIZE, [("red", (5, 6, 30, 40), 1), ("red", (33, 2, 99, 20))])
    add_image(year, "b", SIZE, OBJECTS)
    write_lists(year, train=["a"], test=["b"])
    counts = {"train_samples": 1, "test_samples": 1, "classes": 2, "classes_present": 2}
    counts |= {"objects": 4, "objects_difficult": 1, "boxes_clipped": 1}
    for path in (year, year.parent):
        record = trainmark.record("data", "scan", path)
        assert {name: value(record, name) for name in counts} == counts
    assert "4, of which 1 difficult" in trainmark("data", "scan", year).stdout
    (year / "Annotations" / "b.xml").write_text(CLEAN[:-20])
    trainmark.refuses("data", "scan", year, saying="b.xml:10: broken XML")


def test_a_repeated_name_is_read_once(trainmark, folder):
    add_image(folder, "b", SIZE, OBJECTS[:1])
    write_lists(folder, train=["b", "a", "b", "a.png", "a"], test=["a"])
    record = trainmark.record("data", "scan", "d")
    assert (value(record, "train_samples"), value(record, "objects")) == (5, 3 + 2)

    add_image(folder, "c", SIZE, OBJECTS, CLEAN)
    (folder / "JPEGImages" / "c.png").write_bytes((folder / "JPEGImages" / "a.png").read_bytes())
    losses = []
    for last in "ac":
        write_lists(folder, train=["b", "a", last])
        losses.append(trainmark.record(*TRAIN, "--steps=3")["series"]["loss"])
    assert losses[0] == losses[1]


def test_an_empty_list_is_warned_of(trainmark, folder):
    write_lists(folder, train=["a"], test=[])
    (warning,) = trainmark.record("data", "scan", "d")["warnings"]
    assert "test.txt lists no image" in warning


def test_other_mistakes_are_named(trainmark, folder, tmp_path):
    trainmark.refuses(*TRAIN, "--data=d/JPEGImages", saying="needs a PASCAL VOC folder")
    trainmark.refuses(*TRAIN, "--shards=1", saying="--shards keeps no boxes")
    trainmark.refuses(*TRAIN, "--classes=1", saying="the model has 1 classes")
    (tmp_path / "names").write_text("red\n")
    trainmark.refuses(*TRAIN, "--labels=names", saying="no line for the class 'blue'")
    write_lists(folder, train=["a", "gone"])
    trainmark.refuses(*TRAIN, saying="train.txt:2: 'gone' has no file in Annotations")
    for year in ("VOC2007", "VOC2012"):
        add_image(tmp_path / "all" / "VOCdevkit" / year, "a", SIZE, OBJECTS)
    trainmark.refuses(*TRAIN, "--data=all", saying="holds both VOC2007 and VOC2012")


def test_an_unreadable_image_is_skipped(trainmark, folder):
    add_image(folder, "b", SIZE, OBJECTS)
    (folder / "JPEGImages" / "b.png").write_text("cut short")
    assert value(trainmark.record(*TRAIN), "unreadable") == 1


@pytest.mark.parametrize(("name", "classes"), [("voc", 20), ("bccd", 3)])
def test_real_folders(trainmark, shared_data, name, classes):
    record = trainmark.record(*TRAIN, "--data", shared_data / name)
    written = sum(
        path.read_text().count("<object>") for path in (shared_data / name).rglob("*.xml")
    )
    assert record["config"]["classes"] == classes
    assert value(record, "objects") + value(record, "boxes_empty") == written
