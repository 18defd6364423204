"""Every command that the docs show is accepted, and with --full is run at the smallest size.

A command that names a new file needs a stand-in for it in `examples`.
"""

import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from corpora import write_translations
from gpu_doubles import MigCard, OnDoubles
from manual import blocks, every_command
from namespaces import hosts_on_a_switch
from running import HAS_BF16, ROOT, Trainmark
from servers import scripted, serving
from stored import store, training
from voc import add_image, random_objects, write_lists

pytestmark = pytest.mark.xdist_group("manual")

COMMANDS = every_command()
# The others are so quick that they are always run, as they stand.
MEASURING = ("run", "train", "infer", "explain", "share", "probe", "data", "serve", "watch")
OWN = [words[1:] for words in COMMANDS if words[0] == "trainmark"]
SLOW = [words for words in OWN if words[0] in MEASURING]
OTHERS = [words for words in COMMANDS if words[0] != "trainmark"]

SHORT = "--duration=0.3"
SMALL_MODEL = (SHORT, "--batch=2", "--image-size=32", "--tune=0")
SMALLEST = {
    "run": (SHORT, "--small", "--repeat=1"),
    "train": SMALL_MODEL,
    "infer": SMALL_MODEL,
    "explain": SMALL_MODEL,
    "share": (*SMALL_MODEL, "--seq=8"),
    "probe": (SHORT, "--file-size=4MiB", "--max-size=64KiB"),
    "data": (SHORT, "--batch=2", "--image-size=32", "--workers=1"),
}
SMALLER_VALUES = {
    "--soak": "0.3",
    "--samples": "10",
    "--image-size": "32",
    "--p99": "5s",
    "--seq": "8",
}
SMALLER_VALUES |= {f"--target-{quality}": "0" for quality in ("accuracy", "bleu", "map", "score")}


def write_data(trainmark):
    folder = trainmark.folder
    trainmark.record("data", "generate", "imagenet", "--samples=64", "--to=photos")
    shutil.copytree(folder / "photos", folder / "data" / "imagenet")
    shutil.copytree(folder / "photos", folder / "imagenet")
    classes = sorted(path.name for path in (folder / "photos" / "train").iterdir())
    (folder / "synsets.txt").write_text("\n".join(classes))
    trainmark.record("data", "generate", "cifar", "--samples=256", "--to=data/cifar10")
    trainmark.record("data", "dump", "photos", "--image-size=32", "--to=batch.safetensors")
    write_translations(folder / "multi30k", train=64)
    voc = folder / "VOCdevkit" / "VOC2007"
    for name in "abcd":
        add_image(voc, name, (64, 48), random_objects(name, (64, 48), 2))
    write_lists(voc, trainval="ab", test="cd")
    for name in ("scratch", "data/tmp", "fio"):
        (folder / name).mkdir()


def write_checkpoints(trainmark):
    once = ("--steps=1", "--batch=2", "--lr=0", "--tune=0")
    for model, file in (("resnet50", "model"), ("resnet18", "in")):
        words = ("--data=batch.safetensors", f"--save={file}.safetensors")
        trainmark.record("train", model, *once, *words)
    words = ("--size=tiny", "--data=multi30k", "--save=mt.safetensors")
    trainmark.record("train", "transformer", *once, *words)


def write_texts(trainmark):
    fio = {"fio version": "fio-3.33", "jobs": [{"jobname": "seq", "job options": {"rw": "read"}}]}
    fio["jobs"][0]["read"] = {"io_bytes": 10**9, "bw_bytes": 10**9, "runtime": 1000, "iops": 1000}
    kernel = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "ts": 0, "dur": 1}
    texts = {
        "mine.yaml": blocks("docs/suites.md", "yaml")[0],
        "offer.yaml": blocks("docs/accept.md", "yaml")[0],
        "tenants.yaml": blocks("docs/sharing.md", "yaml")[0],
        "mine.py": blocks("docs/frameworks.md", "python")[0],
        "mig-parted.yaml": (ROOT / "tests/fixtures/mig-v1/mig-parted.yaml").read_text(),
        "hosts.txt": "node1\nnode2\n",
        "train.py": "print('trained')\n",
        "all_reduce.log": "Number of GPUs: 2\nIter #0: 5.0 img/sec per GPU\n",
        "n1.json": json.dumps(fio),
        "fio/n2.json": json.dumps(fio),
        "small.json": json.dumps(training(5, batch=8)),
        "large.json": json.dumps(training(6, batch=16)),
    }
    for name, text in texts.items():
        (trainmark.folder / name).write_text(text)
    trace = json.dumps({"traceEvents": [kernel]}).encode()
    (trainmark.folder / "trace.json.gz").write_bytes(gzip.compress(trace))


def write_results(folder):
    resnet = {"model": "resnet50", "image_size": 224, "channels": 3, "classes": 1000}
    for name in ("offer-a", "offer-b", "accepted", "vendor", "scaling", "read-only-results"):
        store(folder / name, [training(5, **resnet)])
    on_gpus = []
    for gpu in ("NVIDIA A100-SXM4-80GB", "test double of an H100 80GB"):
        served = training(3000, gpu=gpu, **resnet) | {"command": "infer"}
        on_gpus += [served, training(200, gpu=gpu, model="bert-base", batch=32)]
    store(folder / "results", on_gpus)
    labelled = [training(5, label=label, **resnet) for label in ("before", "after")]
    shutil.rmtree(folder / "trainmark-results")
    store(folder / "trainmark-results", [*on_gpus, *labelled])


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    trainmark = Trainmark(tmp_path_factory.mktemp("examples"))
    write_data(trainmark)
    write_checkpoints(trainmark)
    write_texts(trainmark)
    write_results(trainmark.folder)
    return trainmark.folder


