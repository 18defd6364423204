"""A PyTorch twin of each model of images: torchvision's own where it has one."""

from __future__ import annotations

from collections import OrderedDict

import torchvision
from torch import nn
from torchvision.models import VisionTransformer
from torchvision.models.resnet import BasicBlock


def convnet(classes: int, channels: int = 1, image_size: int = 28) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for block, width in enumerate((16, 32, 64), start=1):
        layers[f"conv{block}"] = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        layers[f"bn{block}"] = nn.BatchNorm2d(width)
        layers[f"relu{block}"] = nn.ReLU(inplace=True)
        layers[f"pool{block}"] = nn.MaxPool2d(2)
        channels = width
    layers["flatten"] = nn.Flatten()
    layers["fc"] = nn.Linear(channels * (image_size // 8) ** 2, classes)
    return nn.Sequential(layers)


def _stage(before: int, width: int) -> nn.Module:
    stride = width // before
    shortcut = None
    if stride > 1:
        projection = nn.Conv2d(before, width, 1, stride, bias=False)
        shortcut = nn.Sequential(projection, nn.BatchNorm2d(width))
    first = BasicBlock(before, width, stride, shortcut)
    return nn.Sequential(first, BasicBlock(width, width), BasicBlock(width, width))


def resnet20(classes: int, channels: int = 3) -> nn.Module:
    model = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(channels, 16, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(16),
            relu=nn.ReLU(inplace=True),
            layer1=_stage(16, 16),
            layer2=_stage(16, 32),
            layer3=_stage(32, 64),
            avgpool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            fc=nn.Linear(64, classes),
        )
    )
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return model


def build(
    name: str, classes: int | None = None, size: str = "full", channels: int = 0, side: int = 0
) -> nn.Module:
    """What is not given is the model's default."""
    if name == "convnet":
        return convnet(classes or 10, channels or 1, side or 28)
    if name == "resnet20":
        return resnet20(classes or 10, channels or 3)
    if name == "vit_b_16":
        usual_side, *shape = (64, 2, 2, 64, 256) if size == "tiny" else (224, 12, 12, 768, 3072)
        return VisionTransformer(side or usual_side, 16, *shape, num_classes=classes or 1000)
    extras = {"aux_logits": False, "init_weights": True} if name == "inception_v3" else {}
    return torchvision.models.get_model(name, num_classes=classes or 1000, **extras)
