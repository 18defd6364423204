"""Splits the steps of somebody's PyTorch job into phases, and keeps the sums in a file.

Nothing here may raise, print, or wait for a GPU. docs/watch.md says what each phase covers.
"""

from __future__ import annotations

import atexit
import functools
import gc
import inspect
import json
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

FOLDER = Path(__file__).parent
PHASES = ("loader", "copy", "forward", "backward", "optimizer", "communication", "host")
# What a phase can be interrupted by. An optimiser may be given the whole step as a closure.
INSIDE = {
    "host": set(PHASES),
    "optimizer": {"loader", "forward", "backward", "communication"},
    "forward": {"communication"},
    "backward": {"communication"},
}
COLLECTIVES = (
    "all_reduce all_gather all_gather_into_tensor all_gather_object all_to_all all_to_all_single "
    "barrier broadcast broadcast_object_list gather reduce reduce_scatter reduce_scatter_tensor "
    "scatter send recv"
)
# In the first steps, loaders start and kernels are chosen.
WARMUP_STEPS = 3
# An optimiser has been replaced once another takes this many steps to its none.
REPLACING_STEPS = 20
SAVE_SECONDS = 0.25

is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def harmless(method: Callable[..., Any]) -> Callable[..., Any]:
    """A fault ends the watching, and not the job."""

    def guarded(self: Steps, *arguments: Any) -> Any:
        if is_compiling() or self.is_over:
            return None
        try:
            return method(self, *arguments)
        except Exception:
            self.is_over, self.thread = True, None
            return None

    return guarded


class Steps:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_over = False
        self.thread: int | None = None  # the one that trains, once the warm-up is over
        self.optimizer: int | None = None  # the first to step, whose steps are counted
        self.others: Counter[int] = Counter()  # their updates since its last
        self.stack = ["host"]
        self.updates: list[bool] = []  # for each that has begun, whether it entered its phase
        self.steps, self.settled = -WARMUP_STEPS, 0
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.marks: list[tuple[Any, str]] = []  # when each stretch of this step ended
        self.pending: deque[list[tuple[Any, str]]] = deque()
        self.facts: dict[str, Any] = {}
        self.gpu: Any = None
        self.saved_at = 0.0

    def now(self) -> Any:
        """The host runs ahead of a GPU, so there a phase lasts for as long as it holds that up."""
        if self.gpu is None:
            return time.perf_counter()
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a captured step runs without Python")
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.default_stream(self.gpu))
        return event

    def mark(self) -> None:
        self.marks.append((self.now(), self.stack[-1]))
        # As in a long test, which must not fill the memory.
        if len(self.marks) > 1000:
            self.settle(0)

    @harmless
    def enter(self, phase: str) -> bool:
        if threading.get_ident() != self.thread or phase not in INSIDE.get(self.stack[-1], ()):
            return False
        self.mark()
        self.stack.append(phase)
        return True

    @harmless
    def leave(self) -> None:
        self.mark()
        self.stack.pop()

    @harmless
    def await_gradients(self) -> None:
        self.mark()
        self.stack[-1] = "communication"

    def settle(self, steps: int) -> None:
        """Adds up the stretches that have ended. What follows the last step is never saved."""
        self.pending.append([*self.marks, (steps, "")])
        del self.marks[:-1]
        while self.pending and (self.gpu is None or self.pending[0][-2][0].query()):
            *marks, (ended_steps, _) = self.pending.popleft()
            for (start, _), (end, phase) in zip(marks, marks[1:]):
                self.seconds[phase] += start.elapsed_time(end) / 1e3 if self.gpu else end - start
            if ended_steps:
                self.settled, self.whole = self.settled + ended_steps, dict(self.seconds)

    def begin(self, optimizer: Any) -> None:
        device = optimizer.param_groups[0]["params"][0].device
        self.gpu = device if device.type == "cuda" else None
        self.thread = threading.get_ident()
        self.facts.update(torch=str(torch.__version__), on_gpu=self.gpu is not None)
        self.facts["rank"] = rank_of_process()
        self.mark()

    @harmless
    def save(self) -> None:
        """Fails once trainmark has removed the folder, which is how the watching ends."""
        self.saved_at = time.monotonic()
        if self.settled:
            draft = FOLDER / f"{os.getpid()}.draft"
            draft.write_text(json.dumps({**self.facts, "steps": self.settled, **self.whole}))
            draft.replace(draft.with_suffix(".steps"))

    @harmless
    def before_update(self, optimizer: Any, *_: Any) -> None:
        self.optimizer = self.optimizer or id(optimizer)
        self.updates.append(self.enter("optimizer"))

    @harmless
    def after_update(self, optimizer: Any, *_: Any) -> None:
        if self.updates and self.updates.pop():
            self.leave()
        # One optimiser may wrap another, or itself.
        if self.updates:
            return
        self.others[id(optimizer)] += 1
        taken = self.others[id(optimizer)]
        if id(optimizer) != self.optimizer and taken < REPLACING_STEPS:
            return
        self.optimizer = id(optimizer)
        self.others.clear()
        self.steps += taken
        if self.thread is None and self.steps >= 0:
            self.begin(optimizer)
        elif self.steps > 0:
            self.settle(taken)
            if time.monotonic() - self.saved_at > SAVE_SECONDS:
                self.save()

    @harmless
    def note_loader(self, loader: Any) -> None:
        if "workers" not in self.facts or self.steps <= 0:
            self.facts.update(workers=loader.num_workers, pins=bool(loader.pin_memory))

    @harmless
    def note_backward(self, roots: Any) -> None:
        """DDP waits for its gradients in a callback after the pass. One that is queued earlier
        runs first, and tells the computing from that wait."""
        if not is_distributed():
            return
        root = roots[0] if isinstance(roots, (tuple, list)) else roots
        engine = torch.autograd.Variable._execution_engine

        def queue(_: Any) -> None:
            handle.remove()
            engine.queue_callback(self.await_gradients)

        if getattr(root, "requires_grad", False):
            handle = root.register_hook(queue)


