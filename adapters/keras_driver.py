"""Keras 3, as adapter.py drives it. A subclass has the steps of one back end."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from briefing import Job, Json, forget_peak_memory, peak_memory, take_tensors
from keras_twins import Builder, make_model

POLICIES = {"bf16": "mixed_bfloat16", "fp16": "mixed_float16"}


def take_arrays(name: str) -> dict[str, Any]:
    return {
        key: np.frombuffer(data, kind).reshape(shape)
        for key, kind, shape, data in take_tensors(name)
    }


def inputs_of(arrays: dict[str, Any]) -> list[Any]:
    given = arrays["input"]
    if given.ndim == 4:
        count, channels, height, width = given.shape
        return [given.reshape(count, height, width, channels)]
    mask = np.arange(given.shape[1]) < arrays["lengths"][:, None]
    return [given.astype("int32"), mask[:, None]]


def make_optimizer(config: Json) -> Any:
    """With PyTorch's meaning of weight decay, which only AdamW keeps apart from the gradient."""
    name, decay, epsilon = config["optimizer"], config["weight_decay"], config.get("epsilon", 1e-8)
    adam = {"beta_2": config.get("beta2", 0.999), "epsilon": epsilon}
    kind, settings = {
        "sgd": ("SGD", {"momentum": config["momentum"], "nesterov": config["nesterov"]}),
        "adam": ("Adam", adam),
        "adamw": ("AdamW", {**adam, "weight_decay": decay}),
        "rmsprop": (
            "RMSprop",
            {"rho": 0.99, "momentum": config["momentum"], "epsilon": epsilon**2},
        ),
    }[name]

    class Decaying(getattr(keras.optimizers, kind)):  # type: ignore[misc]
        def update_step(self, gradient: Any, variable: Any, rate: Any) -> None:
            if decay and name != "adamw":
                gradient = ops.add(gradient, ops.multiply(variable, decay))
            super().update_step(gradient, variable, rate)

    optimizer = Decaying(config["lr"], global_clipnorm=config.get("clip"), **settings)
    is_scaled = config["precision"] == "fp16"
    return keras.optimizers.LossScaleOptimizer(optimizer) if is_scaled else optimizer


class KerasDriver:
    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config
        self.settings: Json = {}
        keras.config.set_image_data_format("channels_last")
        keras.utils.set_random_seed(self.config["seed"] % 2**32)

    def allow_tf32(self, is_allowed: bool) -> None:
        raise NotImplementedError

    def gradients(self, model: Any, inputs: list[Any], targets: Any) -> tuple[Any, list[Any]]:
        """With the loss before them."""
        raise NotImplementedError

    def training_step(self, inputs: list[Any], targets: Any) -> Callable[[float], Any]:
        """From the learning rate to the loss, without waiting for a GPU."""
        raise NotImplementedError

    def inference(self, model: Any) -> Callable[[list[Any]], Any]:
        raise NotImplementedError

    def forget_gpu_memory(self) -> list[str]:
        """Gives warnings."""
        raise NotImplementedError

    def gpu_memory(self) -> int:
        raise NotImplementedError

    def loss(self, logits: Any, targets: Any) -> Any:
        wanted = ops.one_hot(targets, logits.shape[-1])
        smoothing = self.config.get("label_smoothing", 0.0)
        return ops.mean(keras.losses.categorical_crossentropy(wanted, logits, True, smoothing))

    def _check(self, model: Any, trial: dict[str, Any]) -> Json:
        if self.job.trains:
            loss, gradients = self.gradients(model, inputs_of(trial), trial["target"])
            norms = (np.linalg.norm(np.asarray(each, "float64")) for each in gradients)
            return {"loss": float(loss), "gradient_norm": math.hypot(*norms)}
        native = trial["output"].astype("float64")
        gap = np.asarray(self.inference(model)(inputs_of(trial))) - native
        return {"output_distance": float(np.linalg.norm(gap) / np.linalg.norm(native))}

    def build(self) -> Json:
        config, trial = self.config, take_arrays("trial")
        build = Builder(take_arrays("weights"), 0.0, self.job.is_tuned and not self.job.trains)
        if not self.job.trains:
            self.settings["form"] = "folded" if build.folds_norms else "plain"
        self.allow_tf32(False)
        keras.config.set_dtype_policy("float32")
        self.model = make_model(build, config, inputs_of(trial))
        check = self._check(self.model, trial)
        self.allow_tf32(config["precision"] != "fp32")
        if config.get("dropout") or config["precision"] in POLICIES:
            keras.config.set_dtype_policy(POLICIES.get(config["precision"], "float32"))
            build.dropout, self.model = config.get("dropout", 0.0), None
            gc.collect()
            self.model = make_model(build, config, inputs_of(trial))
        return {"framework": {"check": check}}

    def prepare(self) -> Json:
        arrays = take_arrays("batch")
        inputs = inputs_of(arrays)
        if self.job.trains:
            self.optimizer = make_optimizer(self.config)
            self.optimizer.build(self.model.trainable_variables)
            placed = [ops.convert_to_tensor(each) for each in inputs]
            self.step = self.training_step(placed, ops.convert_to_tensor(arrays["target"], "int32"))
        else:
            infer = self.inference(self.model)
            self.step = lambda _: np.asarray(infer(inputs))
        gc.collect()
        forget_peak_memory()
        warnings = [] if self.job.gpu is None else self.forget_gpu_memory()
        if self.job.gpu is not None and self.job.trains:
            warnings.append("Keras's steps on a GPU are timed in groups, which hides their spread.")
        return {"framework": {"settings": self.settings}, "warnings": warnings}

    def run(self, rates: list[float]) -> Json:
        """Keras has no events. So a GPU is waited for only at the end, and steps share the time."""
        together = len(rates) if self.job.gpu is not None and self.job.trains else 1
        seconds, results = [], []
        for first in range(0, len(rates), together):
            start = time.perf_counter()
            results += [self.step(rate) for rate in rates[first : first + together]]
            last = np.asarray(results[-1])
            seconds += [(time.perf_counter() - start) / together] * together
        if not self.job.trains and not np.isfinite(last).all():
            raise ArithmeticError("the model's outputs are not finite")
        losses = [float(each) for each in results] if self.job.trains else []
        return {"seconds": seconds, "waits": [0] * len(rates), "losses": losses}

    def finish(self) -> Json:
        on_gpu = None if self.job.gpu is None else self.gpu_memory()
        return {"host_memory": peak_memory(), "gpu_memory": on_gpu}
