"""What a step does with each of the PyTorch twins, on the arrays that trainmark hands over."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import a3c_twin
import sequence_twins
import wgan_twin
from briefing import Job
from draws import Draws, SameDraws

Batch = dict[str, Any]


@dataclass
class Part:
    """What has an optimiser of its own, and takes so many updates in a step."""

    trained: nn.Module
    loss: Callable[[Batch], Tensor]
    updates: int = 1


class Task:
    model: nn.Module
    libraries: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    is_one_pass = False  # from batch["input"] to the output, so that it can be traced

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.config, self.device = job, job.config, device
        self.draws = Draws(device)
        self.versions = {name: importlib.import_module(name).__version__ for name in self.libraries}

    def build(self) -> nn.Module:
        raise NotImplementedError

    def tune(self) -> dict[str, Any]:
        """Gives the settings that it made."""
        return {}

    def batch_of(self, arrays: Batch) -> Batch:
        """trainmark's images have the shape of PyTorch's, but their channels last."""
        count, channels, height, width = arrays["input"].shape
        images = arrays["input"].view(count, height, width, channels).permute(0, 3, 1, 2)
        return {**arrays, "input": images.contiguous()}

    def invent_batch(self) -> Batch:
        """For a model that reads no data."""
        raise NotImplementedError

    def parts(self) -> list[Part]:
        return [Part(self.model, self.loss)]

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def trial_loss(self, batch: Batch) -> Tensor:
        """Of the first part, with trainmark's random numbers."""
        usual, self.draws = self.draws, SameDraws(self.config["seed"], 0, 0, self.device)
        loss = self.loss(batch)
        self.draws = usual
        return loss

    def output(self, model: nn.Module, batch: Batch) -> Any:
        return model(batch["input"])

    def fetch(self, output: Any) -> Tensor:
        """What of the output a server would take from a GPU."""
        return output.cpu()

    def comparable(self, ours: Tensor, native: Tensor) -> tuple[Tensor, Tensor]:
        return ours.flatten(), native.flatten()


class Images(Task):
    libraries = ("torchvision",)
    is_one_pass = True

    def build(self) -> nn.Module:
        import twins

        config = self.config
        sizes = config["size"], config["channels"], config["image_size"]
        return twins.build(config["model"], config["classes"], *sizes)

    def loss(self, batch: Batch) -> Tensor:
        smoothing = self.config.get("label_smoothing", 0.0)
        logits = self.model(batch["input"])
        return functional.cross_entropy(logits, batch["target"], label_smoothing=smoothing)


class Sequences(Task):
    def build(self) -> nn.Module:
        config = self.config
        sizes = config.get("vocabulary", 0), config.get("classes", 0)
        tables = self.job.positions, self.job.token_types
        return sequence_twins.build(config["model"], config["size"], *sizes, *tables)

    def batch_of(self, arrays: Batch) -> Batch:
        inputs = arrays["input"][:, 0] if arrays["input"].ndim == 4 else arrays["input"]
        batch = {"input": inputs, "target": arrays.get("target")}
        if "prefix" in arrays and "target" not in arrays:
            batch["target"] = arrays["prefix"].roll(-1, 1)
        # Without a mask, attention takes its fastest kernel.
        if self.config["model"] != "gpt2":
            mask = torch.arange(inputs.shape[1]) < arrays["lengths"][:, None]
            batch["attention_mask"] = mask.long()
        return batch

    def loss(self, batch: Batch) -> Tensor:
        logits, smoothing = self.output(self.model, batch), self.config.get("label_smoothing", 0.0)
        return sequence_twins.loss_of(self.model, logits, batch, smoothing)

    def output(self, model: nn.Module, batch: Batch) -> Tensor:
        return sequence_twins.logits_of(model, batch)

    def fetch(self, output: Tensor) -> Tensor:
        return (output[:, -1] if output.ndim == 3 else output).cpu()


class HuggingFace(Sequences):
    libraries = ("transformers",)

    def tune(self) -> dict[str, Any]:
        """Its GPT-2 spells GELU out in eight operators."""
        if self.config["model"] != "gpt2":
            return {}
        for block in self.model.transformer.h:
            block.mlp.act = nn.GELU("tanh")
        return {"fused_gelu": True}


