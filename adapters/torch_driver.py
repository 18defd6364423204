"""PyTorch and Horovod, as adapter.py drives them. Each public method is a request."""

from __future__ import annotations

import gc
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import torch_tuning
from briefing import FOLDER, Job, Json, Refusal, forget_peak_memory, peak_memory, take_tensors
from own_model import OwnModel
from torch_profile import profile_steps
from torch_tasks import Batch, Play, task_for
from torch_teams import team_for
from torch_training import Training, in_precision
from torch_tuning import LAYOUTS, in_layout, seconds_of, with_tensors


def take_arrays(name: str) -> Batch:
    return {
        key: torch.frombuffer(data, dtype=getattr(torch, kind)).view(shape)
        for key, kind, shape, data in take_tensors(name)
    }


def allow_tf32(is_allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed


class Driver:
    served: nn.Module

    def __init__(self, job: Job) -> None:
        self.job, self.config = job, job.config
        self.is_on_gpu = job.gpu is not None
        if self.is_on_gpu and not torch.cuda.is_available():
            raise Refusal("unsupported", f"PyTorch {torch.__version__} cannot use the GPU")
        self.device = torch.device("cuda", job.gpu) if self.is_on_gpu else torch.device("cpu")
        self.settings: Json = {}
        if self.is_on_gpu:
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = self.settings["cudnn_benchmark"] = job.is_tuned
        else:
            self.settings["flush_denormal"] = job.is_tuned and torch.set_flush_denormal(True)
        torch.set_num_threads(self.config["threads"])
        torch.manual_seed(self.config["seed"] + job.rank)
        self.task = OwnModel(job, self.device) if job.own_model else task_for(job, self.device)
        self.team = team_for(job)
        self.layout = "contiguous"

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__), **self.task.versions, **self.team.versions}

    def _place(self, batch: Batch) -> Batch:
        def move(tensor: Tensor) -> Tensor:
            return in_layout(tensor.to(self.device, non_blocking=self.job.is_tuned), self.layout)

        placed: Batch = with_tensors(batch, move)
        return placed

    def _open_batches(self) -> Iterator[Batch]:
        if self.job.images:
            import image_folders

            return image_folders.batches(self.job)
        is_given = (FOLDER / "batch").exists()
        task = self.task
        batch = task.batch_of(take_arrays("batch")) if is_given else task.invent_batch()
        return itertools.repeat(batch)

    def _use_layout(self, layout: str) -> None:
        self.layout = self.settings["layout"] = layout
        for weights in itertools.chain(self.served.parameters(), self.served.buffers()):
            if weights.ndim == 4:
                weights.data = weights.data.to(memory_format=LAYOUTS[layout])

    def _pass_once(self, batch: Batch) -> None:
        if not self.job.trains:
            self._infer(batch)
            return
        self.task.model.zero_grad()
        with in_precision(self.task):
            loss = self.task.loss(batch)
        loss.backward()

    def _choose_layout(self, batch: Batch) -> None:
        """For the twins on a CPU the answer is known. A user's code may not bear channels last."""
        if not any(weights.ndim == 4 for weights in self.served.parameters()):
            return
        times = {"channels_last": 0.0}
        if self.is_on_gpu or self.job.own_model:
            times = dict.fromkeys(LAYOUTS, math.inf)
            for layout in LAYOUTS:
                self._use_layout(layout)
                with suppress(*([RuntimeError] if layout == "channels_last" else [])):
                    work = partial(self._pass_once, self._place(batch))
                    times[layout] = seconds_of(work, self.device)
        self._use_layout(min(times, key=times.__getitem__))

    def _choose_form(self, batch: Batch) -> None:
        is_plain = self.config["precision"] == "fp32" and not self.config.get("compile")
        can_freeze = is_plain and not self.is_on_gpu and not isinstance(self.task, Play)
        example = batch["input"].to(self.device)
        layouts = {"folded": self.layout, "frozen": "contiguous"}
        with torch.no_grad():
            forms = torch_tuning.inference_forms(self.served, example, can_freeze)
        times = {}
        for name, form in forms.items():
            self.served, self.layout = form, layouts[name]
            times[name] = seconds_of(partial(self._infer, self._place(batch)), self.device)
        best = self.settings["form"] = min(times, key=times.__getitem__)
        self.served = self.task.model = forms[best]
        self.layout = self.settings["layout"] = layouts[best]

    def _check(self, arrays: Batch) -> Json:
        task, batch = self.task, self._place(self.task.batch_of(arrays))
        if not self.job.trains:
            with torch.inference_mode():
                ours = task.output(self.served, batch).cpu()
            ours, native = (each.double() for each in task.comparable(ours, arrays["output"]))
            return {"output_distance": float((ours - native).norm() / native.norm().clamp(1e-300))}
        task.model.zero_grad()
        with torch_tuning.without_dropout(task.model, self.config["dropout"]):
            loss = task.trial_loss(batch)
            loss.backward()
        weights = task.parts()[0].trained.parameters()
        norms = [float(each.grad.double().norm()) for each in weights if each.grad is not None]
        return {"loss": float(loss.detach()), "gradient_norm": math.hypot(*norms)}

    def build(self) -> Json:
        job, task = self.job, self.task
        model = task.build()
        if not job.own_model:
            # What is missing is tied to another tensor, or plays no part. The check bears that out.
            model.load_state_dict(take_arrays("weights"), strict=False)
        self.served = model.to(self.device).train(job.trains)
        task.model = self.served
        self.batches = self._open_batches()
        first = next(self.batches)
        reply = task.count(self._place(first)) if isinstance(task, OwnModel) else {}
        allow_tf32(self.config["precision"] != "fp32")
        if job.is_tuned:
            self.settings.update(task.tune())
            self._choose_layout(first)
            if task.is_one_pass and not job.trains:
                self._choose_form(first)
        if not job.own_model:
            allow_tf32(False)
            reply["framework"] = {"check": self._check(take_arrays("trial"))}
            allow_tf32(self.config["precision"] != "fp32")
        return {**reply, "warnings": list(task.warnings)}

    def listen(self, address: str, hosts: list[int]) -> Json:
        return {"port": self.team.listen(address, hosts)}

    def connect(self, port: int, interface: str) -> Json:
        self.settings.update(self.team.connect(port, interface))
        library = self.settings["collectives"]
        # NCCL and MPI choose their own way, and do not say which.
        return {"transport": f"tcp:{interface}" if library == "gloo" else library}

    def _infer(self, batch: Batch) -> Tensor:
        with torch.inference_mode(self.job.is_tuned), torch.no_grad(), in_precision(self.task):
            return self.task.fetch(self.task.output(self.served, batch))

    def _waiting_batch(self) -> Batch:
        start = time.perf_counter()
        batch = next(self.batches)
        self.waited += time.perf_counter() - start
        return self._place(batch)

    def _batch_source(self) -> Callable[[], Batch]:
        """As natively, synthetic data stays on a GPU in training, and is sent for each request."""
        if self.job.images:
            return self._waiting_batch
        batch = self._place(next(self.batches))
        if self.job.trains or not self.is_on_gpu:
            return lambda: batch
        hold = Tensor.pin_memory if self.job.is_tuned else Tensor.clone
        return partial(self._place, with_tensors(batch, lambda each: hold(each.cpu())))

    def prepare(self) -> Json:
        next_batch = self._batch_source()
        self.step: Callable[[float], Tensor] = lambda _: self._infer(next_batch())
        if self.job.trains:
            training = Training(self.task, self.team)
            self.settings.update(training.settings())
            self.step = partial(training.step, next_batch)
        elif self.config.get("compile"):
            self.task.output = torch.compile(self.task.output)  # type: ignore[method-assign]
        gc.collect()
        forget_peak_memory()
        if self.is_on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        return {"framework": {"settings": self.settings}}

    def _mark(self) -> Any:
        """On a GPU the host runs ahead of a training step, so events tell when that ended."""
        if not (self.is_on_gpu and self.job.trains):
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def run(self, rates: list[float]) -> Json:
        marks, losses, waits = [self._mark()], [], []
        for rate in rates:
            self.waited = 0.0
            result = self.step(rate)
            marks.append(self._mark())
            waits.append(self.waited)
            losses += [result] if self.job.trains else []
        if self.is_on_gpu:
            torch.cuda.synchronize()
        if not self.job.trains and not result.isfinite().all():
            raise ArithmeticError("the model's outputs are not finite")
        seconds = [
            end - start if isinstance(end, float) else start.elapsed_time(end) / 1e3
            for start, end in zip(marks, marks[1:])
        ]
        return {"seconds": seconds, "waits": waits, "losses": [float(each) for each in losses]}

    def finish(self) -> Json:
        reply: Json = {"host_memory": peak_memory()}
        if self.is_on_gpu:
            reply["gpu_memory"] = torch.cuda.max_memory_allocated()
        checksum = 0
        for weights in self.task.model.parameters() if self.job.trains else ():
            if not weights.isfinite().all():
                raise ArithmeticError(
                    "the weights are no longer finite. Too high an --lr does that"
                )
            checksum = (
                31 * checksum + int(weights.detach().float().view(torch.int32).sum())
            ) % 2**32
        return {**reply, "checksum": checksum}

    def profile(self, rates: list[float]) -> Json:
        return profile_steps(lambda: sum(self.run(rates)["seconds"]), len(rates), self.is_on_gpu)
