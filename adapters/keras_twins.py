"""The Keras twins. Each takes its sizes from trainmark's weights, which have PyTorch's names."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from briefing import Json

NORM_EPSILON = 1e-5


@dataclass
class Builder:
    weights: dict[str, Any]
    dropout: float
    folds_norms: bool

    def numbered(self, pattern: str, first: int = 0) -> Iterator[int]:
        """Those for which there is such a layer, up to the first gap."""

        def is_there(number: int) -> bool:
            return any(name.startswith(pattern.format(number)) for name in self.weights)

        return itertools.takewhile(is_there, itertools.count(first))

    def of(self, name: str, *parts: str) -> list[Any]:
        return [self.weights[f"{name}.{part}"] for part in parts]

    @staticmethod
    def loaded(layer: Any, values: list[Any], *inputs: Any, **settings: Any) -> Any:
        result = layer(*inputs, **settings)
        layer.set_weights(values)
        return result

    def conv(self, x: Any, name: str, norm: str = "", stride: int = 1) -> Any:
        kernel, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        statistics = self.of(norm, "weight", "bias", "running_mean", "running_var") if norm else []
        if norm and self.folds_norms:
            scale, shift, mean, variance = statistics
            factor = scale / np.sqrt(variance + NORM_EPSILON)
            kernel, bias, norm = kernel * factor[:, None, None, None], shift - mean * factor, ""
        width, before, side, _ = kernel.shape
        # With a stride, Keras's "same" pads one side more than the other.
        if stride > 1 and side > 1:
            x = layers.ZeroPadding2D(side // 2)(x)
        shared = {"padding": "same" if stride == 1 else "valid", "use_bias": bias is not None}
        if before == 1:
            layer, axes = layers.DepthwiseConv2D(side, stride, **shared), (2, 3, 0, 1)
        else:
            layer, axes = layers.Conv2D(width, side, stride, **shared), (2, 3, 1, 0)
        x = self.loaded(layer, [kernel.transpose(axes), *([] if bias is None else [bias])], x)
        if not norm:
            return x
        layer = layers.BatchNormalization(momentum=0.9, epsilon=NORM_EPSILON)
        return self.loaded(layer, statistics, x)

    def dense(self, x: Any, name: str, activation: str | None = None) -> Any:
        kernel, bias = self.of(name, "weight", "bias")
        return self.loaded(layers.Dense(len(bias), activation), [kernel.T, bias], x)

    def drop(self, x: Any) -> Any:
        return layers.Dropout(self.dropout)(x) if self.dropout else x

    def layer_norm(self, x: Any, name: str) -> Any:
        values = self.of(f"{name}.LayerNorm", "weight", "bias")
        return self.loaded(layers.LayerNormalization(epsilon=1e-12), values, x)


def resnet(build: Builder, x: Any) -> Any:
    x = layers.ReLU()(build.conv(x, "conv1", "bn1", 2))
    # After a ReLU, zeros pad as well as minus infinity.
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage in build.numbered("layer{}.", 1):
        for block in build.numbered(f"layer{stage}.{{}}."):
            name, stride, y = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1, x
            depth = len(list(build.numbered(f"{name}.conv{{}}", 1)))
            for number in range(1, depth + 1):
                own_stride = stride if number == depth - 1 else 1
                y = build.conv(y, f"{name}.conv{number}", f"{name}.bn{number}", own_stride)
                y = layers.ReLU()(y) if number < depth else y
            if f"{name}.downsample.0.weight" in build.weights:
                x = build.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = layers.ReLU()(x + y)
    return build.dense(layers.GlobalAveragePooling2D()(x), "fc")


def pool_to_seven(x: Any) -> Any:
    """PyTorch's adaptive pooling, whose windows may overlap."""
    side = x.shape[1]
    if side == 7:
        return x
    shares = np.zeros((7, side), "float32")
    for index, row in enumerate(shares):
        first, end = index * side // 7, -(-(index + 1) * side // 7)
        row[first:end] = 1 / (end - first)

    def pool(images: Any) -> Any:
        own = ops.cast(shares, images.dtype)
        return ops.einsum("niwc,jw->nijc", ops.einsum("nhwc,ih->niwc", images, own), own)

    return layers.Lambda(pool, (7, 7, x.shape[3]))(x)


