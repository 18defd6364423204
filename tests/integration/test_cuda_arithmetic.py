"""--device cuda, on the doubles, trains as PyTorch does.

In fp32 the allowance is the CPU's. In 16 bits and TF32 it is the same multiple of what PyTorch's
autocast gets wrong when it keeps as many bits.
"""

import copy

import pytest
import torch

import recipes
from parity import (
    Mixed,
    assert_same_training,
    distance,
    random_batches,
    train_ours,
    twin_with_odd_weights,
)
from running import value
from test_arithmetic import OPTIMIZERS, SHAPES, check
from test_sequence_arithmetic import CLASSES, NAMES, SGD, batches_for

ON_GPU = ("--device=cuda", "--threads=1")
AUTOCAST = {"tf32": torch.float16, "bf16": torch.bfloat16, "fp16": torch.float16}
# The doubles are slow. These sides leave the last feature maps more than one pixel.
SIDES = {"convnet": 28, "resnet20": 12, "inception_v3": 107, "vgg16": 32}
USUAL = {("resnet20", "fp32"), ("seq2seq", "fp32"), ("convnet", "tf32"), ("gpt2", "bf16")}


def cases(names, precisions):
    return [
        pytest.param(name, precision, marks=[pytest.mark.full] * ((name, precision) not in USUAL))
        for name in names
        for precision in precisions
    ]


def images(name, steps, batch=4):
    side = SIDES.get(name, 35)
    return random_batches(steps, batch, (SHAPES[name][0][0], side, side), CLASSES)


@pytest.fixture(autouse=True)
def without_onednn(monkeypatch):
    """Its LSTM takes 16 bits only on some processors."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def check_model(gpu, name, batches, precision, *flags):
    model = twin_with_odd_weights(name, CLASSES, "tiny" if name in NAMES else "full")
    flags = (*SGD, *ON_GPU, f"--precision={precision}", *flags)
    ours, record = train_ours(gpu, name, model, batches, flags)
    assert record["config"]["gpu"] == "test double"
    mixed = None if precision == "fp32" else Mixed(AUTOCAST[precision], precision != "tf32")
    if precision == "fp16":
        # A record only counts the steps that it skipped, so shorter runs tell which they were.
        ends = range(1, len(batches))
        shorter = [train_ours(gpu, name, model, batches[:end], flags)[1] for end in ends]
        counts = [0] + [value(run, "skipped_steps") for run in (*shorter, record)]
        mixed.skipped = [step for step in range(len(batches)) if counts[step + 1] > counts[step]]
        assert len(mixed.skipped) < len(batches)
    assert_same_training(ours, model, batches, record["config"], mixed=mixed)


@pytest.mark.parametrize(("name", "precision"), cases(SHAPES, ["fp32"]))
def test_one_step_of_every_image_model(gpu, name, precision):
    check_model(gpu, name, images(name, 1), precision)


@pytest.mark.parametrize(
    ("name", "precision"), cases(["convnet", "resnet20", "squeezenet1_1"], ["tf32", "bf16", "fp16"])
)
def test_image_models_with_fewer_bits(gpu, name, precision):
    """Deeper ones amplify 16 bits' rounding until it hides what a step learns."""
    check_model(gpu, name, images(name, 3 if precision == "fp16" else 1, 8), precision)


@pytest.mark.parametrize(("name", "precision"), cases(NAMES, ["fp32", *AUTOCAST]))
def test_every_model_of_sequences(gpu, name, precision):
    """fp16 skips its first steps. PyTorch's own Deep Speech 2 is percents off after two updates."""
    steps = 2 if precision != "fp16" else 3 if name == "deepspeech2" else 6
    batches = batches_for(name, steps)
    check_model(gpu, name, batches, precision, "--size=tiny")


@pytest.mark.full
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_several_steps_of_every_optimizer(gpu, optimizer):
    check(gpu, "convnet", images("convnet", 4), optimizer, ON_GPU)


def test_loss_scaling_skips_the_steps_that_grad_scaler_does(gpu):
    """PyTorch's weight gradients have 16 bits and ours 32, so it is the features' that must
    overflow first. The features are made small, and their gradients large."""
    batches = images("convnet", 7, batch=1)
    model = twin_with_odd_weights("convnet", CLASSES)
    with torch.no_grad():
        model.fc.weight *= 512
        model.bn3.weight /= 512
        model.bn3.bias /= 512
    flags = ("--optimizer=adam", "--lr=1e-5", "--schedule=constant", "--precision=fp16", *ON_GPU)
    ours, record = train_ours(gpu, "convnet", model, batches, flags)

    twin, scaler = copy.deepcopy(model), torch.amp.GradScaler("cpu")
    optimizer = recipes.make_optimizer(twin, record["config"], fused=False)
    for inputs, targets in batches:
        with torch.autocast("cpu", torch.float16):
            loss = torch.nn.functional.cross_entropy(twin(inputs), targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    taken = int(next(iter(optimizer.state.values()))["step"])
    assert 0 < taken < len(batches)
    assert value(record, "skipped_steps") == len(batches) - taken
    assert value(record, "loss_scale") == scaler.get_scale()
    keys, theirs = [key for key, _ in model.named_parameters()], twin.state_dict()
    # Had Adam counted the skipped steps, its first would be a quarter shorter.
    assert distance(ours.state, theirs, keys) < 0.1 * distance(theirs, model.state_dict(), keys)