class Detection(Task):
    libraries = ("torchvision",)
    LEAST_SCORE = 0.05

    def build(self) -> nn.Module:
        from detection_twin import Detector

        return Detector(self.config["size"], self.config["classes"])

    def batch_of(self, arrays: Batch) -> Batch:
        sizes = [(height, width) for width, height, *_ in arrays["lengths"].tolist()]
        targets = [
            {"boxes": rows[:, :4].contiguous(), "labels": rows[:, 4].long()}
            for rows in arrays.get("real_target", [])
        ]
        return {"input": super().batch_of(arrays)["input"], "sizes": sizes, "targets": targets}

    def loss(self, batch: Batch) -> Tensor:
        draws = self.draws if isinstance(self.draws, SameDraws) else None
        most_objects = len(batch["targets"][0]["labels"])
        inputs = batch["input"], batch["sizes"], batch["targets"]
        return self.model(*inputs, draws, most_objects)[1].sum()

    def output(self, model: nn.Module, batch: Batch) -> Tensor:
        found, _ = model(batch["input"], batch["sizes"])
        return torch.cat([each["scores"] for each in found])

    def comparable(self, ours: Tensor, native: Tensor) -> tuple[Tensor, Tensor]:
        """The falling scores, where one at the threshold is as good as none."""
        scores = native[0, :, -1]
        padded = functional.pad(ours, (0, len(scores) - len(ours)))
        return padded.clamp(min=self.LEAST_SCORE), scores.clamp(min=self.LEAST_SCORE)


class Generation(Task):
    def build(self) -> nn.Module:
        config = self.config
        return wgan_twin.Wgan(config["size"], config["channels"], config["image_size"])

    def batch_of(self, arrays: Batch) -> Batch:
        return {"input": arrays["noise"]} if "noise" in arrays else super().batch_of(arrays)

    def invent_batch(self) -> Batch:
        return {"input": torch.randn(self.config["batch"], wgan_twin.NOISE_SIZE)}

    def parts(self) -> list[Part]:
        return [
            Part(self.model.critic, self.loss, wgan_twin.CRITIC_STEPS),
            Part(
                self.model.generator,
                lambda batch: self.model.generator_loss(len(batch["input"]), self.draws),
            ),
        ]

    def loss(self, batch: Batch) -> Tensor:
        return self.model.critic_losses(batch["input"], self.draws).sum()

    def output(self, model: nn.Module, batch: Batch) -> Tensor:
        return model.generator(batch["input"])

    def comparable(self, ours: Tensor, native: Tensor) -> tuple[Tensor, Tensor]:
        return super().comparable(ours.permute(0, 2, 3, 1), native)


class Play(Task):
    """A game in Python would cost far more than the network, and say nothing of the framework."""

    warnings = ("The agent is shown fixed frames, so its games cost nothing here.",)
    is_one_pass = True

    def build(self) -> nn.Module:
        return a3c_twin.Agent(self.config["size"])

    def batch_of(self, arrays: Batch) -> Batch:
        frames = arrays["input"].view(-1, a3c_twin.SIDE, a3c_twin.SIDE, a3c_twin.FRAMES)
        return {**arrays, "input": frames.permute(0, 3, 1, 2).contiguous()}

    def invent_batch(self) -> Batch:
        games, moves = self.config["batch"], self.config.get("rollout", 0)
        shape = (games * (moves + 1), a3c_twin.FRAMES, a3c_twin.SIDE, a3c_twin.SIDE)
        return {
            "input": torch.randint(256, shape, dtype=torch.uint8),
            "rewards": (torch.rand(moves, games) < 0.05).float(),
            "ends": torch.rand(moves, games) < 0.05,
        }

    def _losses(self, heads: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        return a3c_twin.losses(heads.float(), actions, returns, self.config["entropy_weight"]).sum()

    def trial_loss(self, batch: Batch) -> Tensor:
        return self._losses(self.model(batch["input"]), batch["target"], batch["real_target"])

    def loss(self, batch: Batch) -> Tensor:
        """As in trainmark, the update reuses what was computed to choose the moves."""
        *stacks, last = batch["input"].split(self.config["batch"])
        heads, actions = [], []
        for stack in stacks:
            heads.append(self.model(stack))
            # A game needs its move on the host.
            actions.append(heads[-1].detach()[:, :-1].float().softmax(1).multinomial(1).cpu())
        with torch.no_grad():
            values = self.model(last)[:, -1].float()
            returns = a3c_twin.n_step_returns(batch["rewards"], batch["ends"], values)
        chosen = torch.cat(actions)[:, 0].to(self.device)
        return self._losses(torch.cat(heads), chosen, returns.flatten())


def task_for(job: Job, device: torch.device) -> Task:
    name = job.config["model"]
    kinds: dict[str, type[Task]] = dict.fromkeys(sequence_twins.NAMES, HuggingFace)
    kinds.update(dict.fromkeys(("transformer", "seq2seq", "deepspeech2"), Sequences))
    kinds.update(faster_rcnn=Detection, wgan_gp=Generation, a3c=Play)
    return kinds.get(name, Images)(job, device)
