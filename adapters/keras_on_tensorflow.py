"""Keras's steps in TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from briefing import Job, Refusal
from keras_driver import KerasDriver


class TensorFlowDriver(KerasDriver):
    def __init__(self, job: Job) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(job.config["threads"])
        if job.gpu is not None and not tf.config.list_physical_devices("GPU"):
            raise Refusal("unsupported", f"TensorFlow {tf.__version__} cannot use the GPU")
        super().__init__(job)
        # On a CPU, XLA's convolutions are slower than oneDNN's.
        self.uses_xla = bool(job.config.get("compile") or job.gpu is not None)
        self.settings.update(
            xla=self.uses_xla, onednn=os.environ.get("TF_ENABLE_ONEDNN_OPTS", "default")
        )

    def versions(self) -> dict[str, str]:
        return {"tensorflow": tf.__version__, "keras": keras.__version__}

    def allow_tf32(self, is_allowed: bool) -> None:
        tf.config.experimental.enable_tensor_float_32_execution(is_allowed)

    def gradients(
        self, model: Any, inputs: list[Any], targets: Any, scale: Callable[[Any], Any] = tf.identity
    ) -> tuple[Any, list[Any]]:
        with tf.GradientTape() as tape:
            loss = self.loss(model(inputs, training=True), targets)
            scaled = scale(loss)
        # An embedding's gradient comes as slices, and PyTorch's rules update every row.
        gradients = tape.gradient(scaled, model.trainable_variables)
        return loss, [tf.convert_to_tensor(each) for each in gradients]

    def training_step(self, inputs: list[Any], targets: Any) -> Callable[[float], Any]:
        optimizer = self.optimizer

        # As arguments, so that nothing can be worked out from the batch beforehand.
        @tf.function(jit_compile=self.uses_xla)
        def step(inputs: list[Any], targets: Any, rate: Any) -> Any:
            loss, gradients = self.gradients(self.model, inputs, targets, optimizer.scale_loss)
            optimizer.learning_rate.assign(rate)
            optimizer.apply(gradients, self.model.trainable_variables)
            return loss

        return lambda rate: step(inputs, targets, tf.constant(rate, tf.float32))

    def inference(self, model: Any) -> Callable[[list[Any]], Any]:
        infer: Callable[[list[Any]], Any] = tf.function(
            lambda inputs: model(inputs, training=False), jit_compile=self.uses_xla
        )
        return infer

    def forget_gpu_memory(self) -> list[str]:
        tf.config.experimental.reset_memory_stats("GPU:0")
        return []

    def gpu_memory(self) -> int:
        return int(tf.config.experimental.get_memory_info("GPU:0")["peak"])
