"""The real frameworks, through their adapters. From the same start, each must take the same steps
as the native engine, which other tests hold against PyTorch itself."""

import os
import re
import sys

import pytest
from PIL import Image

from namespaces import INTERFACE, hosts_on_a_switch
from running import ROOT, Trainmark, value

FULL = pytest.mark.full
SAME = ("--steps=4", "--dropout=0", "--tune=0", "--batch=4", "--size=tiny")
CONVNET = ("convnet", "--image-size=8", "--lr=0.01")


def python_of(framework):
    path = sys.executable if framework == "pytorch" else os.getenv(f"{framework.upper()}_PYTHON")
    return f"--python={path or pytest.skip(f'{framework} is not installed')}"


def both(trainmark, framework, *words):
    return trainmark.records(*words, f"--framework=native,{framework}", python_of(framework))


def assert_same_steps(native, other):
    assert other["status"] == "ok", other["message"]
    assert other["series"]["loss"] == pytest.approx(native["series"]["loss"], rel=2e-3, abs=2e-3)
    for name in ("parameters", "forward_flops", "training_flops", "padding_share"):
        assert other["metrics"].get(name) == native["metrics"].get(name)


def slow(*cases):
    return [pytest.param(*case, marks=FULL) for case in cases]


TWINS = ("resnet20 --lr=0.01", "vit_b_16", "gpt2", "bert-base", "bert-large", "roberta-base")
TWINS += ("distilbert", "transformer", "seq2seq", "deepspeech2", "inception_v3 --lr=1e-6")
TWINS += ("squeezenet1_1 --image-size=64",)
# At higher rates, batch norm over four samples sets even two instruction sets apart.
IN_KERAS = ("resnet50 --image-size=96 --lr=1e-7", "vgg16 --image-size=64", "bert-base")
IN_KERAS += ("mobilenet_v2 --image-size=96 --lr=1e-6",)
IN_KERAS += ("resnet18 --image-size=64 --lr=1e-5 --weight-decay=2000",)
IN_KERAS += tuple(f"bert-base --optimizer={kind} --lr=1e-4" for kind in ("adam", "rmsprop"))


@pytest.mark.parametrize(
    ("framework", "words"),
    slow(
        *(("pytorch", words) for words in (*TWINS, *IN_KERAS)),
        ("pytorch", "resnet20 --lr=0.01 --untuned"),
        ("pytorch", "seq2seq --compile"),
        *(("horovod", words) for words in ("resnet20 --lr=0.01", "bert-base", "transformer")),
        *((name, words) for name in ("tensorflow", "jax") for words in IN_KERAS),
        ("tensorflow", "bert-base --compile"),
        ("jax", "bert-base --untuned"),
    ),
)
def test_training_takes_the_native_engines_steps(trainmark, framework, words):
    assert_same_steps(*both(trainmark, framework, "train", *words.split(), *SAME))


@pytest.mark.parametrize(
    ("framework", "words"),
    [
        ("pytorch", "infer convnet"),
        *slow(
            *(("pytorch", f"infer {model}") for model in (*TWINS[1:-2], "faster_rcnn", "wgan_gp")),
            *(("pytorch", f"{verb} a3c") for verb in ("train", "infer")),
            *((name, "train wgan_gp --ranks=2") for name in ("pytorch", "horovod")),
            *((name, "train faster_rcnn --ranks=2") for name in ("pytorch", "horovod")),
            *((name, "train convnet --ranks=2 --compress=fp16") for name in ("pytorch", "horovod")),
            ("pytorch", "infer convnet --ranks=2"),
            *((name, "infer resnet18 --image-size=64") for name in ("tensorflow", "jax")),
            *(
                (name, "train bert-base --precision=bf16")
                for name in ("pytorch", "tensorflow", "jax")
            ),
        ),
    ],
)
def test_other_cases_pass_their_check(trainmark, framework, words):
    flags = (f"--framework={framework}", python_of(framework), "--size=tiny", "--batch=2")
    record = trainmark.record(*words.split(), *flags, "--steps=4")
    check = record["framework"]["check"]
    if words.startswith("infer"):
        assert 0 < check["output_distance"] < 1e-4 and value(record, "latency_p50") > 0
    else:
        assert check["loss"] == pytest.approx(check["native"]["loss"], abs=1e-4)


@pytest.mark.parametrize("framework", ["pytorch", *slow(("horovod",))])
def test_two_ranks_take_the_native_engines_steps(trainmark, framework):
    words = ("train", *CONVNET, *SAME, "--ranks=2", "--threads=1", "--clip=1", "--profile")
    native, other = both(trainmark, framework, *words)
    assert_same_steps(native, other)
    assert other["weights_equal"] and other["framework"]["settings"]["layout"] == "channels_last"
    operators = other["framework"]["profile"]["operators"]
    calls = {row["name"]: (row["family"], row["calls"]) for row in operators}
    assert calls["convolution_backward"] == ("convolutions", pytest.approx(3))
    trainmark.record("report")
    assert (
        "Operators side by side" in (trainmark.folder / "trainmark-results/report.html").read_text()
    )


