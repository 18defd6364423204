"""Input past each limit of docs/limits.md is refused, under caps that make a slow refusal fail."""

import gzip
import json
import os
import resource
import struct

import pytest

from datasets import masked_crc32c, picture, python2_cifar, tar, write
from files import idx, with_header
from logs import FIO, FIO_JOB, LOGS
from running import SANITIZED
from voc import annotation_xml

MIB, GIB = 2**20, 2**30
PNG = picture(0, (2, 2), "PNG")
IDX_IMAGES = "train-images-idx3-ubyte"
SCAN, RUN, IMPORT = ("data", "scan"), ("run", "--dry-run"), ("import",)
CHECK = ("check", ".")
CASE = "cases:\n- train: convnet\n"


def capped(memory=512 * MIB):
    """A refusal takes a small part of these CPU seconds. ASan reserves terabytes."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60 if SANITIZED else 10,) * 2)
        if not SANITIZED:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    return {"preexec_fn": cap, "env": {"OMP_NUM_THREADS": "1"}}


def header_of(text):
    return struct.pack("<Q", len(text)) + text


def record_of(length):
    return struct.pack("<Q", length) + masked_crc32c(struct.pack("<Q", length))


def voc(xml):
    return {"d/JPEGImages/a.png": PNG, "d/Annotations/a.xml": xml}


def objects(names):
    return annotation_xml((2, 2), [(name, (1, 1, 2, 2)) for name in names])


def labels_of_one_long_text():
    """Each label is a NumPy scalar, whose bytes are the same text of 30 MB."""
    count = 10000
    text = b"c_codecs\nencode\nX" + struct.pack("<I", 3072 * count) + bytes(3072 * count)
    scalar = b"cnumpy.core.multiarray\nscalar\ncnumpy\ndtype\nU\x02u1\x85R" + text + b"\x85R\x86R"
    batch = python2_cifar([bytes(3072)] * count, [])
    return batch.replace(b"](eu.", b"](" + scalar + b"q\x09" + b"h\x09" * (count - 1) + b"eu.")


def fio(jobs, **more):
    return json.dumps(FIO | more | {"jobs": jobs}, indent=0)


# The words of the command, what it says, and the files. A number is the size of a file of zeros,
# and a pair is a start and such a size.
PAST_LIMITS = {
    "header bytes": (
        (*SCAN, "d.safetensors"),
        "over the limit",
        lambda: {"d.safetensors": (struct.pack("<Q", 10**8 + 1) + b"{", GIB)},
    ),
    "header values": (
        (*SCAN, "d.safetensors"),
        "over 2000000 values",
        lambda: {"d.safetensors": header_of(b'{"a":[' + b"{}," * 10**7 + b"0]}")},
    ),
    "header depth": (
        (*SCAN, "d.safetensors"),
        "depth",
        lambda: {"d.safetensors": header_of(b'{"a":' + b"[" * 10**6)},
    ),
    "axes": (
        (*SCAN, "d.safetensors"),
        "6 axes",
        lambda: {
            "d.safetensors": with_header(
                {"a": {"dtype": "U8", "shape": [0] * 7, "data_offsets": [0, 0]}}
            )
        },
    ),
    "idx bytes": (
        (*SCAN, "d"),
        "limits are 8.00 GiB",
        lambda: {f"d/{IDX_IMAGES}": idx([2**24, 28, 28], b"")},
    ),
    "idx side": (
        (*SCAN, "d"),
        "65536 pixels a side",
        lambda: {f"d/{IDX_IMAGES}": idx([1, 1, 65537], b"")},
    ),
    "idx longer than it says": (
        (*SCAN, "d"),
        "go on past",
        lambda: {f"d/{IDX_IMAGES}": (idx([1, 1, 1], b""), 64 * GIB)},
    ),
    "pickled values": (
        (*SCAN, "train"),
        "over 4194304 values",
        lambda: {"train": b"\x80\x02" + b"N" * 2**24 + b"."},
    ),
    "pickled number": (
        (*SCAN, "train"),
        "past its own length",
        lambda: {"train": b"\x80\x02Nr\xff\xff\xff\x7f."},
    ),
    "pickled scalar": ((*SCAN, "train"), "label -1", lambda: {"train": labels_of_one_long_text()}),
    "tfrecord": (
        (*SCAN, "d.tfrecord"),
        "limit of 1.00 GiB",
        lambda: {"d.tfrecord": (record_of(GIB + 1), 2 * GIB)},
    ),
    "label": ((*SCAN, "d.tar"), "0 to 16777215", lambda: {"d.tar": tar([("a.cls", b"16777216")])}),
    "attributes": (
        (*SCAN, "d.tar"),
        "63 at most",
        lambda: {"d.tar": tar([("a.attributes.txt", b"1" * 64)])},
    ),
    "folders": ((*SCAN, "d"), "over 32 deep", lambda: {"d/" * 40 + "a.png": PNG}),
    "list bytes": (
        (*SCAN, "d", "--labels=l"),
        "1.00 GiB at most",
        lambda: {"d/a/a.png": PNG, "l": GIB + 1},
    ),
    "classes": (
        (*SCAN, "d", "--labels=l"),
        "to 16777216 classes",
        lambda: {
            "d/a/a.png": PNG,
            "l": b"a\n" * (2**24 + 1),
        },
    ),
    "annotation bytes": ((*SCAN, "d"), "at most 16.0 MiB", lambda: voc(16 * MIB + 1)),
    "annotation depth": ((*SCAN, "d"), "32 deep", lambda: voc("<annotation>" * 10**5)),
    "entities": ((*SCAN, "d"), "not expanded", lambda: voc('<!DOCTYPE a [<!ENTITY b "c">]><a/>')),
    "objects": ((*SCAN, "d"), "10000 objects", lambda: voc(objects(["cat"] * 10001))),
    "classes of objects": (
        (*SCAN, "d"),
        "10000 classes",
        lambda: voc(objects(range(10000))) | {"d/Annotations/b.xml": objects(["cat"])},
    ),
    "text": (
        ("train", "gpt2", "--size=tiny", "--data=t"),
        "64.0 GiB at most",
        lambda: {"t": (b"a" * 5000, 64 * GIB + 1)},
    ),
    "rows before a clip": (
        ("train", "deepspeech2", "--size=tiny", "--data=l"),
        "first rows",
        lambda: {"l": "title\n" * 21 + "a.wav hi\n"},
    ),
    "suite bytes": ((*RUN, "s"), "1.00 MiB at most", lambda: {"s": MIB + 1}),
    "suite depth": ((*RUN, "s"), "32 levels", lambda: {"s": "[" * MIB}),
    "an alias of itself": ((*RUN, "s"), "aliases stand for over", lambda: {"s": "&a [*a]"}),
    "length of a directive": (
        (*RUN, "s"),
        "up to 1000 characters",
        lambda: {"s": f"%TAG !a! {'a' * 500000}\n---\n[{'!a!b ,' * 80000}]"},
    ),
    "directives": (
        (*RUN, "s"),
        "100 %TAG lines",
        lambda: {"s": "".join(f"%TAG !{n}! a\n" for n in range(65000)) + "---\n[]"},
    ),
    "aliases of tenants": (
        ("share", "--tenants=t"),
        "aliases stand for over",
        lambda: {"t": f"- &t {{infer: &a {'a' * 900000}, {'name: *a, ' * 70}}}\n" + "- *t\n" * 63},
    ),
    "cases of a suite": (
        (*RUN, "s"),
        "10000 cases at most",
        lambda: {"s": CASE + "- train: convnet\n" * 10000},
    ),
    "text of cases": (
        (*RUN, "s"),
        "come to over 64.0 MiB",
        lambda: {
            "s": f"defaults: {{weights: {'a' * 800000}}}\n{CASE}" + "- train: convnet\n" * 9000
        },
    ),
    "cases of flags": (
        ("train", "convnet", "--batch=" + "1," * 999 + "1", "--seed=" + "1," * 99 + "1"),
        "more than 10000 cases",
        dict,
    ),
    "list of a flag": (("train", "convnet", "--batch=" + "1," * 1000 + "1"), "1000 values", dict),
    "planned tenants": (
        ("mig", "plan", "--tenants=t", "--gpu=a100-80gb", "--from=."),
        "16 tenants",
        lambda: {"t": "- {infer: convnet, rate: 1}\n" * 17},
    ),
    "tenants": (("share", "--tenants=t"), "64 tenants", lambda: {"t": "- infer: convnet\n" * 65}),
    "specification": (
        (*CHECK, "--spec=s"),
        "over 1000 lines",
        lambda: {"s": "results:\n" + "- {probe: a, at-least: 1}\n" * 1001},
    ),
    "hosts": ((*CHECK, "--expect=a[1-60000][1-60000]b[1-9]"), "65536 hosts", dict),
    "mentions of hosts": (
        (*CHECK, "--expect=./h"),
        "over 1048576 times",
        lambda: {"h": "a[1-60000]\n" * 10**5},
    ),
    "records' bytes": (("report", "r"), "larger than 1 GiB", lambda: {"r": GIB + 1}),
    "records' depth": (("report", "r"), "damaged", lambda: {"r": '{"a":' + "[" * 10**6}),
    "values among records": (
        ("report", "r"),
        "over 2 million values",
        lambda: {"r": '{"schema":{},"traceEvents":[' + "{}," * 10**7 + "{}]}"},
    ),
    "damaged lines": (("report", "r"), "from line 20,", lambda: {"r": "{}\n" * 10**6}),
    "runs of a log": (
        (*IMPORT, "l"),
        "over 10000 runs",
        lambda: {"l": "Model: a\nNumber of GPUs: 1\n" * 10**6},
    ),
    "jobs of fio": (
        (*IMPORT, "l"),
        "over 10000 runs",
        lambda: {
            "l": fio([]).replace(
                "[]", "[" + "".join(f'{{"groupid":{n}}},\n' for n in range(200000)) + "{}]"
            )
        },
    ),
    "values of fio": (
        (*IMPORT, "l"),
        "over 2000000 values",
        lambda: {"l": fio([]).replace("[", "[" + ("{}," * 1000 + "\n") * 5000)},
    ),
    "bytes of fio": ((*IMPORT, "l"), "over 16 MiB", lambda: {"l": fio([], a=["a" * 1000] * 20000)}),
    "an unknown log": ((*IMPORT, "l"), "format is not known", lambda: {"l": 64 * GIB}),
    "value of a trace": (
        (*IMPORT, "l"),
        "over 16 MiB",
        lambda: {"l": gzip.compress(b'{"traceEvents": ["' + b"a" * 64 * MIB, 1)},
    ),
    "depth of a trace": (
        (*IMPORT, "l"),
        "256 levels",
        lambda: {"l": '{"traceEvents":' + "[" * MIB},
    ),
}


COSTLY = (
    "classes",
    "pickled values",
    "text of cases",
    "mentions of hosts",
    "runs of a log",
    "jobs of fio",
    "values of fio",
    "bytes of fio",
    "an unknown log",
)


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_input_past_a_limit_is_refused_cheaply(trainmark, tmp_path, limit):
    if SANITIZED and limit in COSTLY:
        pytest.skip("the sanitizers would take seconds, and allow no cap on memory")
    words, saying, make_files = PAST_LIMITS[limit]
    files = make_files()
    for name, content in files.items():
        content = (b"", content) if isinstance(content, int) else content
        start, size = content if isinstance(content, tuple) else (content, None)
        write(tmp_path, {name: start})
        if size:
            with (tmp_path / name).open("r+b") as file:
                file.truncate(size)
    trainmark.refuses(*words, saying=saying, **capped())
    for name in files:
        (tmp_path / name).unlink()


def test_aliases_and_tags_within_the_limits_are_read(trainmark, tmp_path):
    cases = "".join(f"- &c{n} {{&k{n} probe: &v{n} !e!part memory}}\n" for n in range(3))
    head = "%YAML 1.1\n%TAG !e! tag:example.com,2000:\n---\n"
    (tmp_path / "s").write_text(f"{head}cases:\n{cases}- *c2\n- {{*k0 : compute}}\n")
    planned = trainmark.record(*RUN, "s")["planned"]
    assert [case["config"]["probe"] for case in planned] == ["memory"] * 4 + ["compute"]
    (tmp_path / "s").write_text("cases:\n- probe: *later\n- probe: &later memory\n")
    trainmark.refuses(*RUN, "s", saying="s:2: not valid YAML: no anchor comes before")


def test_a_suite_has_as_many_anchors_as_pyyaml_writes(trainmark, tmp_path):
    """As yaml.dump does for cases that share a list in pairs. One node only reads most of them."""
    case = "- 'on': all-nodes\n  probe: memory\n  threads: "
    pairs = "".join(f"{case}&id{n:03}\n  - {n}\n{case}*id{n:03}\n" for n in range(1, 4097))
    last = "- probe: memory\n  threads: *id002\n- probe: memory\n  threads: *id4096\n"
    (tmp_path / "s").write_text(f"cases:\n{pairs}{last}")
    planned = trainmark.record(*RUN, "s")["planned"]
    assert [case["config"]["threads"] for case in planned] == [2, 4096]


def test_a_file_of_nothing_but_anchors_and_aliases_is_read_cheaply(trainmark, tmp_path):
    anchors = "".join(f"&{n} ," for n in range(70000))
    (tmp_path / "s").write_text(f"[{anchors}{'*69999,' * 70000}]")
    trainmark.refuses(*RUN, "s", saying="expected lines of the form", **capped())


def test_fio_s_jobs_share_only_the_start_of_a_long_option(trainmark, tmp_path):
    jobs = [FIO_JOB | {"groupid": n} for n in range(20)]
    (tmp_path / "l").write_text(fio(jobs, **{"global options": {"filename": "a" * 10**6}}))
    assert {r["config"]["path"] for r in trainmark.records("import", "l")} == {"a" * 4096}


def test_an_overlong_line_is_passed_over(trainmark, tmp_path):
    (tmp_path / "l").write_text("a" * MIB + "\n" + LOGS["nccl-tests"])
    assert "1 lines of over 1 MiB" in " ".join(trainmark.record("import", "l")["warnings"])


def test_thousands_of_parallel_files_are_paired_cheaply(trainmark, tmp_path):
    pairs = 100 if SANITIZED else 6000
    write(tmp_path, {f"d/train{n}.{side}": "a b" for n in range(pairs) for side in ("en", "de")})
    words = ("infer", "seq2seq", "--size=tiny", "--data=d", "--limit=2", "--batch=2", "--steps=2")
    record = trainmark.record(*words, **capped(2 * GIB))
    assert record["config"]["data_fingerprint"].startswith(f"{pairs}-")


def test_a_pipe_under_a_very_long_path_is_passed_over(trainmark, tmp_path):
    folder = tmp_path.joinpath(*["a" * 200] * 11)
    folder.mkdir(parents=True)
    os.mkfifo(folder / "pipe")
    trainmark.refuses("report", str(folder), saying="passed over: unreadable")