def vgg16(build: Builder, x: Any) -> Any:
    for numbers in ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)):
        for number in numbers:
            x = layers.ReLU()(build.conv(x, f"features.{number}"))
        x = layers.MaxPooling2D(2)(x)
    x = layers.Flatten()(layers.Permute((3, 1, 2))(pool_to_seven(x)))
    for number in (0, 3):
        x = build.drop(build.dense(x, f"classifier.{number}", "relu"))
    return build.dense(x, "classifier.6")


def mobilenet_v2(build: Builder, x: Any) -> Any:
    def unit(x: Any, name: str, stride: int = 1) -> Any:
        return layers.ReLU(6)(build.conv(x, f"{name}.0", f"{name}.1", stride))

    x = unit(x, "features.0", 2)
    for block in range(1, 18):
        name, expands = f"features.{block}.conv", int(block > 1)
        y = unit(x, f"{name}.0") if expands else x
        y = unit(y, f"{name}.{expands}", 2 if block in (2, 4, 7, 14) else 1)
        y = build.conv(y, f"{name}.{expands + 1}", f"{name}.{expands + 2}")
        x = x + y if x.shape == y.shape else y
    x = layers.GlobalAveragePooling2D()(unit(x, "features.18"))
    return build.dense(build.drop(x), "classifier.1")


def attend(build: Builder, x: Any, mask: Any, name: str, heads: int) -> Any:
    width, values = x.shape[-1], []
    for part in ("query", "key", "value"):
        kernel, bias = build.of(f"{name}.self.{part}", "weight", "bias")
        values += [kernel.T.reshape(width, heads, -1), bias.reshape(heads, -1)]
    kernel, bias = build.of(f"{name}.output.dense", "weight", "bias")
    values += [kernel.T.reshape(heads, -1, width), bias]
    layer = layers.MultiHeadAttention(heads, width // heads, dropout=build.dropout)
    return build.loaded(layer, values, x, x, attention_mask=mask)


def bert(build: Builder, tokens: Any, mask: Any, head_width: int) -> Any:
    def embed(numbers: Any, name: str) -> Any:
        table = build.weights[f"bert.embeddings.{name}_embeddings.weight"]
        return build.loaded(layers.Embedding(*table.shape), [table], numbers)

    types = ops.zeros_like(tokens)
    x = embed(tokens, "word") + embed(types, "token_type")
    x += embed(ops.cumsum(types + 1, axis=1) - 1, "position")
    x = build.drop(build.layer_norm(x, "bert.embeddings"))
    for number in build.numbered("bert.encoder.layer.{}."):
        name = f"bert.encoder.layer.{number}"
        y = attend(build, x, mask, f"{name}.attention", x.shape[-1] // head_width)
        x = build.layer_norm(x + build.drop(y), f"{name}.attention.output")
        y = build.dense(
            build.dense(x, f"{name}.intermediate.dense", "gelu"), f"{name}.output.dense"
        )
        x = build.layer_norm(x + build.drop(y), f"{name}.output")
    return build.dense(build.drop(build.dense(x[:, 0], "bert.pooler.dense", "tanh")), "classifier")


def make_model(build: Builder, config: Json, example: list[Any]) -> keras.Model:
    inputs = [keras.Input(each.shape[1:], dtype=each.dtype.name) for each in example]
    name = config["model"]
    if name.startswith("bert"):
        logits = bert(build, inputs[0], inputs[1], 32 if config["size"] == "tiny" else 64)
    else:
        logits = {"vgg16": vgg16, "mobilenet_v2": mobilenet_v2}.get(name, resnet)(build, inputs[0])
    return keras.Model(inputs, ops.cast(logits, "float32"))
