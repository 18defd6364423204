"""bf16 on a CPU trains as PyTorch's autocast does, and learns what fp32 learns.

It is emulated where the processor lacks the instructions.
"""

import statistics

import pytest
import torch

from parity import Mixed, assert_same_training, train_ours, twin_with_odd_weights
from running import HAS_BF16, value
from test_cuda_arithmetic import images
from test_sequence_arithmetic import CLASSES, NAMES, SGD, batches_for

IN_BF16 = ("--precision=bf16", *["--isa=baseline"] * (not HAS_BF16))
# Deeper ones amplify the rounding until it hides what a step learns.
IMAGE_MODELS = ("convnet", "resnet20", "squeezenet1_1")
USUAL = ("convnet", "gpt2")


@pytest.fixture(autouse=True)
def without_onednn(monkeypatch):
    """Its LSTM takes 16 bits only on some processors."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def check(trainmark, name, *flags, parts=1):
    is_tiny = name in NAMES
    batches = batches_for(name, 2) if is_tiny else images(name, 1, 8)
    if parts > 1:
        batches = batches_for(name, 2, batch=2 * parts)
    model = twin_with_odd_weights(name, CLASSES, "tiny" if is_tiny else "full")
    flags = (*SGD, *IN_BF16, *["--size=tiny"] * is_tiny, *flags)
    ours, record = train_ours(trainmark, name, model, batches, flags, parts)
    assert not any("wrong" in warning for warning in record["warnings"])
    assert_same_training(ours, model, batches, record["config"], mixed=Mixed(torch.bfloat16, True))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.full] * (n not in USUAL)) for n in (*IMAGE_MODELS, *NAMES)],
)
def test_steps_match_autocast(trainmark, name):
    check(trainmark, name)


@pytest.mark.full
@pytest.mark.parametrize("flag", ["--ranks=2", "--accumulate=2"])
def test_parts_of_a_batch_add_up(trainmark, flag):
    check(trainmark, "bert-base", flag, parts=2)


@pytest.mark.full
def test_it_reaches_the_accuracy_of_fp32_on_fashion_mnist(trainmark, fashion_mnist):
    words = ("train", "convnet", "--data=fashion-mnist", "--epochs=2")
    wide, narrow = (value(trainmark.record(*words, *flags), "accuracy") for flags in ((), IN_BF16))
    print(f"accuracy: {wide:.4f} in fp32, {narrow:.4f} in bf16")
    # The standard error of an accuracy of 90% over 10,000 images is 0.003.
    assert narrow >= max(wide - 0.005, 0.9)


@pytest.mark.full
def test_it_follows_the_loss_curve_of_fp32_on_text(trainmark, shared_data):
    steps, stretch = 300, 20
    text = shared_data / "tinyshakespeare" / "input.txt"
    words = ("train", "gpt2", "--size=tiny", "--data", text, "--steps", steps, "--batch=8")
    wide, narrow = (
        [statistics.mean(losses[at : at + stretch]) for at in range(0, steps, stretch)]
        for flags in ((), IN_BF16)
        for losses in [trainmark.record(*words, *flags)["series"]["loss"]]
    )
    gap = max(abs(a / b - 1) for a, b in zip(narrow, wide, strict=True))
    print(
        f"from {wide[0]:.3f} to {wide[-1]:.4f} in fp32 and {narrow[-1]:.4f} in bf16; gap {gap:.2%}"
    )
    assert wide[-1] < 0.7 * wide[0]
    assert gap < 0.01
