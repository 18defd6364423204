import os
import re

import pytest

from running import value

SMALL = ("train", "convnet", "--batch", 2, "--image-size", 8, "--steps", 2)


def test_version_and_help(trainmark):
    assert re.fullmatch(r"trainmark \d+\.\d+\.\d+\n", trainmark("--version").stdout)
    overview = trainmark("--help")
    assert overview.code == 0
    commands = re.findall(r"^  (\w+) ", overview.stdout.split("Examples:")[0], re.MULTILINE)
    assert {"run", "train", "probe", "compare", "report", "system", "list"} <= set(commands)
    for command in commands:
        text = trainmark(command, "--help").stdout
        assert f"Examples:\n  trainmark {command}" in text
        assert all(flag in text for flag in ("--json", "--out", "--label"))
        assert max(map(len, text.splitlines())) <= 100
    assert not list(trainmark.folder.iterdir())


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("", "Usage"),
        ("trian", "Did you mean train?"),
        ("train", "needs a model"),
        ("train resnet5O", "Did you mean resnet50?"),
        ("train ResNet-50", "Did you mean resnet50?"),
        ("train mobilenet", "Did you mean mobilenet_v2?"),
        ("train convnet,vgg61", "Did you mean vgg16?"),
        ("train convnet --bacth 2", "Did you mean --batch?"),
        ("train convnet --batch-size 2", "Did you mean --batch?"),
        ("train convnet --weight_decay 0", "Did you mean --weight-decay?"),
        ("train convnet -batch 2", "Did you mean --batch?"),
        ("train convnet --optimizer adma", "Did you mean adam?"),
        ("train convnet --device cdua", "Did you mean cuda?"),
        ("train convnet --data fashion_mnist", "Did you mean fashion-mnist?"),
        ("run quik", "Did you mean quick?"),
        ("system --require cuad", "Did you mean cuda?"),
        ("train convnet --batch", "--batch needs a value"),
        ("train convnet --out --json", "--out needs a value"),
        ("train convnet --batch 16 32", "unexpected argument '32'"),
        ("train convnet --batch 2x", "--batch: '2x' is not a whole number"),
        ("train convnet --batch 2,,4", "--batch: the value is empty"),
        ("train convnet --batch 2,0", "--batch: 0 is outside"),
        ("train convnet --batch 99999999999999999999", "is outside"),
        ("train convnet --lr nan", "--lr: 'nan' is not a number"),
        ("train convnet --lr inf", "--lr: inf is outside"),
        ("train convnet --lr -1", "--lr: -1 is outside"),
        ("train convnet --target-accuracy 90", "range 0 to 1"),
        ("train convnet --target-accuracy 0.9", "no test split"),
        ("train convnet --epochs 1", "synthetic data has none"),
        ("train convnet --steps 3 --epochs 1", "give one"),
        ("train convnet --steps 3 --warmup 3", "leaves none"),
        ("train vgg16 --image-size 16", "features.30: the image has shrunk to 1x1"),
        ("train resnet18 --image-size 32 --batch 1", "more than one value per channel"),
        ("train convnet --batch 2,4 --save w", "overwrite each other"),
        ("train convnet --repeat 2 --save w", "overwrite each other"),
        ("train convnet --save missing/w", "--save: cannot write missing/w"),
        ("train convnet --save .", "not the name of a regular file"),
        ("train convnet --weights missing", "missing: No such file"),
        ("train convnet --data a/b", "a/b: No such file"),
        ("worker train", "not a command"),
    ],
)
def test_bad_usage_is_refused(trainmark, words, saying):
    trainmark.refuses(*words.split(), saying=saying)


def test_a_sweep_has_a_limit(trainmark):
    many = ",".join(map(str, range(1, 200)))
    trainmark.refuses("train", "convnet", "--batch", many, "--seed", many, saying="10000 cases")


@pytest.mark.parametrize(
    "flags", ["--device cuda", "--precision fp16", "--nodes 2", "--framework jax"]
)
def test_what_this_version_lacks_is_unsupported(trainmark, flags):
    record = trainmark.record(*SMALL, *flags.split(), code=3)
    assert record["status"] == "unsupported"
    assert value(record, "throughput") is None


def test_a_sweep_goes_on_past_an_unsupported_case(trainmark):
    words = (*SMALL, "--precision", "fp16,fp32")
    assert [r["status"] for r in trainmark.records(*words)] == ["unsupported", "ok"]
    assert trainmark(*words, "--strict").code == 3


def test_unused_flags_are_reported(trainmark):
    record = trainmark.record(*SMALL, "--seq", 4, "--dropout", 0.5, "--size", "tiny")
    unused = {w.split()[0] for w in record["warnings"] if "not used" in w}
    assert unused == {"--seq", "--dropout", "--size"}


def test_list_gives_torchvisions_sizes(trainmark):
    # Counted by torchvision 0.28 and PyTorch's FLOP counter.
    sizes = {
        "resnet18": (11_689_512, 3_628_146_688),
        "resnet34": (21_797_672, 7_327_522_816),
        "resnet50": (25_557_032, 8_178_368_512),
        "resnet101": (44_549_160, 15_602_810_880),
        "resnet152": (60_192_808, 23_027_253_248),
        "vgg16": (138_357_544, 30_940_528_640),
        "mobilenet_v2": (3_504_872, 601_548_544),
        "squeezenet1_1": (1_235_496, 698_303_872),
        "inception_v3": (23_834_568, 11_426_432_192),
    }
    text = trainmark("list").stdout
    assert all(name in text for name in [*sizes, "convnet", "resnet20", "fashion-mnist", "quick"])
    assert not list(trainmark.folder.iterdir())
    models = trainmark.record("list")["models"]
    listed = {model["name"]: (model["parameters"], model["forward_flops"]) for model in models}
    assert {name: listed[name] for name in sizes} == sizes
    inputs = {words[0]: words[3] for words in map(str.split, text.splitlines()) if len(words) > 3}
    expected = {"resnet50": "224x224", "gpt2": "128", "faster_rcnn": "608x800"}
    assert {name: inputs[name] for name in expected} == expected
    assert [model["image_size"] for model in models if model["name"] == "faster_rcnn"] == [600]


def test_system_describes_the_machine(trainmark):
    system = trainmark.record("system", env={"API_TOKEN": "x", "OMP_NUM_THREADS": "7"})["system"]
    assert system["host"] == os.uname().nodename
    assert system["cpus_usable"] == len(os.sched_getaffinity(0))
    assert system["environment"]["OMP_NUM_THREADS"] == "7"
    assert "API_TOKEN" not in system["environment"]
    assert system["cpu"] in trainmark("system", "--require", "cpu").stdout
    assert trainmark.record("system", "--require", "cpu,cuda", code=3)["status"] == "unsupported"


def test_threads_follow_affinity(trainmark):
    one = {min(os.sched_getaffinity(0))}
    record = trainmark.record(*SMALL, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert record["config"]["threads"] == 1


def test_openmp_binding_does_not_cost_the_worker_its_cores(trainmark):
    free = trainmark.record(*SMALL)["config"]["threads"]
    assert trainmark.record(*SMALL, env={"OMP_PROC_BIND": "true"})["config"]["threads"] == free


def test_labels_stay_text(trainmark):
    label = '../a,b "$(x)" \x1b[2J é'
    assert trainmark.record(*SMALL, "--label", label)["run"]["label"] == label
    assert trainmark.record(*SMALL, "--label", b"a\xffb")["run"]["label"] == "a?b"
    assert "\x1b" not in trainmark("train", label).stderr
    assert len(trainmark.saved()) == 2