def paint_classes(folder):
    for number in range(24):
        colour = ("red", "blue")[number % 2]
        (folder / colour).mkdir(parents=True, exist_ok=True)
        mode, kind = ("CMYK", "jpg") if number < 2 else ("RGB", ("jpg", "png")[number % 4 // 2])
        image = Image.new("RGB", (90 + number, 80), colour).convert(mode)
        image.save(folder / colour / f"{number} é.{kind}")


@FULL
@pytest.mark.parametrize("framework", ["pytorch", "horovod"])
@pytest.mark.usefixtures("namespaces")
def test_image_folders_are_learnt_across_hosts(tmp_path, framework):
    paint_classes(tmp_path / "d")
    with hosts_on_a_switch(2, 200e6, tmp_path) as hosts:
        trainmark = Trainmark(tmp_path, launcher=hosts.on(1), env=hosts.environment)
        words = ("train", "resnet20", "--data=d", "--image-size=72", "--batch=4", "--threads=1")
        where = (f"--hosts={hosts.addresses}", "--network=tcp:" + INTERFACE, "--accumulate=2")
        flags = (f"--framework={framework}", python_of(framework), "--steps=14", "--lr=0.02")
        record = trainmark.record(*words, *where, *flags)
    assert [rank["host"] for rank in record["ranks"]] == ["host1", "host2"]
    assert record["weights_equal"] and record["series"]["loss"][-1] < 0.3
    # The gradients of a step cannot cross that link any faster.
    least = 8 * 4 * value(record, "parameters") / 200e6
    assert min(record["series"]["step_seconds"]) > 0.8 * least


@FULL
@pytest.mark.parametrize("flag", ["--untuned", "--workers=0"])
def test_an_unreadable_image_is_named(trainmark, tmp_path, flag):
    paint_classes(tmp_path / "d")
    (tmp_path / "d" / "red" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    words = ("train", "resnet20", "--data=d", "--batch=5", "--steps=9", "--framework=pytorch")
    assert "cut.jpg" in trainmark.record(*words, python_of("pytorch"), flag, code=1)["message"]


def test_the_manuals_own_model(trainmark, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.S)[1]
    (tmp_path / "mine.py").write_text(example)
    words = ("mine.py:build", "--framework=pytorch", python_of("pytorch"), "--steps=9")
    record = trainmark.record("train", *words, "--batch=3", "--image-size=10")
    convolution, linear = 2 * 8 * 8 * 32 * 27, 2 * 32 * 10
    assert value(record, "forward_flops") == convolution + linear
    assert value(record, "training_flops") == 2 * convolution + 3 * linear
    assert record["series"]["loss"][-1] < record["series"]["loss"][0]


AWKWARD = """
import os, torch
from torch import nn
from recipes import WIDTH

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.grouped = nn.Conv2d(2, 4, 1), nn.Conv2d(4, 4, 1, groups=4)
        self.unused, self.lstm = nn.Linear(1, 1), nn.LSTM(4 * WIDTH**2, 5)
        self.calls = 0

    def forward(self, images, scale):
        self.calls += torch.distributed.is_initialized()
        if self.calls == 3 and str(torch.distributed.get_rank()) == os.getenv("FAILING"):
            raise ValueError("planted")
        print("chatter")
        return scale * self.lstm(self.grouped(self.first(images)).view(1, len(images), -1))[0]

def build(batch):
    inputs = {"images": torch.randn(batch, 2, WIDTH, WIDTH), "scale": 2}
    return Net(), inputs, None, lambda outputs, _: outputs.square().mean()

def fixed(batch):
    return nn.Linear(16, 2), torch.randn(5, 16), torch.zeros(5, dtype=torch.long)
"""


@pytest.fixture
def awkward(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "net.py").write_text(AWKWARD)
    (tmp_path / "code" / "recipes.py").write_text("WIDTH = 3")
    return "--framework=pytorch", python_of("pytorch"), "--steps=5", "--threads=1"


def test_an_exception_on_one_rank_gives_its_traceback(trainmark, awkward):
    words = ("train", "code/net.py:build", *awkward, "--ranks=2")
    record = trainmark.record(*words, env={"FAILING": "1"}, code=1)
    assert re.match(r"rank 1 .* training: net.py:16: ValueError: planted$", record["message"])
    assert 'raise ValueError("planted")' in "".join(record["traceback"])


@FULL
def test_an_awkward_model(trainmark, awkward):
    one, two = trainmark.records("train", "code/net.py:build", *awkward, "--ranks=1,2")
    first, grouped, from_input, from_state = 2 * 9 * 4 * 2, 2 * 9 * 4, 2 * 36 * 20, 2 * 5 * 20
    assert value(one, "forward_flops") == first + grouped + from_input + from_state
    assert value(one, "training_flops") == 2 * (first + from_state) + 3 * (grouped + from_input)
    assert one["framework"]["settings"]["layout"] == "contiguous"
    assert two["weights_equal"] and value(two, "scaling_efficiency") > 0
    assert trainmark.record("infer", "code/net.py:build", *awkward)["status"] == "ok"
    for words, saying in (
        ("lost", "no function"),
        ("build --seq=4", "seq"),
        ("fixed", "16 samples"),
    ):
        outcome = trainmark("train", *f"code/net.py:{words}".split(), *awkward)
        assert outcome.code == 2 and saying in outcome.stderr


@FULL
def test_the_suite(trainmark):
    names = ("pytorch", "horovod", "tensorflow", "jax")
    pythons = ",".join(python_of(name).replace("--python", name) for name in names)
    words = ("run", "frameworks", "--small", "--duration=0.1", "--strict", f"--python={pythons}")
    *cases, _ = trainmark.records(*words)
    assert {case["config"]["framework"] for case in cases} == {"native", *names}
