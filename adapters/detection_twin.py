"""The twin of faster_rcnn: torchvision's proposal network and region heads, on a ResNet."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn.functional import relu
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.ops import roi_align

from draws import Draws

Targets = list[dict[str, torch.Tensor]]
Masks = tuple[list[torch.Tensor], list[torch.Tensor]]


class Backbone(nn.Module):
    """Named as torchvision's ResNets are, which have only one width."""

    def __init__(self, block: type[nn.Module], depths: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        before = width
        for stage, depth in enumerate(depths):
            planes, stride = width << stage, 2 if stage else 1
            after, shortcut = planes * block.expansion, None
            if stride > 1 or before != after:
                projection = nn.Conv2d(before, after, 1, stride, bias=False)
                shortcut = nn.Sequential(projection, nn.BatchNorm2d(after))
            rest = (block(after, planes) for _ in range(depth - 1))
            first = block(before, planes, stride, shortcut)
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *rest))
            before = after
        self.width = before
        for name, module in self.named_modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
            if isinstance(module, nn.BatchNorm2d):
                ends_branch = name.endswith("bn3" if block is Bottleneck else "bn2")
                nn.init.constant_(module.weight, 0.25 if ends_branch else 1)
                module.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> Backbone:
        """Its norms are fixed. In this mode they are quicker than FrozenBatchNorm2d."""
        super().train(False)
        return self

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(relu(self.bn1(self.conv1(x)), inplace=True), 3, 2, 1)
        return self.layer3(self.layer2(self.layer1(x)))


class ProposalHead(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, width, 3, padding=1)
        self.cls_logits, self.bbox_pred = nn.Conv2d(width, 9, 1), nn.Conv2d(width, 36, 1)
        for layer in self.children():
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def forward(self, features: list[torch.Tensor]) -> Masks:
        x = relu(self.conv(features[0]), inplace=True)
        return [self.cls_logits(x)], [self.bbox_pred(x)]


def sampler_by_lot(lots: list[torch.Tensor], room: int, most: int) -> Callable[..., Masks]:
    """As torchvision's sampler, but the highest lots win, where that draws permutations."""

    def best(wanted: torch.Tensor, own: torch.Tensor, count: int) -> torch.Tensor:
        order = own.where(wanted, -1).argsort(descending=True, stable=True)[:count]
        return torch.zeros_like(wanted).index_fill(0, order, True) & wanted

    def sample(labels: list[torch.Tensor]) -> Masks:
        objects = [best(mine >= 1, own, most) for mine, own in zip(labels, lots)]
        each = zip(labels, lots, objects)
        return objects, [best(mine == 0, own, room - int(won.sum())) for mine, own, won in each]

    return sample


class Detector(nn.Module):
    def __init__(self, size: str, classes: int) -> None:
        super().__init__()
        is_tiny = size == "tiny"
        shape = (BasicBlock, (1, 1, 1, 1), 16) if is_tiny else (Bottleneck, (3, 4, 23, 3), 64)
        inner, anchor, self.proposals, side = (64, 24, 100, 8) if is_tiny else (512, 128, 300, 14)
        self.backbone = Backbone(*shape)
        self.rpn = RegionProposalNetwork(
            AnchorGenerator(((anchor, 2 * anchor, 4 * anchor),), ((0.5, 1.0, 2.0),)),
            ProposalHead(self.backbone.width // 2, inner),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            # trainmark has no such limit. It matters only if fewer proposals than asked for are
            # left of that many.
            pre_nms_top_n={"training": 6000, "testing": 6000},
            post_nms_top_n={"training": self.proposals, "testing": self.proposals},
            nms_thresh=0.7,
        )
        predictor = FastRCNNPredictor(self.backbone.width, classes + 1)
        for layer, deviation in ((predictor.cls_score, 0.01), (predictor.bbox_pred, 0.001)):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)
        self.side = side
        self.roi_heads = RoIHeads(
            None,
            None,
            predictor,
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=64,
            positive_fraction=0.25,
            bbox_reg_weights=None,
            score_thresh=0.05,
            nms_thresh=0.5,
            detections_per_img=100,
        )
        self.samplers = self.rpn.fg_bg_sampler, self.roi_heads.fg_bg_sampler

    def _crop(
        self, features: dict[str, torch.Tensor], boxes: list[torch.Tensor], _: object
    ) -> torch.Tensor:
        crops = roi_align(features["0"], boxes, self.side, 1 / 16, sampling_ratio=2)
        if self.backbone.conv1.weight.is_contiguous():
            return crops
        return crops.contiguous(memory_format=torch.channels_last)

    def _judge(self, crops: torch.Tensor) -> torch.Tensor:
        return self.backbone.layer4(crops).mean((2, 3))

    def forward(
        self,
        images: torch.Tensor,
        sizes: list[tuple[int, int]],
        targets: Targets | None = None,
        draws: Draws | None = None,
        most_objects: int = 0,
    ) -> tuple[Targets, torch.Tensor]:
        """Detections, or in training the four losses. `sizes` are heights and widths. With `draws`,
        boxes are sampled as by trainmark on data with at most that many objects in an image."""
        features = {"0": self.backbone(images)}
        if not draws:
            self.rpn.fg_bg_sampler, self.roi_heads.fg_bg_sampler = self.samplers
        else:
            lots = draws.uniform("anchors", len(images), 9 * features["0"][0, 0].numel())
            self.rpn.fg_bg_sampler = sampler_by_lot(list(lots), 256, 128)
        proposals, of_anchors = self.rpn(ImageList(images, sizes), features, targets)
        if draws and targets:
            lots = draws.uniform("regions", len(images), self.proposals + most_objects)
            kept = [
                torch.cat([own[: len(boxes)], own[self.proposals :][: len(target["boxes"])]])
                for own, boxes, target in zip(lots, proposals, targets)
            ]
            self.roi_heads.fg_bg_sampler = sampler_by_lot(kept, 64, 16)
        # Set anew, so that a copy of the model does not call the original's.
        self.roi_heads.box_roi_pool, self.roi_heads.box_head = self._crop, self._judge
        detections, of_regions = self.roi_heads(features, proposals, sizes, targets)
        losses = [*of_anchors.values(), *of_regions.values()]
        return detections, torch.stack(losses) if losses else torch.empty(0)
