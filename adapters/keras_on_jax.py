"""Keras's steps in JAX, where all state is passed in and out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import keras

from briefing import Job, Refusal
from keras_driver import KerasDriver


def values_of(variables: list[Any]) -> list[Any]:
    return [variable.value for variable in variables]


def state_of(model: Any) -> tuple[list[Any], list[Any]]:
    return values_of(model.trainable_variables), values_of(model.non_trainable_variables)


class JaxDriver(KerasDriver):
    def __init__(self, job: Job) -> None:
        if job.gpu is not None and jax.default_backend() != "gpu":
            raise Refusal("unsupported", f"JAX {jax.__version__} cannot use the GPU")
        super().__init__(job)

    def versions(self) -> dict[str, str]:
        return {"jax": jax.__version__, "keras": keras.__version__}

    def allow_tf32(self, is_allowed: bool) -> None:
        jax.config.update("jax_default_matmul_precision", None if is_allowed else "float32")

    def _differentiate(
        self, model: Any, state: Any, inputs: list[Any], targets: Any, scale: Any = 1.0
    ) -> Any:
        def scaled_loss(trained: list[Any]) -> Any:
            logits, others = model.stateless_call(trained, state[1], inputs, training=True)
            loss = self.loss(logits, targets)
            return loss * scale, (loss, others)

        return jax.grad(scaled_loss, has_aux=True)(state[0])

    def gradients(self, model: Any, inputs: list[Any], targets: Any) -> tuple[Any, list[Any]]:
        differentiate = jax.jit(lambda *arguments: self._differentiate(model, *arguments))
        gradients, (loss, _) = differentiate(state_of(model), inputs, targets)
        return loss, gradients

    def training_step(self, inputs: list[Any], targets: Any) -> Callable[[float], Any]:
        optimizer = self.optimizer

        def step(state: Any, inputs: list[Any], targets: Any, rate: Any) -> Any:
            kept = [
                rate if variable is optimizer.learning_rate else value
                for variable, value in zip(optimizer.variables, state[2])
            ]
            with keras.StatelessScope(list(zip(optimizer.variables, kept))):
                scale = optimizer.scale_loss(1.0)
            gradients, (loss, others) = self._differentiate(
                self.model, state, inputs, targets, scale
            )
            trained, kept = optimizer.stateless_apply(kept, gradients, state[0])
            return loss, (trained, others, kept)

        # The new state then takes the old one's memory.
        self.settings["donated_buffers"] = self.job.is_tuned
        compiled = jax.jit(step, donate_argnums=(0,) if self.job.is_tuned else ())
        state = (*state_of(self.model), values_of(optimizer.variables))

        def take_step(rate: float) -> Any:
            nonlocal state
            loss, state = compiled(state, inputs, targets, jax.numpy.float32(rate))
            return loss

        return take_step

    def inference(self, model: Any) -> Callable[[list[Any]], Any]:
        state = state_of(model)
        compiled = jax.jit(lambda state, inputs: model.stateless_call(*state, inputs)[0])
        return lambda inputs: compiled(state, inputs)

    def forget_gpu_memory(self) -> list[str]:
        return ["JAX cannot reset its peak of memory, so that includes the loading and the check."]

    def gpu_memory(self) -> int:
        return int(jax.devices()[0].memory_stats()["peak_bytes_in_use"])
