"""The same weights and batches give PyTorch's losses, weights and statistics."""

import pytest
import torch
from torch.optim import SGD, Adam, AdamW, RMSprop, lr_scheduler

import sequence_twins
from parity import assert_same_training, random_batches, train_ours, twin_with_odd_weights

CLASSES = 10

# A small size that leaves odd feature maps, and the model's own.
SHAPES = {
    "convnet": ((1, 28, 28), None),
    "resnet20": ((3, 32, 32), None),
    "resnet18": ((3, 67, 75), 224),
    "resnet34": ((3, 67, 75), 224),
    "resnet50": ((3, 67, 75), 224),
    "resnet101": ((3, 67, 75), 224),
    "resnet152": ((3, 67, 75), 224),
    "vgg16": ((3, 67, 75), 224),
    "mobilenet_v2": ((3, 67, 75), 224),
    "squeezenet1_1": ((3, 70, 75), 224),
    "inception_v3": ((3, 111, 140), 299),
}

OPTIMIZERS = {
    "sgd": (SGD, {}),
    "sgd with momentum": (SGD, {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}),
    "adam": (Adam, {}),
    "adam with decay": (Adam, {"lr": 0.003, "weight_decay": 0.1}),
    "adamw": (AdamW, {}),
    "adamw with decay": (AdamW, {"lr": 0.003, "weight_decay": 0.5}),
    "rmsprop": (RMSprop, {}),
    "rmsprop with momentum": (RMSprop, {"lr": 0.001, "momentum": 0.8, "weight_decay": 0.01}),
}


def check(trainmark, name, batches, optimizer, extra_flags=(), make_schedule=None):
    kind, settings = OPTIMIZERS[optimizer]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    flags += [f"--optimizer={optimizer.split()[0]}", *extra_flags]

    def make_optimizer(parameters):
        made = kind(parameters, **settings)
        return made, make_schedule and make_schedule(made)

    model = twin_with_odd_weights(name, CLASSES)
    ours, _ = train_ours(trainmark, name, model, batches, flags)
    steps_by_sign = kind is not SGD and len(batches) == 1
    assert_same_training(ours, model, batches, make_optimizer, steps_by_sign)


def test_every_model_has_a_case(trainmark):
    assert {model["name"] for model in trainmark.record("list")["models"]} == {
        *SHAPES,
        "vit_b_16",
        *sequence_twins.NAMES,
        *("faster_rcnn", "wgan_gp", "a3c"),  # in test_other_arithmetic.py
    }


SLOW_IN_FLOAT64 = ("vgg16", "inception_v3", "resnet101", "resnet152")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.full] * (name in SLOW_IN_FLOAT64)) for name in SHAPES],
)
def test_one_step_of_every_model(trainmark, name):
    check(trainmark, name, random_batches(1, 4, SHAPES[name][0], CLASSES), "sgd with momentum")


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, (_, side) in SHAPES.items() if side])
def test_one_step_at_full_size(trainmark, name):
    side = SHAPES[name][1]
    check(trainmark, name, random_batches(1, 4, (3, side, side), CLASSES), "sgd with momentum")


@pytest.mark.full
@pytest.mark.parametrize("optimizer", ["adam with decay", "adamw", "rmsprop with momentum"])
@pytest.mark.parametrize("name", SHAPES)
def test_every_model_with_the_other_optimizers(trainmark, name, optimizer):
    check(trainmark, name, random_batches(1, 4, SHAPES[name][0], CLASSES), optimizer)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_several_steps_of_every_optimizer(trainmark, optimizer):
    check(trainmark, "convnet", random_batches(5, 6, (1, 28, 28), CLASSES), optimizer)


@pytest.mark.parametrize("flag", ["--device=reference", "--isa=baseline", "--threads=5"])
def test_other_code_paths(trainmark, flag):
    batches = random_batches(3, 4, (3, 35, 33), CLASSES)
    check(trainmark, "squeezenet1_1", batches, "sgd with momentum", [flag])


def test_ignored_targets(trainmark):
    batches = random_batches(2, 6, (1, 28, 28), CLASSES)
    batches[0][1][[1, 4]] = -100
    check(trainmark, "convnet", batches, "sgd with momentum")


STEPS = 10
SCHEDULES = {
    "linear": lambda made: lr_scheduler.LinearLR(made, 1, 0, STEPS),
    "cosine": lambda made: lr_scheduler.CosineAnnealingLR(made, STEPS),
    "step": lambda made: lr_scheduler.StepLR(made, 4),
    "one-cycle": lambda made: lr_scheduler.OneCycleLR(made, 0.02, STEPS, cycle_momentum=False),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedules(trainmark, schedule):
    batches = random_batches(STEPS, 4, (1, 28, 28), CLASSES)
    flags = [f"--schedule={schedule}"]
    check(trainmark, "convnet", batches, "sgd with momentum", flags, SCHEDULES[schedule])


def test_the_comparison_notices_a_rate_that_is_off_by_a_thousandth(trainmark):
    batches = random_batches(1, 4, (1, 28, 28), CLASSES)
    model = twin_with_odd_weights("convnet", CLASSES)
    ours, _ = train_ours(trainmark, "convnet", model, batches, ["--optimizer=sgd", "--lr=0.1001"])
    with pytest.raises(AssertionError, match="weights"):
        assert_same_training(ours, model, batches, lambda p: (torch.optim.SGD(p, lr=0.1), None))
