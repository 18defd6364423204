"""Inference and learning on real data and real checkpoints, beside PyTorch."""

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision import transforms
from torchvision.datasets import ImageFolder

import twins
from parity import FLOOR, MULTIPLE, twin_with_odd_weights
from running import value

STANDARDIZE = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


@torch.inference_mode()
def assert_same_logits(ours, model, images):
    """Against float64, and as close as PyTorch's own float32 within the usual multiple."""
    peer = model.eval()(images)
    truth = model.double()(images.double())
    model.float()
    assert (ours - truth).norm() <= MULTIPLE * (peer - truth).norm() + FLOOR * truth.norm()


@pytest.mark.parametrize(
    "name",
    ["resnet20", "mobilenet_v2", "squeezenet1_1", *full("resnet50", "vgg16", "inception_v3")],
)
def test_folded_batch_norms_give_pytorch_s_logits(trainmark, tmp_path, name):
    model = twin_with_odd_weights(name, 11)
    images = torch.randn(5, 3, 75, 75)
    save_file(model.state_dict(), tmp_path / "w")
    save_file({"input": images, "target": torch.arange(5)}, tmp_path / "d")
    record = trainmark.record(
        "infer", name, "--weights=w", "--data=d", "--batch=2", "--outputs=o", "--steps=1"
    )
    assert value(record, "batch_norms_folded") == sum(
        isinstance(m, torch.nn.BatchNorm2d) for m in model.modules()
    )
    assert_same_logits(load_file(tmp_path / "o")["output"], model, images)


@pytest.mark.parametrize("name", full("resnet18", "resnet50"))
def test_timm_s_checkpoints_give_pytorch_s_accuracy(trainmark, tmp_path, shared_data, name):
    try:
        weights = huggingface_hub.hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    root = shared_data / "imagenet"
    record = trainmark.record(
        "infer",
        name,
        "--weights",
        weights,
        "--data",
        root,
        "--labels",
        root / "synsets.txt",
        "--outputs=o",
        "--steps=1",
    )

    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), STANDARDIZE]
    folder = ImageFolder(root / "val", transforms.Compose(steps))
    synsets = (root / "synsets.txt").read_text().split()
    labels = torch.tensor([synsets.index(folder.classes[target]) for target in folder.targets])
    images = torch.stack([image for image, _ in folder])
    model = twins.build(name).eval()
    model.load_state_dict(load_file(weights))
    with torch.inference_mode():
        hits = (
            torch.cat([model(part) for part in images.split(20)]).topk(5).indices == labels[:, None]
        )
    print(f"top-1 {value(record, 'accuracy')}, top-5 {value(record, 'accuracy_top5')}")
    assert value(record, "accuracy") == int(hits[:, 0].sum()) / len(labels) > 0.6
    assert value(record, "accuracy_top5") == int(hits.sum()) / len(labels)
    assert_same_logits(load_file(tmp_path / "o")["output"][:16], model, images[:16])


def test_a_multi_label_step_on_bytes_matches_pytorch(trainmark, tmp_path):
    model = twin_with_odd_weights("resnet20", 40)
    images, targets = torch.randint(256, (6, 3, 8, 8), dtype=torch.uint8), torch.randint(2, (6, 40))
    save_file(model.state_dict(), tmp_path / "w")
    save_file({"input": images, "target": targets}, tmp_path / "d")
    record = trainmark.record(
        "train",
        "resnet20",
        "--weights=w",
        "--data=d",
        "--batch=6",
        "--steps=1",
        "--optimizer=sgd",
        "--lr=1",
        "--transfer=uint8",
        "--save=end",
    )
    loss = binary_cross_entropy_with_logits(
        model.double()(STANDARDIZE(images.double() / 255)), targets.double()
    )
    loss.backward()
    assert record["series"]["loss"] == pytest.approx([loss.item()], rel=1e-6)
    trained = load_file(tmp_path / "end")
    for key, weight in model.named_parameters():
        assert (weight - trained[key] - weight.grad).norm() <= 1e-3 * weight.grad.norm(), key


def train_twin_on_cifar(folder, config):
    def read(name):
        records = torch.frombuffer(bytearray((folder / name).read_bytes()), dtype=torch.uint8).view(
            -1, 3073
        )
        return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0].long()

    torch.manual_seed(config["seed"])
    (images, labels), (test_images, test_labels) = read("data_batch_1.bin"), read("test_batch.bin")
    vary = transforms.Compose(
        [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    )
    model, batch = twins.build("resnet20").to(memory_format=torch.channels_last), config["batch"]
    optimizer = torch.optim.SGD(
        model.parameters(),
        **{key: config[key] for key in ("lr", "momentum", "weight_decay", "nesterov")},
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config["lr"], config["schedule_steps"], cycle_momentum=False
    )
    for _ in range(config["epochs"]):
        for chosen in torch.randperm(len(images))[: len(images) // batch * batch].split(batch):
            optimizer.zero_grad()
            inputs = STANDARDIZE(torch.stack([vary(image) for image in images[chosen]]) / 255)
            cross_entropy(model(inputs), labels[chosen]).backward()
            optimizer.step()
            schedule.step()
    with torch.inference_mode():
        return float(
            (model.eval()(STANDARDIZE(test_images / 255)).argmax(1) == test_labels).float().mean()
        )


@pytest.mark.full
def test_resnet20_learns_cifar_as_well_as_its_twin(trainmark, shared_data):
    folder = shared_data / "cifar10"
    records = trainmark.records(
        "train", "resnet20", "--data", folder, "--batch=64", "--epochs=8", "--seed=0,1,2"
    )
    ours = [value(record, "accuracy") for record in records]
    theirs = [train_twin_on_cifar(folder, record["config"]) for record in records]
    print(f"trainmark {ours}, PyTorch {theirs}")
    # Seeds differ by about 0.015, so this is some three standard errors of the difference.
    assert abs(sum(ours) - sum(theirs)) / 3 < 0.035 and min(ours) > 0.4