steps = Steps()


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank_of_process() -> int:
    if is_distributed():
        return int(torch.distributed.get_rank())
    names = ("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
    return next((int(os.environ[name]) for name in names if os.getenv(name, "").isdigit()), 0)


Note = Callable[[Any], None]


def timed(original: Any, phase: str, note: Note | None = None, on_entry: Note | None = None) -> Any:
    """Both are shown the first argument, but `on_entry` only if the call starts the phase."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        if is_compiling():
            return original(*arguments, **named)
        has_entered = steps.thread is not None and steps.enter(phase)
        if note:
            note(arguments[0] if arguments else None)
        if on_entry and has_entered:
            on_entry(arguments[0] if arguments else None)
        try:
            return original(*arguments, **named)
        except BaseException as error:
            # So that the job's tracebacks read as they would without this frame.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            if has_entered:
                steps.leave()

    return wrapper


def wrap(owner: Any, name: str, phase: str, *notes: Note | None) -> None:
    """A version that lacks the name has that time counted as the host's."""
    with suppress(AttributeError, TypeError):
        setattr(owner, name, timed(getattr(owner, name), phase, *notes))


def wrap_copy(name: str) -> None:
    """PyTorch looks a tensor's methods up by identity, and pickle by name."""
    allowed = torch.nn.parameter.UninitializedTensorMixin._allowed_methods
    wrapper = timed(getattr(torch.Tensor, name), "copy")
    wrapper.__module__, wrapper.__qualname__ = "torch", f"Tensor.{name}"
    allowed.append(wrapper)
    setattr(torch.Tensor, name, wrapper)


def kinds_of_roots() -> set[type]:
    """Of the modules that are no part of another."""
    modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    parts = {id(part) for each in modules for part in vars(each).get("_modules", {}).values()}
    return {type(each) for each in modules if id(each) not in parts}


class Modules:
    """Times every module's call until something is compiled. The compiler would compile the
    wrapper too, so from then on only the classes of outermost modules have one."""

    def __init__(self) -> None:
        self.original = torch.nn.Module.__call__
        self.seen: set[type] = set()
        self.outermost: set[type] = set()
        self.compiled: set[type] = set()
        self.is_narrowed = False
        wrap(torch.nn.Module, "__call__", "forward", self.note)

    def note(self, module: Any) -> None:
        if type(module) not in self.seen:
            self.seen.add(type(module))
            if self.is_outermost():
                self.outermost.add(type(module))

    def is_outermost(self) -> bool:
        frame, calls = inspect.currentframe(), 0
        while frame:
            calls += frame.f_code is self.original.__code__
            frame = frame.f_back
        return calls == 0

    def narrow(self, _: Any) -> None:
        if not self.is_narrowed:
            self.is_narrowed = True
            torch.nn.Module.__call__ = self.original
            for kind in (self.outermost | kinds_of_roots()) - self.compiled:
                wrap(kind, "__call__", "forward")

    def watch_compiler(self, compile_: Any) -> Any:
        @functools.wraps(compile_)
        def compile_and_time(model: Any = None, *arguments: Any, **named: Any) -> Any:
            result = compile_(model, *arguments, **named)
            if model is None or isinstance(result, type):
                return result
            if not isinstance(result, torch.nn.Module):
                return timed(result, "forward", self.narrow)
            if type(result) not in self.compiled:
                self.compiled.add(type(result))
                wrap(type(result), "__call__", "forward", self.narrow)
            return result

        return compile_and_time


def add_to(module: Any) -> None:
    if module is not torch:
        wrap(module._DistributedOptimizer, "synchronize", "communication")
        return
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    register_optimizer_step_pre_hook(steps.before_update)
    register_optimizer_step_post_hook(steps.after_update)
    wrap(torch.optim.Optimizer, "zero_grad", "optimizer")
    wrap(torch.nn.utils, "clip_grad_norm_", "optimizer")
    wrap(torch.utils.data.DataLoader, "__iter__", "loader", steps.note_loader)
    wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", "loader")
    wrap_copy("to")
    wrap_copy("cuda")
    wrap(torch.autograd, "backward", "backward", None, steps.note_backward)
    wrap(torch.nn.parallel.DistributedDataParallel, "_sync_buffers", "communication")
    for name in COLLECTIVES.split():
        wrap(torch.distributed, name, "communication")
    torch.compile = Modules().watch_compiler(torch.compile)
    os.register_at_fork(after_in_child=steps.reset)
    atexit.register(steps.save)