@pytest.fixture
def typed(words, examples, tmp_path):
    """The words as a shell would give them in a folder of the examples, which holds `/data` too."""
    shutil.copytree(examples, tmp_path, copy_function=os.link, dirs_exist_ok=True)
    if "--to" in words:
        shutil.rmtree(tmp_path / words[words.index("--to") + 1].lstrip("/"), ignore_errors=True)
    if words[0] == "run":
        # Too small for a suite's batches. Without it, a suite makes a look-alike.
        shutil.rmtree(tmp_path / "imagenet")
    here = [word.lstrip("/").replace("$SLURM_JOB_NODELIST", "node[1-2]") for word in words]
    return [str(path) for w in here for path in (tmp_path.glob(w) if "*" in w else [w])]


def with_flags(words, *flags):
    """A later flag replaces an earlier one, and a job's words are the job's."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *flags, *words[end:]]


@pytest.mark.parametrize("words", SLOW, ids=" ".join)
def test_a_measurement_is_accepted(trainmark, typed):
    """The results folder is made once all input is known to be good, and this one cannot be."""
    flags = ["--out=/dev/null/results", *["--port=0"] * (typed[0] == "serve")]
    with scripted() as server:
        outcome = trainmark(*with_flags(typed, *flags, *["--url", server.url] * ("--url" in typed)))
    if "--dry-run" in typed:
        assert outcome.code == 0, outcome.stderr
    else:
        assert outcome.code == 2 and "--out /dev/null/results: " in outcome.stderr, outcome.stderr


@pytest.mark.parametrize("words", [words for words in OWN if words not in SLOW], ids=" ".join)
def test_a_quick_command_runs(trainmark, typed, tmp_path):
    if typed[0] == "mig" or "--require" in typed:
        # Never on a real card, whose layout this would change.
        trainmark = OnDoubles(tmp_path, env=MigCard(tmp_path, None).environment())
        typed = [word.replace("cuda:1", "cuda:0") for word in typed]
    if "restore" in typed:
        trainmark.record("mig", "apply", "7g")
    outcome = trainmark(*typed)
    may_find_fault = typed[0] == "check" or typed[:2] == ["mig", "plan"]
    assert outcome.code in ((0, 1) if may_find_fault else (0,)), outcome.stderr
    assert outcome.stdout


@pytest.mark.parametrize("words", OTHERS, ids=" ".join)
def test_another_program_is_given_what_the_checkout_has(words):
    """These install, build or test, so they are not run from here."""
    files = [ROOT / word for word in words if word.startswith(("scripts/", "src/", "benchmarks/"))]
    if not files:
        pytest.skip(f"{words[0]} is not this project's")
    assert all(file.exists() for file in files)
    if words[0] == "benchmarks/run":
        assert (ROOT / "benchmarks" / f"{words[1]}.py").exists()
    elif words[0].startswith("scripts/"):
        assert all(word in files[0].read_text() for word in words if word.startswith("--"))


def shrink(words):
    small = [
        SMALLER_VALUES.get(flag, word) for flag, word in zip(["", *words], words, strict=False)
    ]
    if "fp32,bf16" in words and "cpu" in words and not HAS_BF16:
        small = with_flags(small, "--isa=baseline")
    if words[0] == "share" and "--mode" not in words:
        # The usual mode needs a core for each tenant.
        small = with_flags(small, "--mode=timeslice")
    if "fashion-mnist" in words:
        return with_flags(small, SHORT, "--tune=0")
    return with_flags(small, *SMALLEST.get(words[0], ()))


def interpreters():
    paths = {"pytorch": sys.executable}
    others = ("horovod", "jax", "tensorflow")
    paths |= {name: os.environ.get(f"{name.upper()}_PYTHON") for name in others}
    return "--python=" + ",".join(f"{name}={path}" for name, path in paths.items() if path)


def assert_runs(trainmark, words):
    outcome = trainmark(*words)
    assert outcome.code == 0, outcome.stderr
    assert any(record["status"] == "ok" for record in trainmark.saved("made"))


@pytest.mark.full
@pytest.mark.parametrize("words", [w for w in SLOW if "--dry-run" not in w], ids=" ".join)
def test_a_measurement_runs(trainmark, typed, tmp_path, request):
    words = with_flags(shrink(typed), "--out=made")
    names = {word.split("=")[0] for word in words}
    trainmark.env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if names & {"--framework", "--python"}:
        words.append(interpreters())
    if words[0] == "serve":
        with serving(trainmark, *words[1:], "--port=0") as server:
            assert server.ask("GET", f"{server.route}/ready")[0] == 200
    elif names & {"cuda", "cuda:all", "bus", "mig,mps"}:
        card = MigCard(tmp_path, None).environment() if words[0] == "share" else {}
        tiny = ["--size=tiny"] * ("gpt2" in words)
        assert_runs(OnDoubles(tmp_path, env=card), [*words, *tiny])
    elif "--url" in names:
        with serving(trainmark, words[1], "--image-size=32") as server:
            assert_runs(trainmark, [*words, "--url", server.url])
    elif names & {"--hosts", "--hostfile", "--nodes"}:
        request.getfixturevalue("namespaces")
        with hosts_on_a_switch(2, 1e10, tmp_path) as hosts:
            (tmp_path / "hosts.txt").write_text(hosts.addresses.replace(",", "\n"))
            words += [] if "--hostfile" in names else ["--hosts", hosts.addresses]
            words += ["--ranks=2"] * ("--ranks" in names)
            first = Trainmark(tmp_path, launcher=hosts.on(1), env=hosts.environment)
            assert_runs(first, words)
    else:
        assert_runs(trainmark, words)
