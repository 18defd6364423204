"""Sizes, initialisation, checkpoints and accuracy, against the twins."""

import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from torch.utils.flop_counter import FlopCounterMode

import idx_data
import twins
from running import value

# One step that changes no parameter.
STILL = ("--steps=1", "--batch=2", "--optimizer=sgd", "--lr=0", "--tune=0")
FAMILIES = {
    "convnet": 28,
    "resnet20": 32,
    "resnet18": 64,
    "vgg16": 32,
    "mobilenet_v2": 64,
    "squeezenet1_1": 64,
    "inception_v3": 75,
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name == "vgg16")) for name in FAMILIES]
)
def test_fresh_weights_load_strictly_and_are_drawn_as_pytorch_draws_them(trainmark, name):
    side = FAMILIES[name]
    record = trainmark.record("train", name, *STILL, "--image-size", side, "--save=w")
    ours = load_file(trainmark.folder / "w")
    (trainmark.folder / "w").unlink()
    torch.manual_seed(0)
    twin = twins.build(name)
    for key, theirs in twin.named_parameters():
        spread, mean = (float(moment) for moment in torch.std_mean(theirs.detach()))
        noise = 6 * spread / theirs.numel() ** 0.5
        assert float(ours[key].mean()) == pytest.approx(mean, abs=noise), key
        assert float(ours[key].std()) == pytest.approx(spread, abs=noise), key
    twin.load_state_dict(ours, strict=True)

    with FlopCounterMode(display=False) as counter:
        twin.eval()(torch.zeros(1, record["config"]["channels"], side, side))
    assert value(record, "forward_flops") == counter.get_total_flops()
    assert value(record, "parameters") == sum(p.numel() for p in twin.parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_checkpoints_of_other_types_are_converted(trainmark, dtype):
    twin = twins.build("resnet20", 7).to(dtype)
    twin.conv1.weight.data[0, 0, 0] = torch.tensor([6e-8, -3e-5, 60000])
    save_file(twin.state_dict(), trainmark.folder / "in")
    trainmark.record("train", "resnet20", *STILL, "--weights=in", "--save=out")
    ours = load_file(trainmark.folder / "out")
    for key, theirs in twin.named_parameters():
        assert torch.equal(ours[key], theirs.float()), key


def test_inceptions_auxiliary_head_is_passed_over(trainmark):
    state = torchvision.models.inception_v3(init_weights=False).state_dict()
    save_file(state, trainmark.folder / "w")
    record = trainmark.record("train", "inception_v3", *STILL, "--image-size=75", "--weights=w")
    assert record["status"] == "ok"


@pytest.mark.full
def test_pytorch_finds_the_accuracy_that_is_reported(trainmark, fashion_mnist):
    words = ("train", "convnet", "--data=fashion-mnist", "--target-accuracy=0.9", "--save=w")
    reported = value(trainmark.record(*words), "accuracy")
    twin = twins.build("convnet").eval()
    twin.load_state_dict(load_file(trainmark.folder / "w"), strict=True)
    _, (images, labels) = idx_data.fashion_mnist()
    with torch.no_grad():
        guesses = torch.cat([twin(part).argmax(1) for part in images.split(500)])
    assert reported >= 0.9
    # A near tie may fall either way.
    assert int((guesses == labels).sum()) == pytest.approx(reported * len(labels), abs=2)
